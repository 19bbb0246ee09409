import json
import math
import pickle
import unicodedata
from collections import Counter

import numpy as np
import pytest

from minitrans.runs.scoring import item_examples
from minitrans.special import END, START, UNKNOWN
from minitrans.text import bpe
from minitrans.text.codec import Codec
from minitrans.text.config import TextConfig
from minitrans.text.fields import Fields, find_fields
from minitrans.text.fitting import (
    fit_codec,
    fit_tokenizer,
    grow_codec,
    suggest_copy_kind,
    suggest_kind,
)
from minitrans.text.tokenizers import OWN_KINDS, load_tokenizer
from minitrans.training.batching import TextExamples

every_kind = pytest.mark.parametrize("kind", OWN_KINDS)
finite_kinds = pytest.mark.parametrize("kind", ["chars", "words", "bare_words", "bpe"])


def config(kind, **settings):
    return TextConfig(source_tokens=kind, target_tokens=kind, **settings)


def reloaded(codec):
    both = load_tokenizer(codec.target.kind, codec.target.to_bytes())
    return pickle.loads(pickle.dumps(Codec(both, codec.source and both, codec.copy)))


def source_ids(codec, text):
    return codec.sources([text]).ids[:-1].tolist()


@every_kind
def test_a_tag_is_one_symbol_that_is_never_written(kind):
    sources = ["amar\tV;IND;PST", "mar\tN;PL", "V\tN;SG"]
    codec = reloaded(fit_codec(config(kind), ["amó", "mares", "V"], sources))
    ids, lemma = source_ids(codec, "mar\tV;PST;PL"), source_ids(codec, "mar")
    assert ids[:-3] == lemma
    assert codec.source.pieces(ids[-3:]) == ["V", "PST", "PL"]
    assert set(ids[-3:]) <= set(codec.target.unwritable)
    assert ids[-3] not in source_ids(codec, "V")
    assert source_ids(codec, "mar\tV;FUT") == [*ids[:-2], UNKNOWN]
    assert "'FUT'" in codec.unknown_sources(["mar\tV;FUT"]).message("the input")


def test_columns_of_text_are_kept_apart():
    codec = fit_codec(config("chars"), ["x", "y"], ["ab\tc", "a\tbc"])
    assert codec.source.pieces(source_ids(codec, "ab\tc")) == ["a", "b", "<tab>", "c"]
    assert codec.source.pieces(source_ids(codec, "ab\t")) == ["a", "b", "<tab>"]


@pytest.mark.parametrize(
    ("sources", "fields"),
    [
        (["a", "b\tc"], Fields()),
        (["V;PST\tgo", "V;PRS\tgo"] * 9, Fields(2, (0,))),
        ([f"word{i}\t{('past', 'plural')[i % 2]}" for i in range(20)], Fields(2, (1,))),
        ([f"word{i}\tother{i}" for i in range(20)], Fields(2)),
    ],
)
def test_tag_columns_are_found(sources, fields):
    assert find_fields(sources) == fields


def test_tags_do_not_sway_the_kind_of_token():
    sources = [f"w{chr(97 + i % 26)}{chr(97 + i // 26)}\tV; IND; PST" for i in range(300)]
    assert suggest_kind(sources) == suggest_copy_kind(sources) == "chars"
    assert suggest_copy_kind(["call Ada now"]) == "bare_words"


@every_kind
def test_decomposed_text_reads_back_composed(kind):
    codec = reloaded(fit_codec(config(kind, normalize="nfd"), ["한글 é"], ["한글 é"]))
    ids = codec.target.encode("한글 é")
    assert codec.text(ids) == "한글 é"
    assert ids.tolist() == codec.target.encode(unicodedata.normalize("NFD", "한글 é")).tolist()


def nfd(text):
    return unicodedata.normalize("NFD", text)


@pytest.mark.parametrize(
    ("source", "written", "wanted"),
    [
        ("nožka", "noz-\u030cka", "nož-ka"),
        ("nožka", "noz @@\u030cka", "nož @@ka"),
        ("noža", "nozk\u030ca", "nožka"),  # a letter came between
        ("noka", "noz-\u030cka", "nož-ka"),  # the mark is the model's own
        ("ožka", "\u030coz-ka", "oz-ka"),
        ("kệ", "ke-\u0323\u0302", "kệ-"),
        ("kệ", "ke\u0323-\u0302", "kệ-"),
        ("한", "\u1112-\u1161\u11ab", "한-"),
        ("कि", "क-\u093f", "कि-"),
        ("nožek", "nozček", "nozček"),  # the targets have č
        ("nozek", "nožek", "nožek"),  # a new letter, made of known parts
        ("a≠e", "a≠-e", "a≠-e"),
        ("a \u0302", "a- \u0302", "a- \u0302"),
    ],
)
def test_a_mark_stays_on_its_letter(source, written, wanted):
    letters = "".join(f"a{x}" for x in nfd(source + written) if x != " ")
    codec = fit_codec(config("chars", normalize="nfd"), ["č-a b"], [letters])
    assert reloaded(codec).text(codec.target.encode(written), source) == wanted


def test_a_mark_stands_apart_if_the_targets_have_it_so():
    codec = fit_codec(config("chars", normalize="nfd"), ["má"], ["má né"])
    ids = codec.target.encode("ne \u0301")
    assert codec.text(ids, "né") == "né "
    tuned = grow_codec(codec, config("chars"), ["ma \u0301"], ["má"])
    assert tuned.text(ids, "né") == "ne \u0301"
    assert tuned.source is tuned.target


def test_a_vocabulary_saved_without_joints_leaves_marks_as_written():
    saved = json.loads(fit_codec(config("chars", normalize="nfd"), ["ž-"], ["ž"]).target.to_bytes())
    del saved["joints"]
    old = load_tokenizer("chars", json.dumps(saved).encode())
    assert Codec(old, old).text(old.encode("z-\u030c"), "ž") == "z-\u030c"


@pytest.mark.parametrize("kind", ["chars", "bytes", "words", "bpe"])
def test_line_breaks_in_pairs_can_be_written(kind):
    code, plain = "if a:\n  b", fit_codec(config(kind), ["a b"], ["b a"])
    fitted = fit_codec(config(kind), [code], ["a"])
    for codec in fitted, grow_codec(plain, config(kind), [code], ["a"]):
        ids = codec.target.encode(code)
        assert codec.text(ids, "a") == code
        assert not set(ids) & set(codec.target.unwritable)
    assert suggest_copy_kind([code]) == "chars"


def test_decomposing_makes_an_unseen_syllable_known():
    tokenizer = fit_tokenizer("chars", ["한글"], normalize="nfd")
    assert tokenizer.decode(tokenizer.encode("할")) == "할"


@every_kind
def test_text_need_not_be_normalised(kind):
    tokenizer = fit_tokenizer(kind, ["e\u0301 é"], normalize="none")
    assert tokenizer.decode(tokenizer.encode("é e\u0301")) == "é e\u0301"


def test_unnormalised_text_cannot_pose_as_a_line_break_in_bpe():
    tokenizer = fit_tokenizer("bpe", [bpe.STAND_INS], normalize="none", multiline=True)
    expected = unicodedata.normalize("NFC", bpe.STAND_INS)
    assert tokenizer.decode(tokenizer.encode(bpe.STAND_INS)) == expected


@every_kind
@pytest.mark.parametrize("task", ["translate", "lm"])
def test_a_vocabulary_grows_and_keeps_its_ids(kind, task):
    old_text, new_text, settings = "the cat sat", "the кот-cat 猫 sat", config(kind, task=task)
    old = fit_codec(settings, [old_text], None if task == "lm" else [old_text])
    new = reloaded(grow_codec(old, settings, [new_text], None if task == "lm" else [new_text]))
    assert new.target.tokens[: len(old.target.tokens)] == old.target.tokens
    assert new.target.encode(old_text).tolist() == old.target.encode(old_text).tolist()
    assert new.text(new.target.encode(new_text)) == new_text
    assert not new.unknown_targets([new_text])


def test_each_side_grows_by_its_own_text_and_tags():
    settings = config("chars", shared_vocab=False)
    new = grow_codec(fit_codec(settings, ["x"], ["a\tN;SG"]), settings, ["y"], ["b\tN;PL"])
    assert new.source.tokens == ["a", "\tN", "\tSG", "b", "\tPL"]
    assert new.target.tokens == ["x", "y"]


@finite_kinds
def test_unknown_text_is_counted_and_priced(kind):
    codec = fit_codec(config(kind), ["a b"], ["a b"])
    unknown = codec.unknown_targets(["a b", "a я я"])
    assert (unknown.units, unknown.share) == (Counter("яя"), 2 / 8)
    assert unknown.nats[0] == 0
    assert unknown.nats[1] >= 4 * math.log(256) - 1e-9
    assert "2 characters" in unknown.message("it")
    assert "'я' (U+044F)" in unknown.message("it")
    assert (unknown + unknown).count == 4
    assert not codec.unknown_sources([" b a "])


def test_a_word_that_can_be_copied_is_not_unknown():
    codec = fit_codec(config("bare_words"), ["hi"], ["call"], copy=True)
    assert codec.unknown_targets(["hi Ada Bo"], ["call Ada"]).units == {"Bo": 1}


@every_kind
def test_a_model_of_one_case_reads_the_other(kind):
    codec = reloaded(fit_codec(config(kind), ["kat", "dog"], ["CAT", "DOG"]))
    assert source_ids(codec, "cat") == source_ids(codec, "Cat") == source_ids(codec, "CAT")
    assert not codec.unknown_sources(["cat"])


def test_case_is_left_alone_where_it_may_matter():
    assert fit_codec(config("chars"), ["x"], ["Ab"]).cased("aB") == "aB"
    assert fit_codec(config("chars"), ["x"], ["go\tV;PST"]).cased("GO\tV;PST") == "go\tV;PST"
    copying = fit_codec(config("bare_words"), ["hi"], ["call"], copy=True)
    assert copying.cased("CALL Ada") == "call Ada"
    upper = fit_codec(config("chars"), ["1"], ["AB"])
    assert grow_codec(upper, config("chars"), ["1"], ["ba"]).source.size == upper.source.size
    assert grow_codec(upper, config("chars"), ["1"], ["Ab"]).cased("Ab") == "Ab"


@pytest.mark.parametrize("mark", ["।", "،", "؟", "።", "€", "!", "😀"])
def test_punctuation_of_any_script_leaves_its_word(mark):
    tokenizer = fit_tokenizer("bare_words", [f"किताब{mark}"])
    assert tokenizer.units(f"किताब{mark}") == ["किताब", mark]


def test_files_of_format_1_give_the_ids_they_gave():
    def saved(kind, tokens):
        data = json.dumps({"kind": kind, "multiline": False, "tokens": tokens}).encode()
        return load_tokenizer(kind, load_tokenizer(kind, data).to_bytes())

    assert saved("bare_words", ["घर।", "!", "घर"]).encode("घर। घर!").tolist() == [3, 5, 4]
    assert saved("chars", ["\t", "É"]).encode("E\u0301\té").tolist() == [4, 3, UNKNOWN]
    assert Codec(*[saved("chars", ["A"])] * 2).cased("a") == "A"
    proto = bpe.train(Counter({" ab": 9}), [" ", "a", "b"], 20)
    expected = np.frombuffer(bpe.encode(bpe.load(proto), " ab"), np.int32)
    assert load_tokenizer("bpe", proto).encode("ab").tolist() == expected.tolist()


def test_an_item_has_a_start_and_an_end():
    examples = item_examples(fit_codec(config("chars", task="lines"), ["ab", "b"]), ["ab", "b"])
    batch = examples.batch(np.array([1, 0]))
    assert batch.inputs.tolist() == [[START, 4], [START, 3, 4]]
    assert batch.targets.tolist() == [4, END, 3, 4, END]


def test_running_text_scores_a_line_between_line_breaks():
    codec = fit_codec(config("chars", task="lm"), ["a\n"])
    batch = item_examples(codec, ["a"]).batch(np.array([0]))
    assert (batch.inputs.tolist(), batch.targets.tolist()) == ([[3, 4]], [4, 3])


@pytest.mark.parametrize(("characters", "size"), [(253, 1), (254, 2)])
def test_a_long_text_takes_the_fewest_bytes_an_id(characters, size):
    text = "".join(map(chr, range(0x4E00, 0x4E00 + characters)))
    tokenizer = fit_tokenizer("chars", [text], multiline=True)
    ids = tokenizer.encode_long([text, text])
    assert (ids.itemsize, ids.tolist()) == (size, tokenizer.encode(2 * text).tolist())
    assert TextExamples(ids, 8).batch(np.array([0])).targets.dtype == np.int32
