"""Stopping, failing and resuming a run."""

import errno
import os
import signal
import subprocess
import time
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import load_file

from minitrans import DivergenceError, load, ops, train
from minitrans.runs.folder import RunFolder
from minitrans.training.trainer import Trainer
from tests.support.toys import COMMAND, PAIRS, TINY, WORDS, write_tsv

RUN = TINY | {"steps": 12, "validations": 3, "dropout": 0.1, "batch_tokens": 512, "threads": 2}


@pytest.fixture(scope="module")
def uninterrupted(tmp_path_factory):
    """The folder of a whole run with these settings, which is trained once."""

    @cache
    def folder(**method):
        return train(PAIRS, tmp_path_factory.mktemp("whole"), **RUN | method).folder.path

    return folder


def assert_same_run(first, second):
    for name in ("model.safetensors", "checkpoint.safetensors"):
        a, b = load_file(first / name), load_file(second / name)
        assert {k: v.tobytes() for k, v in a.items()} == {k: v.tobytes() for k, v in b.items()}
    steps = [
        [(r["step"], r.get("valid_loss")) for r in RunFolder(f).metrics()] for f in (first, second)
    ]
    assert steps[0] == steps[1]


def before_step(monkeypatch, number, action):
    step = Trainer.step

    def wrapped(self, *arguments):
        if self.optimizer.steps + 1 == number:
            action()
        return step(self, *arguments)

    monkeypatch.setattr(Trainer, "step", wrapped)


METHODS = [
    {
        "arch": "transformer",
        "norm": "power",
        "average": 2,
        "scheduled_sampling": 0.5,
        "token_noise": 0.1,
    },
    {
        "copy": True,
        "source_tokens": "chars",
        "guided_attention": 1,
        "wiring": "adaptive",
        "optimizer": "adamw",
    },
    {
        "arch": "bytenet",
        "objective": "risk",
        "reward": "edit",
        "select_by": "token_error",
        "optimizer": "sgd",
    },
    {"arch": "nat", "glancing": True},
    {"freeze": "encoder,*.embed", "average": 2},
    {"arch": "rnn", "attention": "monotonic", "coverage": True, "coverage_loss": 1},
]


@pytest.mark.parametrize("method", METHODS, ids=str)
@settings(max_examples=3)
@given(st.integers(1, 12), st.booleans())
def test_a_stopped_run_resumes_bit_for_bit(tmp_path_factory, uninterrupted, method, step, saves):
    folder = tmp_path_factory.mktemp("resume")
    with pytest.MonkeyPatch.context() as patch:
        before_step(patch, step, lambda: signal.raise_signal(signal.SIGINT) if saves else 1 / 0)
        with pytest.raises(KeyboardInterrupt if saves else ZeroDivisionError):
            train(PAIRS, folder / "cut", **RUN | method)
    assert len(load(folder / "cut").translate(WORDS[:2])) == 2
    train(PAIRS, folder / "cut", resume=True, threads=2, quiet=True)
    assert_same_run(uninterrupted(**method), folder / "cut")


@pytest.mark.parametrize("failing", range(1, 12))
def test_a_full_disk_at_any_write_loses_nothing(failing, uninterrupted, tmp_path, monkeypatch):
    calls = iter(range(1, 100))

    def fsync(_):
        if next(calls) == failing:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    try:
        train(PAIRS, tmp_path / "cut", **RUN)
    except OSError as error:
        assert "cut" in error.filename  # noqa: PT017
    monkeypatch.undo()
    train(PAIRS, tmp_path / "cut", resume=True, **RUN)
    assert_same_run(uninterrupted(), tmp_path / "cut")


@pytest.mark.skipif(os.name != "posix", reason="POSIX signals")
@pytest.mark.parametrize(("name", "status"), [("SIGINT", 130), ("SIGTERM", 143), ("SIGKILL", -9)])
def test_signals_and_a_second_writer(name, status, tmp_path, cli):
    arguments = [
        "train",
        write_tsv(tmp_path / "a.tsv"),
        "--out",
        tmp_path / "run",
        "--set=width=16",
    ]
    with subprocess.Popen([*COMMAND, *arguments, "--minutes=5"], stderr=subprocess.PIPE) as process:
        while process.poll() is None and not RunFolder(tmp_path / "run").metrics():
            time.sleep(0.02)
        refusal = cli(*arguments, "--resume")
        process.send_signal(getattr(signal, name))
        assert b"Traceback" not in process.communicate()[1]
    assert process.returncode == status
    assert "another process is training" in refusal[2]
    saved = RunFolder(tmp_path / "run").notes("checkpoint.safetensors", dict)
    assert (saved["step"] > 0) == (name != "SIGKILL")
    assert cli(*arguments, "--resume", "--minutes=0.002")[0] == 0


def test_divergence_names_the_step_and_tensor_and_keeps_good_weights(tmp_path, monkeypatch):
    before_step(
        monkeypatch, 6, lambda: monkeypatch.setattr(ops, "rotate", lambda x, *_: x * np.nan)
    )
    where = "step 6: the output of encoder.blocks.0.attention.branch.query.rotary is not finite"
    with pytest.raises(DivergenceError, match=where):
        train(PAIRS, tmp_path, **RUN)
    monkeypatch.undo()
    assert np.isfinite(load(tmp_path).evaluate(PAIRS[:5]).loss)
    assert train(PAIRS, tmp_path, resume=True, quiet=True).folder.metrics()[-1]["step"] == 12


def test_a_real_divergence_is_caught(arch, tmp_path):
    with pytest.raises(DivergenceError, match=r"at step \d+: the "):
        train(PAIRS, tmp_path, **RUN, arch=arch, lr=1e30, optimizer="sgd", clip=0)
    assert np.isfinite(load(tmp_path).model.weights.flat).all()
