"""Run folders: never overwritten, named when damaged, and opened by later versions."""

import copy
import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from minitrans import InputError, load, train
from minitrans.text.tokenizers import Tokenizer
from tests.support.toys import PAIRS, TEXT, TINY


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.name != ".lock"}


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


def zero_a_part(path):
    content = path.read_bytes()
    path.write_bytes(content[:-500] + bytes(100) + content[-400:])


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("model.safetensors", cut_in_half, "cut off"),
        ("model.safetensors", Path.unlink, "missing"),
        ("model.safetensors", lambda p: p.write_bytes(b"\x80\x04K\x01."), "foreign"),
        ("model.safetensors", lambda p: save_file({"w": np.ones(2)}, p), "another model"),
        ("checkpoint.safetensors", cut_in_half, "cut off"),
        ("checkpoint.safetensors", lambda p: save_file({"w": np.ones(2)}, p), "foreign"),
        ("model.safetensors", zero_a_part, "checksum"),
        ("checkpoint.safetensors", zero_a_part, "checksum"),
        ("model.safetensors", lambda p: save_file(load_file(p), p), "foreign"),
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


@pytest.mark.parametrize("name", ["model.safetensors", "frozen.safetensors"])
def test_another_run_s_weights_are_refused(name, tmp_path):
    for seed in (0, 1):
        train(PAIRS[:20], tmp_path / str(seed), seed=seed, freeze="encoder", **TINY)
    shutil.copy(tmp_path / "1" / name, tmp_path / "0" / name)
    with pytest.raises(InputError, match=f"{name} is foreign"):
        load(tmp_path / "0")


def test_a_file_is_replaced_once_its_reader_lets_go(tmp_path, monkeypatch):
    """Windows refuses to replace a file that is open."""
    replace, refusals = Path.replace, [PermissionError(), PermissionError()]

    def refuse_twice(new, old):
        if old.name == "model.safetensors" and refusals:
            raise refusals.pop()
        return replace(new, old)

    monkeypatch.setattr(Path, "replace", refuse_twice)
    assert train(PAIRS[:20], tmp_path, **TINY).folder.metrics()[-1]["step"] == TINY["steps"]
    assert not refusals


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_of_a_run_works_on_its_own(runs, clone):
    original = runs("transformer")
    assert original.translate("abc") == "CBA"
    twin = clone(original)
    assert twin.translate("abc") == "CBA"
    twin.model.weights.flat[:] = 0
    assert (twin.translate("abc") == "CBA", original.translate("abc")) == (False, "CBA")


def test_data_that_does_not_fit_in_memory_is_named(tmp_path, monkeypatch):
    def exhausted(*_):
        raise MemoryError

    monkeypatch.setattr(Tokenizer, "encode_long", exhausted)
    with pytest.raises(InputError, match="the data does not fit in memory"):
        train(TEXT, tmp_path, task="lm", **TINY)


@pytest.mark.parametrize(
    "folder",
    sorted((Path(__file__).parents[1] / "saved_runs").glob("*/*/")),
    ids=lambda p: f"{p.parent.name}-{p.name}",
)
def test_runs_saved_by_released_versions_open_whole(folder, tmp_path):
    wanted, trained = json.loads(folder.with_suffix(".json").read_text()), load(folder)
    if not trained.translates:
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
    assert json.loads((tmp_path / "run" / "run.json").read_text())["format"] == 2
