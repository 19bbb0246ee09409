"""A run remembers how it reads, so no later command takes a table another way round."""

import json

import numpy as np
import pytest

from minitrans import train
from minitrans.errors import InputError
from tests.support.toys import PAIRS, TINY, WORDS, write_tsv

FEW = PAIRS[:24]
QUICK = ["--steps=2", "--set=width=16", "--set=layers=1", "--set=validations=1"]
FIRST = f"First pair: {FEW[0][0]!r} -> {FEW[0][1]!r}"


@pytest.fixture
def backwards(tmp_path):
    """The target comes first, under names that give no hint."""
    return write_tsv(tmp_path / "a.tsv", [("loud", "soft"), *((b, a) for a, b in FEW)])


def test_every_command_takes_the_run_s_columns(backwards, cli, tmp_path):
    run = tmp_path / "run"
    trained = train(backwards, run, columns="soft,loud", **TINY)
    swapped = write_tsv(tmp_path / "b.tsv", [("soft", "loud"), *FEW])
    for table in (backwards, swapped):
        assert trained.score(table) == trained.score(FEW)
        assert trained.evaluate(table, beam=1).loss == trained.evaluate(FEW, beam=1).loss
        assert cli("translate", run, table)[1].splitlines() == trained.translate(WORDS[:24])
    assert FIRST in cli("train", backwards, "--init", run, "--out", tmp_path / "b", "--steps=1")[2]
    assert FIRST in cli("train", backwards, "--resume", "--out", run, "--steps=5")[2]


def test_validation_goes_by_the_names_of_the_training_keys(tmp_path):
    for name, order in (("train", 1), ("valid", -1)):
        rows = (dict([("soft", a), ("loud", b)][::order]) for a, b in FEW)
        (tmp_path / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    trained = train(
        tmp_path / "train.jsonl", tmp_path / "run", valid=tmp_path / "valid.jsonl", **TINY
    )
    loss = trained.folder.metrics()[-1]["valid_loss"]
    assert loss == pytest.approx(trained.evaluate(FEW, beam=1).loss, 1e-5)


def test_the_header_and_encoding_are_remembered(cli, tmp_path):
    table, run = tmp_path / "a.tsv", tmp_path / "run"
    table.write_bytes("un\tdeux\nçà\tàç\nlà\tàl\n".encode("cp1252"))
    status, _, err = cli("train", table, "--out", run, "--header", "--encoding=cp1252", *QUICK)
    assert (status, "Read 2 pairs" in err) == (0, True)
    assert cli("score", run, table)[1].count("\n") == 2
    assert cli("score", run, table, "--no-header")[1].count("\n") == 3


def test_objects_train_the_weights_of_a_list_of_pairs(tmp_path):
    wanted = train(FEW, tmp_path / "list", **TINY).model.weights.flat
    forms = {
        "generator": ((pair for pair in FEW), None),
        "array": (np.array(FEW), None),
        "swapped": ([(b, a) for a, b in FEW], "2,1"),
        "dicts": ([{"loud": b, "soft": a} for a, b in FEW], "soft,loud"),
    }
    for name, (data, columns) in forms.items():
        trained = train(data, tmp_path / name, columns=columns, **TINY)
        np.testing.assert_array_equal(trained.model.weights.flat, wanted)


def test_a_source_in_several_columns(cli, tmp_path):
    rows = [f"{a}\t{b}\t{'V;PST' if i % 2 else 'N;PL'}\n" for i, (a, b) in enumerate(FEW)]
    (table := tmp_path / "a.tsv").write_text("".join(rows))
    trained = train(table, tmp_path / "run", columns="1+3,2", **TINY)
    ids = trained.batch([("abc\tV;PST", "CBA")]).source.ids
    assert trained.codec.source.pieces(ids)[-3:-1] == ["V", "PST"]
    assert trained.score(table)[1] == pytest.approx(
        trained.score([(f"{FEW[1][0]}\tV;PST", FEW[1][1])])[0], 1e-5
    )
    assert cli("translate", trained.folder.path, table)[1].count("\n") == len(FEW)


def test_a_blank_row_keeps_its_line_in_scores(runs, cli, tmp_path):
    (table := tmp_path / "a.tsv").write_text("abc\tCBA\n\nfed\tDEF\n")
    lines = cli("score", runs("transformer").folder.path, table)[1].splitlines()
    assert [bool(line) for line in lines] == [True, False, True]


@pytest.mark.parametrize(
    ("data", "task"),
    [
        (np.arange(50), "lm"),
        (np.arange(50).reshape(5, 10), "lm"),
        ([[1, 2, 3], [4, 5]], "lm"),
        (np.ones((9, 4)), "lines"),
        ((np.ones((9, 4)), np.ones(9)), "translate"),
        ([([1, 2], [3]), ([4], [5, 6])], "translate"),
    ],
)
def test_arrays_of_numbers_are_sent_to_fit(tmp_path, data, task):
    with pytest.raises(InputError, match=r"minitrans\.fit"):
        train(data, tmp_path / "run", task=task)


def test_pairs_of_numbers_are_text(tmp_path):
    trained = train(np.arange(40).reshape(20, 2), tmp_path / "run", **TINY)
    assert trained.codec.source.decode(trained.codec.source.encode("38")) == "38"
