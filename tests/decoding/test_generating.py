"""A language model's text, and labels. The models are untrained, as any weights will do."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from minitrans import Batch, InputError, Sequences
from minitrans.decoding import Search
from minitrans.runs import generating as generate
from minitrans.runs.generating import Continuation, Generator
from minitrans.runs.pieces import Pieces
from minitrans.runs.prompts import Answerer
from minitrans.runs.translating import Translator
from minitrans.text.codec import Codec
from minitrans.text.config import TextConfig
from minitrans.text.fitting import fit_tokenizer
from minitrans.workers import Workers
from tests.decoding.test_fused import build

TEXT = "the cat sat on the mat and the rat ran\n" * 20
BYTES = fit_tokenizer("bytes", [TEXT], multiline=True)


@pytest.fixture
def workers():
    with Workers(2) as found:
        yield found


def generator(kind="chars", lines=False, **config):
    tokenizer = fit_tokenizer(kind, TEXT.splitlines() if lines else [TEXT], multiline=not lines)
    return Generator(build(False, tokenizer.size, **config), tokenizer, 16, lines)


def written(writer, prompt, max_tokens, workers, **options):
    return "".join(Continuation(writer, prompt, max_tokens, **options).stream(workers))


def streamed(pieces, ids):
    parts = []
    for token in ids:
        pieces.pending.append(token)
        parts.append(pieces.take())
    return [*parts, pieces.finish()]


@given(st.text("aé한😀 \n"), st.integers(0, 3), st.lists(st.text("aé ", min_size=1, max_size=3)))
def test_pieces_are_whole_characters_up_to_the_first_stop(text, cut, stops):
    ids = BYTES.encode(text).tolist() + BYTES.encode("😀").tolist()[:cut]
    ends = [n for n in range(len(text) + 1) if text[:n].endswith(tuple(stops))]
    wanted = text
    if ends:
        wanted = text[: ends[0] - max(len(s) for s in stops if text[: ends[0]].endswith(s))]
    assert "".join(streamed(Pieces(BYTES, [], stops), ids)) == wanted
    assert Pieces(BYTES, [], stops).finish(ids) == wanted


def test_an_accent_joins_its_letter_in_a_stream():
    tokenizer = fit_tokenizer("chars", ["café 한국"], multiline=True, normalize="nfd")
    parts = streamed(Pieces(tokenizer, []), tokenizer.encode("é한국é").tolist())
    assert [part for part in parts if part] == list("é한국é")


def test_bytes_that_are_no_character_do_not_pile_up():
    pieces, lone = Pieces(BYTES, []), BYTES.encode("é").tolist()[1]
    for _ in range(100):
        pieces.pending.append(lone)
        pieces.take()
    assert len(pieces.pending) < 20


@pytest.mark.parametrize("stop", [None, "t"])
@pytest.mark.parametrize("lines", [False, True])
def test_a_sample_is_the_same_in_a_batch_and_as_a_stream(lines, stop, workers, monkeypatch):
    monkeypatch.setattr(generate, "_PAUSE", 0)
    continuation = Continuation(generator(lines=lines), "the", 40, stop, seed=3)
    samples = continuation.samples(5, workers)
    streams = [list(continuation.stream(workers, i)) for i in range(5)]
    assert [sample.text for sample in samples] == list(map("".join, streams))
    assert len({sample.text for sample in samples}) > 2
    assert max(map(len, streams)) > 2
    assert (min(len(sample.text) for sample in samples) < 40) == bool(lines or stop)
    assert not any(stop in sample.text for sample in samples if stop)


def test_an_item_starts_from_the_start_symbol(workers):
    writer = generator(lines=True)
    for item in Continuation(writer, "", 14, length_penalty=0).samples(4, workers):
        window = Sequences.of([[writer.tokenizer.start, *item.ids, writer.tokenizer.end]])
        assert item.score == pytest.approx(
            -writer.model.negative_log_likelihood(Batch.of_text(window))[0], 1e-4
        )


@pytest.mark.parametrize("kind", ["bpe", "words"])
def test_a_prompt_that_ends_in_a_space_goes_on_as_it_would_without(kind, workers):
    writer = generator(kind)
    for seed in range(4):
        bare, spaced = (written(writer, p, 6, workers, seed=seed) for p in ("the", "the "))
        assert spaced == bare.removeprefix(" ")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("beam", [1, 4])
def test_no_repeat_and_max_length_give_text(beam, workers):
    writer = generator()
    text = written(writer, "the", 200, workers, beam=beam, no_repeat=1)
    assert sorted(text) == sorted(set(TEXT))
    assert len(written(writer, "the", 200, workers, beam=beam, max_length=10)) == 10


def test_a_long_prompt_stays_clear_of_the_last_learned_positions(workers):
    writer = generator(positions="learned", max_positions=64, layers=1)
    writer = Generator(writer.model, writer.tokenizer, 64)
    prompts = [TEXT[:length] for length in (60, 63, 64, 200)]
    wanted = [written(writer, prompt, 70, workers) for prompt in prompts]
    writer.model.decoder.positions.table.value[-2:] = np.nan
    for prompt, text in zip(prompts, wanted, strict=True):
        assert written(writer, prompt, 70, workers) == text


@pytest.mark.parametrize("options", [{}, {"beam": 3, "n_best": 2}, {"temperature": 1}], ids=str)
def test_each_prompt_is_answered_as_if_alone_up_to_any_end(options, workers):
    writer, search = generator(lines=True), Search(**options)
    prompts = ["the", "c", "", "rat", "on the"]
    (other,) = writer.tokenizer.encode("a").tolist()
    writer.tokenizer.ends = [other]
    answerer = Answerer(writer.model, Codec(writer.tokenizer), TextConfig(cap_extra=12), search)
    together = answerer(prompts, workers)
    for i, (prompt, found) in enumerate(zip(prompts, together, strict=True)):
        (alone,) = answerer([prompt], workers, first_line=1 + i)
        assert [t.ids for t in found] == [t.ids for t in alone]
        assert not any(other in t.ids for t in found)
    assert together[2][0].text == ""


def translator(labels=(), arch="transformer", **options):
    tokenizer = fit_tokenizer("chars", ["no not yes"])
    model, codec = build(True, tokenizer.size, arch=arch), Codec(tokenizer, tokenizer)
    return Translator(model, codec, TextConfig(), Search(**options), labels=labels)


@pytest.mark.parametrize("arch", ["transformer", "rnn", "nat"])
def test_labels_share_out_the_probability_as_their_scores_say(arch, workers):
    labels, lines = ["no", "not", "yes", "t"], ["yes", "to on"]
    labeller = translator(labels, arch, beam=4, n_best=4)
    for line, found in zip(lines, labeller(lines, workers), strict=True):
        pairs = Batch.of_pairs(*labeller.codec.pairs([(line, t.text) for t in found]))
        chances = np.exp(-labeller.model.negative_log_likelihood(pairs))
        assert sorted(t.text for t in found) == sorted(labels)
        assert [t.probability for t in found] == pytest.approx(chances / chances.sum(), rel=1e-3)
        assert found[0].probability == max(t.probability for t in found)


def test_a_prefix_or_a_temperature_still_gives_a_label(workers):
    labels = ["no", "not", "yes"]
    assert translator(labels)(["on"], workers, ["y"])[0][0].text == "yes"
    drawn = translator(labels, temperature=100)(["on"] * 30, workers)
    assert {best.text for (best,) in drawn} == set(labels)


def test_a_prefix_that_cannot_be_written_is_refused(workers):
    with pytest.raises(InputError, match="the prefix holds 'ж'"):
        translator()(["no"], workers, ["nж"])
