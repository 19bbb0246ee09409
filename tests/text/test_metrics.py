import csv
import math
from types import SimpleNamespace

import pytest

from minitrans.errors import InputError
from minitrans.text.metrics import Comparison, bleu_tokenizer_for, group_references, interval
from minitrans.text.spreadsheet import write_rows
from minitrans.training.measure import ratio_measure

OF_TEXT = "bleu", "chrf", "sequence_error", "token_error"


def score(outputs, references, tokens, bleu_tokenizer=None):
    compared = Comparison(outputs, references, tokens)
    bleu, signature = compared.bleu_by(bleu_tokenizer)
    others = {name: getattr(compared, name).value() for name in OF_TEXT[1:]}
    return SimpleNamespace(bleu=bleu.value(), bleu_signature=signature, **others)


def test_chinese_is_scored_with_the_chinese_tokeniser():
    scores = score(["今天我们去公园"], [["今天我们去公园"]], tokens="chars")
    assert (scores.bleu, scores.chrf) == pytest.approx((100, 100))
    assert "tok:zh" in scores.bleu_signature


def test_bleu_is_the_geometric_mean_of_the_precisions():
    scores = score(["a b c d x"], [["a b c d e"]], tokens="words")
    assert scores.bleu == pytest.approx(100 * (4 / 5 * 3 / 4 * 2 / 3 * 1 / 2) ** 0.25)
    assert "tok:13a" in scores.bleu_signature


def test_any_reference_may_match_and_a_missing_one_is_not_empty():
    scores = score(["a b c d", "e"], [["x y", "a b c d"], ["e f g h"]], tokens="words")
    assert scores.bleu == pytest.approx(100 * math.exp(1 - 8 / 5))  # the brevity penalty alone
    assert scores.sequence_error == 50
    assert scores.token_error == pytest.approx(100 * 3 / 8)


@pytest.mark.parametrize(("tokens", "error"), [("words", 50), ("chars", 25)])
def test_token_error_counts_in_the_given_unit(tokens, error):
    assert score(["K AH"], [["K AE"]], tokens=tokens).token_error == error


def test_accents_match_in_either_form():
    assert score(["cafe\u0301", "é"], [["café"], ["e\u0301"]], tokens="chars").sequence_error == 0


def test_empty_output_scores_nothing():
    scores = score([""], [["a b"]], tokens="words")
    assert (scores.bleu, scores.chrf, scores.token_error) == (0, 0, 100)


def test_tokenised_text_logs_no_warning(caplog):
    lines = ["a dog runs off ."] * 120
    scores = score(lines, [[line] for line in lines], tokens="words", bleu_tokenizer="none")
    assert "tok:none" in scores.bleu_signature
    assert not caplog.records


def test_an_unknown_bleu_tokeniser_is_refused():
    with pytest.raises(InputError, match="choose one of"):
        score(["a"], [["a"]], tokens="words", bleu_tokenizer="x")


def test_references_are_grouped_by_source_in_order():
    groups = group_references([("b", "1"), ("a", "2"), ("b", "3")])
    assert list(groups.items()) == [("b", ["1", "3"]), ("a", ["2"])]


@pytest.mark.parametrize(
    "text",
    ["แมวนอนบนเสื่อ", "ខ្ញុំទៅផ្សារ", "ຂ້ອຍໄປຕະຫຼາດ", "ကျွန်တော်သွားမယ်", "ねこがすきです", "猫が好きです"],
)
def test_scripts_without_spaces_are_scored_by_character(text):
    assert bleu_tokenizer_for([text]) == "char"
    assert score([text], [[text]], tokens="chars").bleu == pytest.approx(100)
    assert 50 < score([text[:-1]], [[text]], tokens="chars").bleu < 100


def test_short_references_can_be_matched():
    scores = score(["a b", "c"], [["a b"], ["c"]], tokens="words")
    assert scores.bleu == pytest.approx(100)
    assert "eff:yes" in scores.bleu_signature


def test_labels_have_accuracy_and_macro_f1():
    compared = Comparison("aaabc", [[label] for label in "aabbb"])
    assert compared.accuracy.value() == pytest.approx(60)
    assert compared.macro_f1()[0] == pytest.approx(100 * (4 / 5 + 2 / 4 + 0) / 3)


def test_an_interval_is_two_standard_errors_each_way():
    outputs, references = ["a b c d"] * 320 + ["a b c x"] * 80, [["a b c d"]] * 400
    compared = Comparison(outputs, references, "words")
    wrong = interval(compared.sequence_error)
    assert wrong == pytest.approx((20 - 3.92, 20 + 3.92), abs=0.5)
    assert wrong == interval(ratio_measure([0] * 320 + [200] * 80, [2] * 400))
    measures = [getattr(compared, name) for name in (*OF_TEXT, "accuracy")]
    for value, (low, high) in [compared.macro_f1(), *((m.value(), interval(m)) for m in measures)]:
        assert low < value < high


def test_confusions_come_commonest_first():
    outputs, references = ["k e t", "b e t s", "a"], [["k a t"], ["x", "b a t"], ["a n"]]
    expected = [("a", "e", 2), ("", "s", 1), ("n", "", 1)]
    assert Comparison(outputs, references, "words").confusions() == expected
    labelled = Comparison(["no way"], [["yes"]], "words")
    assert labelled.confusions(of_classes=True) == [("yes", "no way", 1)]


def test_text_stays_text_in_a_spreadsheet(tmp_path):
    changed = ["=1+1", " +a", "-ing", "@a", "007", "1-2", "3 May", "1e5", "5%", "TRUE", "'tis"]
    kept = ["a=b", "12", "3 cats", 'say "é"', '"open', "tea"]
    rows = [[text, -1.5] for text in [*changed, *kept, "a\tb"]]
    write_rows(tmp_path / "a.tsv", [["text", "score"], *rows])
    with open(tmp_path / "a.tsv", encoding="utf-8-sig", newline="") as file:
        texts, scores = zip(*csv.reader(file, delimiter="\t"), strict=True)
    assert list(texts) == ["text", *(f"'{text}" for text in changed), *kept, "a b"]
    assert set(scores) == {"score", "-1.5"}
