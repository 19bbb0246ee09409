"""Whole runs: stopping, resuming, choosing weights, and never losing them."""

import errno
import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import load_file, save_file

from minitrans import DivergenceError, InputError, load, ops, train
from minitrans.folder import RunFolder
from minitrans.settings import RECIPES, Settings, read_recipe
from minitrans.training import loop
from minitrans.training.trainer import Trainer
from tests.support.toys import COMMAND, PAIRS, TEXT, TINY, WORDS, write_tsv

RUN = TINY | {"steps": 12, "validations": 3, "dropout": 0.1, "batch_tokens": 512, "threads": 2}


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.name != ".lock"}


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
    {"arch": "rnn", "attention": "monotonic", "coverage": True, "coverage_loss": 1},
]


@pytest.mark.parametrize("method", METHODS, ids=str)
@settings(max_examples=3)
@given(st.integers(1, 12), st.booleans())
def test_an_interrupted_run_resumes_bit_for_bit(tmp_path_factory, method, step, saves):
    folder = tmp_path_factory.mktemp("resume")
    train(PAIRS, folder / "whole", **RUN | method)
    with pytest.MonkeyPatch.context() as patch:
        before_step(patch, step, lambda: signal.raise_signal(signal.SIGINT) if saves else 1 / 0)
        with pytest.raises(KeyboardInterrupt if saves else ZeroDivisionError):
            train(PAIRS, folder / "cut", **RUN | method)
    assert len(load(folder / "cut").translate(WORDS[:2])) == 2
    train(PAIRS, folder / "cut", resume=True, threads=2, quiet=True)
    assert_same_run(folder / "whole", folder / "cut")


@pytest.mark.parametrize("failing", range(1, 12))
def test_a_full_disk_at_any_write_loses_nothing(failing, tmp_path, monkeypatch):
    train(PAIRS, tmp_path / "whole", **RUN)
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
    assert_same_run(tmp_path / "whole", tmp_path / "cut")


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


def test_the_best_weights_are_kept_and_patience_stops_the_run(tmp_path):
    contrary = [(word, word.upper()) for word in WORDS[:50]]
    trained = train(
        PAIRS, tmp_path, valid=contrary, **TINY | {"steps": 2000, "validations": 200}, patience=5
    )
    records = [r for r in trained.folder.metrics() if "valid_loss" in r]
    losses = [r["valid_loss"] for r in records]
    assert records[-1]["step"] < 2000
    assert np.argmin(losses) == len(losses) - 6
    assert trained.evaluate(contrary).loss == pytest.approx(min(losses), 1e-5)


def test_validation_sources_that_training_has_are_counted(tmp_path, capsys):
    train(PAIRS[:100], tmp_path, valid=PAIRS[93:120], **TINY | {"quiet": False})
    assert "7 validation pairs have a source" in capsys.readouterr().err


def test_choice_by_a_metric_and_averaging(tmp_path):
    settings = TINY | {"steps": 60, "validations": 6, "average": 3, "select_by": "chrf"}
    trained = train(PAIRS, tmp_path, valid=PAIRS[:40], **settings)
    scores = [
        value for r in trained.folder.metrics() for name, value in r.items() if "chrf" in name
    ]
    assert len(scores) == 7
    assert trained.evaluate(PAIRS[:40], beam=1).chrf == pytest.approx(max(scores))
    saved = load_file(tmp_path / "checkpoint.safetensors")
    trained.model.weights.flat[:] = np.mean([saved[f"snapshot.{i}"] for i in range(3)], axis=0)
    assert trained.evaluate(PAIRS[:40]).loss == pytest.approx(
        trained.folder.metrics()[-1]["averaged_loss"], 1e-4
    )


def test_minutes_set_the_schedule_and_sleep_does_not_count(tmp_path, monkeypatch):
    now = [0.0]
    monkeypatch.setattr(
        loop,
        "time",
        type("Clock", (), {"perf_counter": lambda: now[0], "process_time": lambda: now[0] % 3600}),
    )
    step = Trainer.step

    def timed(self, *arguments):
        now[0] += 1 + 3600 * (self.optimizer.steps == 20)
        return step(self, *arguments)

    monkeypatch.setattr(Trainer, "step", timed)
    records = train(PAIRS, tmp_path, **TINY | {"steps": None}, minutes=1, lr=0.01).folder.metrics()
    rates = [r["lr"] for r in records if "lr" in r]
    assert len(rates) == 60
    assert max(rates) == pytest.approx(0.01, 0.02)
    assert rates[-1] < 1e-4


def test_held_out_sources_never_train(tmp_path, monkeypatch):
    seen, step = set(), Trainer.step
    monkeypatch.setattr(
        Trainer,
        "step",
        lambda s, b, *a: (seen.update(map(tuple, b.source.tolist())), step(s, b, *a))[1],
    )
    train(PAIRS + [(s, t + "A") for s, t in PAIRS], tmp_path, **TINY | {"batch_tokens": 10**5})
    assert len(seen) == len(WORDS) - len(WORDS) // 20


def test_defaults_grow_with_the_time_given_and_not_past_the_data(tmp_path, monkeypatch):
    monkeypatch.setattr(loop.Loop, "run", lambda self: None)
    (tmp_path / "big.txt").write_text(TEXT * 300)
    (tmp_path / "small.txt").write_text(TEXT)

    def size(name, minutes):
        out = tmp_path / f"{name}{minutes}"
        return train(
            tmp_path / f"{name}.txt", out, task="lm", minutes=minutes, threads=2, quiet=True
        ).model.parameter_count()

    assert size("big", 10) > 4 * size("big", 0.1) >= 4 * size("small", 10)


def test_a_short_run_validates_less_often_unless_something_counts_on_it(tmp_path, monkeypatch):
    monkeypatch.setattr(loop.Loop, "run", lambda self: None)
    (text := tmp_path / "text.txt").write_text(TEXT * 300)

    def validations(**given):
        trained = train(text, tmp_path / str(given), task="lm", threads=2, quiet=True, **given)
        return trained.settings.train.validations, trained.settings.train.valid_tokens

    assert validations(minutes=0.005) == (3, 8192)
    short = {"minutes": 0.005}
    for chosen in [
        {"minutes": 10},
        {"steps": 5},
        short | {"patience": 4},
        short | {"validations": 10},
    ]:
        assert validations(**chosen) == (10, 32_768)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (PAIRS, {}, "holds a run"),
        (PAIRS[1:], {"resume": True}, "other data"),
        (PAIRS, {"resume": True, "valid": PAIRS[:3]}, "other data"),
        (PAIRS, {"resume": True, "width": 64}, "has width=32, which cannot change to 64"),
    ],
)
def test_a_run_is_never_overwritten(runs, arch, data, options, message):
    folder = runs(arch).folder.path
    before = contents(folder)
    with pytest.raises(InputError, match=message):
        train(data, folder, **options)
    assert contents(folder) == before


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "model.safetensors").write_text("mine")
    for resume in (False, True):
        with pytest.raises(InputError, match="holds other files"):
            train(PAIRS, tmp_path, resume=resume, **TINY)
    assert contents(tmp_path) == {"model.safetensors": b"mine"}


def test_resuming_without_the_checkpoint_does_not_train_over_the_best_weights(runs, tmp_path):
    folder = shutil.copytree(runs("transformer").folder.path, tmp_path / "run")
    (folder / "checkpoint.safetensors").unlink()
    before = contents(folder)
    with pytest.raises(InputError, match="--init"):
        train(PAIRS, folder, resume=True)
    assert contents(folder) == before


def test_a_finished_run_can_be_made_longer_or_be_the_start_of_another(tmp_path):
    first = train(PAIRS, tmp_path / "a", **TINY)
    assert (
        train(PAIRS, tmp_path / "a", resume=True, steps=9, quiet=True).folder.metrics()[-1]["step"]
        == 9
    )
    second = train(PAIRS[:50], tmp_path / "b", init=tmp_path / "a", steps=1, lr=0, quiet=True)
    assert second.settings.model.width == first.settings.model.width
    assert second.score(PAIRS[:3]) == load(tmp_path / "a").score(PAIRS[:3])


def cut_in_half(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("model.safetensors", cut_in_half, "cut off"),
        ("model.safetensors", Path.unlink, "missing"),
        ("model.safetensors", lambda p: p.write_bytes(b"\x80\x04K\x01."), "foreign"),
        ("model.safetensors", lambda p: save_file({"w": np.ones(2)}, p), "another model"),
        ("checkpoint.safetensors", cut_in_half, "cut off"),
        ("checkpoint.safetensors", lambda p: save_file({"w": np.ones(2)}, p), "foreign"),
        ("target.tokenizer", cut_in_half, "damaged"),
        ("run.json", cut_in_half, "damaged"),
        ("run.json", lambda p: p.write_text('{"format": 99}'), "format 99"),
    ],
)
def test_a_damaged_run_is_named_in_one_line(runs, tmp_path, name, damage, message):
    folder = shutil.copytree(runs("transformer").folder.path, tmp_path / "run")
    damage(folder / name)
    with pytest.raises(InputError, match=f"{name}.*{message}") as error:
        train(PAIRS, folder, resume=True, quiet=True)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    "folder",
    sorted((Path(__file__).parents[1] / "saved_runs").glob("*/*/")),
    ids=lambda p: f"{p.parent.name}-{p.name}",
)
def test_runs_saved_by_released_versions_open_whole(folder, tmp_path):
    wanted, trained = json.loads(folder.with_suffix(".json").read_text()), load(folder)
    if trained.codec.source is None:
        (data := tmp_path / "text.txt").write_text(wanted["data"])
        assert trained.generate("the", 20, temperature=0) == wanted["outputs"]
    else:
        data = wanted["data"]
        assert trained.translate([source for source, _ in data]) == wanted["outputs"]
    assert trained.evaluate(data).loss == pytest.approx(wanted["loss"], 1e-3)
    steps = trained.settings.train.steps + 2
    resumed = train(
        data, shutil.copytree(folder, tmp_path / "run"), resume=True, steps=steps, quiet=True
    )
    assert resumed.folder.metrics()[-1]["step"] == steps


@pytest.mark.parametrize("name", sorted(path.stem for path in RECIPES.glob("*.toml")))
def test_every_recipe_trains(name, tmp_path):
    recipe = read_recipe(name)
    (text := tmp_path / "text.txt").write_text(TEXT)
    data = text if Settings.from_flat(recipe).text.task == "lm" else PAIRS[:20]
    trained = train(data, tmp_path / "run", recipe=name, steps=1, batch_tokens=64, quiet=True)
    assert recipe.items() - trained.settings.flat().items() <= {
        (k, recipe.get(k)) for k in ("minutes", "steps", "batch_tokens")
    }
