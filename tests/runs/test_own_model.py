"""A class of the user's own: trained, resumed, tuned, edited and opened again."""

import json
import pickle

import numpy as np
import pytest

from minitrans import InputError, load, train
from minitrans.cli.options import own_model
from minitrans.layers import Tanh
from tests.support.toys import PAIRS, TINY, write_tsv

SOURCE = """
from minitrans.layers import FeedForward
from minitrans.models import Transformer

class Mine(Transformer):
    class Settings(Transformer.Settings):
        hidden: int = 12
        dropout: float = 0.25

    def __init__(self, config, vocabulary):
        super().__init__(config, vocabulary)
        self.decoder.blocks[0].feed_forward.branch = FeedForward(config.width, config.hidden)

class Other(Transformer):
    pass
"""
FEW = PAIRS[::10]


@pytest.fixture
def file(tmp_path):
    (tmp_path / "mine.py").write_text(SOURCE)
    return tmp_path / "mine.py"


@pytest.fixture
def mine(file):
    return own_model(f"{file}:Mine")


def test_it_has_settings_of_its_own_and_resumes_exactly(mine, tmp_path):
    settings = TINY | {"model": mine, "hidden": 10, "threads": 2}
    whole = train(FEW, tmp_path / "whole", **settings)
    assert (type(whole.model), whole.model.config.hidden) == (mine, 10)
    assert whole.settings.model.dropout == 0.25
    with pytest.raises(ZeroDivisionError):
        train(FEW, tmp_path / "cut", callback=lambda step: 1 / (3 - step.step), **settings)
    resumed = train(FEW, tmp_path / "cut", model=mine, resume=True, threads=2, quiet=True)
    np.testing.assert_array_equal(resumed.model.weights.flat, whole.model.weights.flat)
    tuned = train(
        FEW, tmp_path / "tuned", model=mine, init=tmp_path / "cut", steps=1, lr=0, quiet=True
    )
    assert pickle.loads(pickle.dumps(tuned)).score(FEW) == whole.score(FEW)


def test_the_folder_never_imports_it_and_says_what_to_pass(file, cli, tmp_path):
    table, run = write_tsv(tmp_path / "a.tsv", FEW), tmp_path / "run"
    quick = ["--steps=2", "--set=width=16", "--set=hidden=8", "--no-header"]
    assert cli("train", table, "--out", run, f"--model={file}:Mine", *quick)[0] == 0
    assert "mine.py" not in (run / "run.json").read_text()
    assert json.loads((run / "run.json").read_text())["settings"]["model"]["arch"] == "own:Mine"
    for command in (
        ["translate", run, table],
        ["score", run, table],
        ["evaluate", run, table],
        ["train", table, "--out", run, "--resume"],
        ["train", table, "--out", tmp_path / "next", "--init", run, "--steps=1"],
    ):
        for wrong in ([], [f"--model={file}:Other"]):
            status, _, err = cli(*command, *wrong)
            assert (status, err.count("\n"), "--model FILE.py:Mine" in err) == (1, 1, True)
        assert cli(*command, f"--model={file}:Mine")[0] == 0


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("mine.py", "FILE.py:Class"),
        ("none.py:Mine", "no file"),
        ("mine.py:Yours", "no class Yours"),
        ("mine.py:FeedForward", "subclass of Model"),
    ],
)
def test_a_wrong_name_gets_one_line(file, cli, runs, name, message):
    status, _, err = cli("generate", runs("lm").folder.path, f"--model={file.parent / name}")
    assert (status, err.count("\n"), message in err) == (1, 1, True)


def test_a_plain_run_can_start_a_class_that_extends_it(file, runs, tmp_path):
    plain = runs("transformer")
    other = own_model(f"{file}:Other")
    tuned = train(
        FEW, tmp_path / "run", model=other, init=plain.folder.path, steps=1, lr=0, quiet=True
    )
    assert (type(tuned.model), tuned.score(FEW)) == (other, plain.score(FEW))


def test_edited_weights_are_saved_and_other_edits_are_not_lost(runs, tmp_path):
    edited = load(runs("transformer").folder.path)
    edited.model.weights["decoder.norm.gain"][:] = 0.5
    edited.save(tmp_path / "a")
    assert load(tmp_path / "a").score(FEW) == edited.score(FEW) != runs("transformer").score(FEW)
    with pytest.raises(InputError, match="holds a run"):
        edited.save(tmp_path / "a")

    class Smooth(type(edited.model)):
        def __init__(self, config, vocabulary):
            super().__init__(config, vocabulary)
            self.decoder.blocks[0].feed_forward.branch.activation = Tanh()

    edited.model.decoder.blocks[0].feed_forward.branch.activation = Tanh()
    with pytest.raises(InputError, match="activation is not what the run's settings build"):
        edited.save(tmp_path / "b")
    edited.save(tmp_path / "b", model=Smooth)
    assert load(tmp_path / "b", model=Smooth).score(FEW) == edited.score(FEW)
    edited.model.decoder.embed.scale = 1.5
    with pytest.raises(InputError, match="scale is not"):
        edited.save(tmp_path / "c", model=Smooth)
