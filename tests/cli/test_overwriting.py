"""A command overwrites only what it wrote itself."""

import sys

import pytest

import minitrans
from tests.support.toys import PAIRS, write_tsv


@pytest.mark.parametrize("command", ["explain", "inspect", "compare", "evaluate"])
def test_a_command_replaces_its_own_output_and_nothing_else(command, runs, cli, tmp_path):
    run, table = runs("transformer").folder.path, write_tsv(tmp_path / "a.tsv", PAIRS[:3])
    options = {"compare": ["--out"], "evaluate": [table, "--predictions"]}
    arguments = [command, run, *options.get(command, ["--source", "ab", "--out"])]
    (page := tmp_path / "mine.html").write_text("<!doctype html><title>Mine</title>")
    for path in (table, page, run / "model.safetensors"):
        before = path.read_bytes()
        status, out, error = cli(*arguments, path)
        assert (status, out, error.count("\n"), path.read_bytes()) == (1, "", 1, before)
    assert "is a folder" in cli(*arguments, tmp_path)[2]
    (ours := tmp_path / "out").touch()
    assert cli(*arguments, ours)[0] == 0
    ours.write_bytes(ours.read_bytes() + b"stale")
    assert cli(*arguments, ours)[0] == 0
    assert not ours.read_bytes().endswith(b"stale")


def test_a_page_is_not_saved_over_data_from_python(runs, tmp_path):
    table = write_tsv(tmp_path / "a.tsv", PAIRS[:3])
    with pytest.raises(minitrans.InputError, match="no page that minitrans wrote"):
        minitrans.compare([runs("transformer").folder.path]).save(table)


def test_predictions_that_are_being_read_are_kept(runs, tmp_path, monkeypatch):
    trained, saved = runs("transformer"), tmp_path / "out.tsv"
    trained.evaluate(PAIRS[:3], predictions=saved)
    with saved.open() as file:
        monkeypatch.setattr(sys, "stdin", file)
        for data in ("-", file, tmp_path, [str(saved)]):
            with pytest.raises(minitrans.InputError, match="holds the data"):
                trained.evaluate(data, "source,reference", predictions=saved)
