import random
import unicodedata

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from minitrans.errors import InputError
from minitrans.text import bpe, corpus
from minitrans.text.fitting import fit_tokenizer, suggest_kind
from minitrans.text.tokenizers import KINDS, load_tokenizer

every_kind = pytest.mark.parametrize("kind", KINDS)
AWKWARD = ["<s>", "</s>", "<unk>", "<pad>", "▁", "▅", " ", "  ", "\t", "\n", "\r", "\0", "\u2000"]
texts = st.lists(st.text(max_size=6) | st.sampled_from(AWKWARD), min_size=1).map("".join)


def sentences(count, words=2000, seed=0):
    rng = random.Random(seed)
    lexicon = ["".join(rng.choices("abcdefghij", k=5)) for _ in range(words)]
    return [" ".join(rng.choices(lexicon, k=8)) for _ in range(count)]


@every_kind
@settings(max_examples=40)
@given(text=texts.filter(bool), multiline=st.booleans())
def test_text_survives_saving_and_the_round_trip(kind, text, multiline):
    text = text if multiline else text.replace("\n", " ")
    fitted = fit_tokenizer(kind, [text], multiline=multiline)
    loaded = load_tokenizer(kind, fitted.to_bytes())
    expected = unicodedata.normalize("NFC", text)
    if kind == "words" and not multiline:
        expected = " ".join(expected.split())
    ids = fitted.encode(text)
    assert loaded.decode(ids) == expected
    assert loaded.encode(text).tolist() == ids.tolist()
    assert (loaded.size, loaded.unwritable) == (fitted.size, fitted.unwritable)
    assert (ids > 2).all()


@every_kind
def test_rare_and_special_looking_text_is_ordinary(kind):
    text = "<s>price</s> <pad> <unk> ▁ NULL m² ½ ℃ 👩‍👩‍👧 café ǂ"
    tokenizer = fit_tokenizer(kind, [*sentences(200), text])
    ids = tokenizer.encode(text)
    assert tokenizer.decode([tokenizer.start, *ids, tokenizer.end]) == text
    assert tokenizer.encode(unicodedata.normalize("NFD", text)).tolist() == ids.tolist()
    assert len(tokenizer.pieces(ids)) == len(ids)


@every_kind
def test_unseen_text_is_unknown_but_for_bytes(kind):
    tokenizer = fit_tokenizer(kind, ["a b"])
    assert tokenizer.decode(tokenizer.encode("a 猫")) == ("a 猫" if kind == "bytes" else "a \ufffd")


@every_kind
def test_encode_all_packs_what_encode_gives(kind):
    lines = ["a b", "", "b a a"]
    tokenizer = fit_tokenizer(kind, lines)
    ids, offsets = tokenizer.encode_all(lines)
    assert (ids.dtype, offsets.dtype) == (np.int32, np.int64)
    parts = [part.tolist() for part in np.split(ids, offsets[1:-1])]
    assert parts == [tokenizer.encode(line).tolist() for line in lines]
    assert parts[1] == []


@every_kind
def test_only_a_language_model_may_write_line_breaks(kind):
    text = "a\rb\x85c\u2028d\ne"
    tokenizer = fit_tokenizer(kind, [text])
    writable = set(range(tokenizer.size)) - set(tokenizer.unwritable)
    assert tokenizer.end in writable
    assert len(tokenizer.decode(sorted(writable)).splitlines()) == 1
    assert fit_tokenizer(kind, [text], multiline=True).unwritable == (0, 2)


@every_kind
@pytest.mark.parametrize("joiner", ["\n  ", " "])
def test_long_text_survives_being_cut_into_chunks(kind, joiner):
    text = joiner.join(sentences(2000, words=50))
    assert len(text) > corpus.CHUNK
    tokenizer = fit_tokenizer(kind, [text], multiline=True)
    assert tokenizer.decode(tokenizer.encode(text)) == text


@pytest.mark.parametrize("kind", ["words", "bpe"])
def test_size_is_a_ceiling_and_fitting_is_repeatable(kind):
    assert fit_tokenizer(kind, sentences(20), 8000).size < 8000
    first, second = (fit_tokenizer(kind, sentences(200), 100) for _ in range(2))
    assert first.size == 100
    assert first.to_bytes() == second.to_bytes()


@given(texts)
def test_bpe_splits_words_as_its_pattern_does(text):
    """An export gives the pattern to other libraries."""
    assert list(filter(None, bpe.words(text))) == bpe.WORD.findall(text)


def test_bpe_makes_common_words_one_token():
    lines = sentences(100, words=20)
    assert len(fit_tokenizer("bpe", lines).encode(lines[0])) == 8


def test_bpe_keeps_every_control_character_symbol_and_stand_in():
    text = "".join(map(chr, range(0x2800))) + "\ufeff\ufffd\uffff"
    tokenizer = fit_tokenizer("bpe", [text], 11_000, multiline=True)
    assert tokenizer.decode(tokenizer.encode(text)) == unicodedata.normalize("NFC", text)


def test_bpe_keeps_a_letter_that_training_did_not_look_at():
    text = "a" * 2 * bpe.LONGEST_WORD + "ǂ"
    tokenizer = fit_tokenizer("bpe", [text])
    assert tokenizer.decode(tokenizer.encode(text)) == text


@every_kind
def test_damaged_data_is_refused(kind):
    data = fit_tokenizer(kind, ["some text"]).to_bytes()
    other = fit_tokenizer("words" if kind == "chars" else "chars", ["x"]).to_bytes()
    for damaged in [b"", b"\xff\x00", b"[]", data[: len(data) // 2], other]:
        with pytest.raises(InputError, match="damaged"):
            load_tokenizer(kind, damaged)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fit_tokenizer("letters", ["a"]), "chars, bytes, words, bpe"),
        (lambda: fit_tokenizer("bpe", [""]), "no text"),
        (lambda: fit_tokenizer("bpe", ["abcdef"], 5), "raise its size to 10"),
        (lambda: fit_tokenizer("words", ["a"], 3), "no room"),
        (lambda: fit_tokenizer("chars", ["a"]).decode([4]), "not a token id"),
        (lambda: fit_tokenizer("chars", ["a"]).decode([-1]), "not a token id"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(InputError, match=message):
        call()


@pytest.mark.parametrize(
    ("lines", "kind"),
    [
        (sentences(3000), "bpe"),
        (sentences(50), "chars"),
        (sentences(500, words=40), "words"),
        (["good", "bad"] * 50, "words"),
        (sentences(1, words=500)[0].split(), "chars"),
        ([f"{day} May {year}" for day in range(1, 31) for year in range(1990, 2020)], "chars"),
        ([f"今天 我们 去 公园 {line[:3]}" for line in sentences(500, words=40)], "chars"),
    ],
    ids=["sentences", "little", "phonemes", "labels", "single words", "dates", "Chinese"],
)
def test_the_suggested_kind_suits_the_text(lines, kind):
    assert suggest_kind(lines) == kind
