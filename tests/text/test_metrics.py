import math

import pytest

from minitrans.errors import InputError
from minitrans.text.metrics import bits_per_char, group_references, score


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


@pytest.mark.parametrize(
    ("hypotheses", "references", "tokenizer"),
    [
        ([], [], None),
        (["a"], [], None),
        (["a"], [[]], None),
        (["a"], ["a"], None),
        (["a"], [["a"]], "x"),
    ],
)
def test_bad_arguments_are_refused(hypotheses, references, tokenizer):
    with pytest.raises(InputError):
        score(hypotheses, references, tokens="words", bleu_tokenizer=tokenizer)


def test_references_are_grouped_by_source_in_order():
    groups = group_references([("b", "1"), ("a", "2"), ("b", "3")])
    assert list(groups.items()) == [("b", ["1", "3"]), ("a", ["2"])]


def test_a_fair_coin_costs_one_bit():
    assert bits_per_char(10 * math.log(2), 10) == pytest.approx(1)
