"""The trivial answers that stand beside a model's scores."""

import json
import math
from collections import Counter

import pytest

from minitrans import load, train
from minitrans.runs.baseline import FILE
from tests.support.toys import PAIRS, TINY, WORDS, reviews, tagged, write_tsv

ENCODER = {"steps": 2, "quiet": True}


def test_words_are_looked_up_or_copied(tmp_path):
    known = [("colour", "color"), ("colour", "color"), ("colour", "hue"), ("grey", "gray")]
    trained = train(known + PAIRS[:20], tmp_path, **TINY)
    test = [("colour", "color"), ("grey", "gray"), ("red", "red"), ("mould", "mold")]
    result = trained.evaluate(test)
    assert result.baseline.name == "looking the source up, or else copying it"
    assert (result.baseline.metric, result.baseline.score) == ("accuracy", 75)
    assert result.baseline.model_score == 100 - result.sequence_error
    assert trained.evaluate(test[2:]).baseline.name == "copying the source"
    assert b"colo" not in (tmp_path / FILE).read_bytes()


def test_sentences_are_copied(tmp_path):
    pairs = [(source, source.replace("we", "they")) for source, _ in reviews(40)]
    result = train(pairs, tmp_path, target_tokens="chars", **TINY).evaluate(pairs[:5])
    assert (result.baseline.name, result.baseline.metric) == ("copying the source", "chrf")
    assert 80 < result.baseline.score < 100
    assert result.baseline.model_score == result.chrf
    assert not result.baseline.beaten


def test_labels_have_the_commonest(tmp_path):
    pairs = [(text, "glad" if i % 4 else "sad") for i, (text, _) in enumerate(reviews(60))]
    test = [("new words", "glad"), ("new words", "glad"), ("others", "sad"), ("more", "glad")]
    result = train(pairs, tmp_path, **ENCODER).evaluate(test)
    assert (result.baseline.name, result.baseline.score) == ("the commonest target", 75)
    assert result.baseline.model_score == result.accuracy


def test_tags_have_each_words_commonest(tmp_path):
    result = train(tagged(60), tmp_path, **ENCODER).evaluate([("in Oslo Bonn", "O B-city B-city")])
    assert result.baseline.name == "each word's commonest tag"
    assert result.baseline.score == pytest.approx(200 / 3)
    assert result.baseline.model_score == result.accuracy


def test_a_list_has_a_unigram_model(tmp_path):
    trained = train(WORDS[:100], tmp_path, task="lines", **TINY)
    counts = Counter("".join(word + "$" for word in WORDS[:100]))
    total = counts.total() + trained.codec.target.size / 2
    nats = [-math.log((counts[letter] + 0.5) / total) for letter in "bad$"]
    result = trained.evaluate(["bad"])
    assert result.baseline.score == pytest.approx(sum(nats) / 4)
    assert result.baseline.model_score == result.loss


def test_train_and_evaluate_say_when_the_model_does_not_beat_it(tmp_path, capsys, cli):
    data, out = write_tsv(tmp_path / "same.tsv", [(w, w) for w in WORDS]), tmp_path / "run"
    train(data, out, header=False, **TINY | {"quiet": False})
    said = capsys.readouterr().err
    assert "On the validation data, copying the source gives accuracy 100.0, where" in said
    assert "The model does not beat copying the source. Check" in said
    _, printed, said = cli("evaluate", out, data)
    assert "baseline        copying the source gives accuracy 100.0" in printed
    assert "does not beat" in said
    assert json.loads(cli("evaluate", out, data, "--json")[1])["baseline"]["score"] == 100
    (out / FILE).unlink()  # as in a run from an earlier version
    assert load(out).evaluate(data).baseline is None
