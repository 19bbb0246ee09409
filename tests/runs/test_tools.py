"""Lists, labels and the analysis of errors."""

import csv
import json
import math
import sys

import numpy as np
import pytest

from minitrans import InputError, load, train
from minitrans.runs.labels import find_labels
from tests.support.toys import PAIRS, TINY, WORDS, write_tsv

LABELLED = [(word, "has a" if "a" in word else "other") for word in WORDS]


@pytest.fixture(scope="module")
def names(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lines")
    return train(WORDS, folder, task="lines", **TINY | {"steps": 120, "batch_tokens": 256})


@pytest.fixture(scope="module")
def sorter(tmp_path_factory):
    return train(LABELLED, tmp_path_factory.mktemp("labels"), **TINY | {"steps": 60})


def test_a_list_gives_whole_items(names, cli):
    items = names.generate(samples=40)
    assert len(set(items)) > 20
    assert np.mean([len(item) in (3, 4) for item in items]) > 0.8
    assert cli("generate", names.folder.path, "--samples=40")[1].splitlines() == items
    assert all(
        line[0] == "f"
        for line in cli("generate", names.folder.path, "--samples=5", "--prompt=f")[1].split()
    )


def test_a_sorted_list_is_held_out_at_random(tmp_path):
    """The end of this list has a letter of its own, which a model must not be surprised by."""
    items = [*WORDS[:360], *(f"z{word}" for word in WORDS[:40])]
    trained = train(items, tmp_path, task="lines", **TINY | {"steps": 60})
    assert trained.settings.train.hold_out == 30
    assert trained.folder.metrics()[-1]["valid_loss"] < 1.1 * trained.evaluate(items).loss


def test_each_line_has_its_log_probability(names, runs, cli, tmp_path):
    scores = names.score(["abc", "", "aaaaaa"])
    assert math.isnan(scores[1])
    assert scores[0] > scores[2]
    assert names.evaluate(["abc", "aaaaaa"]).loss == pytest.approx(-(scores[0] + scores[2]) / 11)
    assert sum(np.exp(names.score(WORDS))) < 1
    line = "the quick brown fox jumps over the lazy dog."  # longer than the model's window
    (text := tmp_path / "a.txt").write_text(f"{line}\n\n{line[::-1]}\n")
    right, blank, wrong = cli("score", runs("lm").folder.path, text)[1].splitlines()
    assert (float(right) > -10, blank, float(wrong) < -100) == (True, "", True)


def test_generate_stops_and_streams_at_a_terminal(runs, cli, monkeypatch):
    command = "generate", runs("lm").folder.path, "--prompt=the q", "--temperature=0"
    assert cli(*command, "--stop= fox")[1] == "the quick brown\n"
    assert cli(*command, r"--stop=\n", "--samples=2")[1].count("lazy dog.\n") == 2
    command = *command[:-1], "--samples=2", "--max-tokens=20", "--temperature=2"
    piped = cli(*command)[1]
    monkeypatch.setattr(type(sys.stdout), "isatty", lambda _: True)
    assert cli(*command)[1] == piped


@pytest.mark.parametrize(
    ("pairs", "count"),
    [
        (LABELLED, 2),
        ([*LABELLED, ("x", "rare")], 3),
        (PAIRS, 0),
        (PAIRS[:20] * 10, 0),
        ([(word, "same") for word in WORDS], 0),
        ([*LABELLED, *PAIRS[:40]], 0),
    ],
)
def test_targets_are_labels_if_a_new_one_is_unlikely(pairs, count):
    assert len(find_labels(pairs, None)) == count


def test_only_a_label_is_ever_written(tmp_path):
    raw = train(LABELLED, tmp_path / "a", target_tokens="chars", **TINY | {"steps": 1})
    for ranked in load(tmp_path / "a").hypotheses(WORDS[::50], n_best=2):
        assert {output.text for output in ranked} == set(raw.labels) == {"has a", "other"}
        assert sum(output.probability for output in ranked) == pytest.approx(1, 1e-5)
    assert not train(LABELLED, tmp_path / "b", labels=False, **TINY).labels
    tuned = train(LABELLED[:3], tmp_path / "c", init=tmp_path / "a", steps=1, quiet=True)
    assert tuned.labels == raw.labels


def test_labels_are_judged_by_accuracy_and_f1(sorter, cli, tmp_path):
    table = write_tsv(
        tmp_path / "a.tsv",
        [("abc", "has a"), ("bcd", "other"), ("cde", "other"), ("deb", "has a")],
    )
    result = json.loads(cli("evaluate", sorter.folder.path, table, "--json")[1])
    assert (result["accuracy"], result["macro_f1"]) == (75, pytest.approx((200 / 3 + 80) / 2))
    assert len(result["intervals"]) == 8
    assert result["confusions"] == [{"reference": "has a", "output": "other", "count": 1}]
    out = cli("translate", sorter.folder.path, table, "--probability")[1]
    label, probability = out.splitlines()[0].split("\t")
    assert (label, 0.5 < float(probability) <= 1) == ("has a", True)


def test_predictions_confusions_and_intervals(runs, cli, tmp_path):
    run, saved = runs("transformer").folder.path, tmp_path / "out.tsv"
    table = write_tsv(tmp_path / "a.tsv", [*PAIRS[1:20], ("fed", "=EF")])
    out = cli("evaluate", run, table, "--predictions", saved)[1]
    assert "'=' -> 'D'" in out
    with saved.open(encoding="utf-8-sig") as file:
        header, *rows = csv.reader(file, delimiter="\t")
    assert (header, len(rows)) == (["source", "reference", "output", "score"], 20)
    assert (rows[-1][:3], float(rows[-1][3]) < 0) == (["fed", "'=EF", "DEF"], True)
    result = load(run).evaluate(table)
    assert (result.accuracy, result.macro_f1) == (None, None)
    for name in ("loss", "bits_per_char", "chrf", "sequence_error", "token_error"):
        low, high = result.intervals[name]
        assert low < getattr(result, name) < high
    with pytest.raises(InputError, match="holds the data"):
        load(run).evaluate(table, predictions=table)
