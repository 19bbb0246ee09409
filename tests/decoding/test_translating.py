"""Trained models, from text to text."""

import unicodedata
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from minitrans import InputError, train
from tests.support.toys import PAIRS, TINY, WORDS

lines = st.lists(st.one_of(st.sampled_from(WORDS), st.text(max_size=9), st.just(" ")), max_size=8)


def test_each_architecture_learns_to_reverse(runs, arch):
    result = runs(arch).evaluate(PAIRS)
    assert result.sequence_error < 10
    assert result.loss < 0.3


@settings(max_examples=10)
@given(lines, st.integers(1, 5), st.integers(1, 3))
def test_lines_come_back_in_order_whatever_their_neighbours_batches_and_threads(
    runs, arch, texts, size, threads
):
    trained = runs(arch)
    together = replace(trained, threads=threads).translate(texts, batch_size=size)
    assert together == [trained.translate(text) for text in texts]
    assert all(
        output == "" for text, output in zip(texts, together, strict=True) if not text.strip()
    )


@settings(max_examples=10)
@given(st.text("abcé ", min_size=1, max_size=6).filter(str.strip))
def test_training_translating_and_scoring_share_one_path_to_ids(runs, arch, text):
    trained, typed = runs(arch), f" {unicodedata.normalize('NFD', text)}\r"
    assert trained.batch([(typed, "A")]).source.tolist() == trained.codec.sources([text]).tolist()
    assert trained.translate(typed) == trained.translate(text)
    assert trained.score([(typed, "A")]) == trained.score([(text, "A")])


@pytest.mark.parametrize("name", ["transformer", "bytenet", "rnn"])
def test_the_search_s_score_is_the_score_of_the_pair(runs, name):
    found = runs(name).hypotheses(["abc"], beam=5, n_best=3, length_penalty=0)[0]
    scores = runs(name).score([("abc", t.text) for t in found])
    assert [t.score for t in found] == pytest.approx(scores, abs=1e-4)
    assert scores == sorted(scores, reverse=True)


@pytest.mark.parametrize("beam", [1, 3])
def test_prefixes_and_lengths(runs, beam):
    trained = runs("transformer")
    forced = trained.translate(["abc", "abcd", "fed"], prefix=["FF", "", "A" * 40], beam=beam)
    assert (forced[0][:2], forced[1], forced[2][:40]) == ("FF", "DCBA", "A" * 40)
    assert len(trained.translate("abcd", max_length=2, beam=beam)) == 2
    assert len(trained.translate("abcd", min_length=30, beam=beam)) >= 30


def test_a_model_that_never_ends_is_capped_by_each_source_s_own_length(runs):
    trained = runs("bytenet")
    model = trained.model.copy()
    model.weights["decoder.head.table"][:] = 0
    model.weights["decoder.head.table"][3] = 1
    text = trained.settings.text
    found = replace(trained, model=model).translate(["a", "a" * 19], beam=1)
    assert [len(t) for t in found] == [text.cap_ratio * n + text.cap_extra for n in (2, 20)]


@pytest.mark.parametrize("options", [{"temperature": 3}, {"noise": True}], ids=str)
def test_randomness_is_seeded_and_ignores_the_batch(options, tmp_path):
    trained = train(PAIRS, tmp_path, **TINY, dropout=0.5, branch_gain=1)
    first = trained.translate(WORDS[:12], seed=1, **options)
    assert first == trained.translate(WORDS[:12], seed=1, batch_size=5, **options)
    assert first != trained.translate(WORDS[:12], seed=2, **options)


@pytest.mark.parametrize("name", ["lm", "lm-bytenet", "lm-rnn"])
@pytest.mark.parametrize("options", [{"temperature": 0}, {"beam": 2}], ids=str)
def test_a_language_model_goes_on_past_its_context(runs, name, options):
    line = "the quick brown fox jumps over the lazy dog.\n"
    assert runs(name).generate(line[:9], 126, **options) == (3 * line)[9:]
    assert runs(name).generate(2 * line + "the q", 4, **options) == "uick"


def test_generation_without_a_prompt_or_without_tokens(runs):
    assert runs("lm").generate("", 9, temperature=0) == "the quick"
    assert runs("lm").generate("the", 0) == ""


@pytest.mark.parametrize(
    ("name", "message", "call"),
    [
        ("lm", "does not translate", lambda t: t.translate("a")),
        ("lm", "max_tokens", lambda t: t.generate("a", 10**9)),
        ("transformer", "does not generate", lambda t: t.generate("a")),
        ("transformer", "beam=1000000", lambda t: t.translate("a", beam=10**6)),
        ("transformer", "is it beam", lambda t: t.translate("a", bean=2)),
        ("transformer", "do not combine", lambda t: t.translate("a", beam=2, temperature=1)),
        ("transformer", "line 2 has 5,000 tokens", lambda t: t.translate(["a", "a" * 5000])),
        ("transformer", "limit is 256", lambda t: t.translate("a" * 300, beam=256)),
        ("transformer", "pair 1 has 5,000 tokens", lambda t: t.evaluate([("a", "A" * 5000)])),
        ("transformer", "list of strings", lambda t: t.translate([None])),
        ("nat", "prefix needs", lambda t: t.translate("a", prefix="A")),
        ("nat", "beam has no meaning", lambda t: t.translate("a", beam=2)),
    ],
)
def test_refusals(runs, name, message, call):
    with pytest.raises(InputError, match=message):
        call(runs(name))
