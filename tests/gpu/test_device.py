"""`device="cuda"` is never the slower choice."""

import numpy as np
import pytest

import minitrans
from minitrans.backend import array_module
from minitrans.runs.defaults import device, sizes, speed
from minitrans.training.loop import Loop
from tests.support.toys import PAIRS, TINY


@pytest.fixture
def planned(card, tmp_path_factory, monkeypatch):
    """The settings of a run that takes no step, and the array module that would take them."""
    modules = []
    monkeypatch.setattr(
        Loop, "run", lambda loop: modules.append(array_module(loop.trainer.grads.flat)) or 0
    )
    monkeypatch.setattr(sizes, "measured_speed", lambda place, _: {"cpu": 50, "cuda": 9e3}[place])

    def plan(on, **settings):
        folder = tmp_path_factory.mktemp("run")
        trained = minitrans.train(PAIRS, folder, device=on, threads=1, quiet=True, **settings)
        return trained.settings, modules[-1]

    return plan


@pytest.mark.parametrize(
    ("on_card", "wanted"), [(4.0, 50), (0.5, 100), (0.0, 9e3)], ids=["slower", "faster", "replayed"]
)
def test_the_run_is_sized_for_the_faster_device(planned, on_card, wanted, monkeypatch, capsys):
    seconds = {"cpu": 1.0, "cuda": on_card}
    monkeypatch.setattr(device, "_step_seconds", lambda *given: seconds[given[3]])
    settings, xp = planned("cuda", arch="transducer", minutes=0.2)
    assert settings.train.speed == wanted
    assert (xp is np) == ("faster on the CPU" in capsys.readouterr().err) == (on_card > 1)
    on_cpu, _ = planned("cpu", arch="transducer", minutes=0.2, speed=wanted)
    assert settings.changed(trains_on=None) == on_cpu


def test_a_model_that_replays_stays_on_the_card(planned, card):
    small = {"width": 16, "heads": 1, "layers": 1, "batch_tokens": 8}
    assert planned("cuda", steps=1, **small)[1] is card


def test_a_transducer_trains_and_resumes_on_the_cpu(card, tmp_path, capsys, monkeypatch):
    """The stand-in is far slower than the CPU."""
    run = TINY | {"arch": "transducer", "steps": 4, "batch_tokens": 8, "threads": 1}
    on_cpu = minitrans.train(PAIRS, tmp_path / "cpu", **run)
    with monkeypatch.context() as patch:
        patch.setattr(Loop, "finished", lambda self: self.state.step == 2)
        minitrans.train(PAIRS, tmp_path / "cuda", device="cuda", **run)
    (line,) = capsys.readouterr().err.splitlines()
    assert "faster on the CPU" in line
    monkeypatch.delattr(device, "_step_seconds")
    resumed = minitrans.train(PAIRS, tmp_path / "cuda", device="cuda", resume=True, **run)
    np.testing.assert_array_equal(resumed.model.weights.flat.get(), on_cpu.model.weights.flat)


def test_a_card_is_timed_on_larger_models_until_it_is_busy(monkeypatch):
    seconds = {96: 0.003, 192: 0.03, 384: 0.3}
    monkeypatch.setattr(speed, "_timed_pass", lambda width, *_: (3e9, seconds[width]))
    assert (speed.measured_speed("cuda", 4), speed.measured_speed("cpu", 4)) == (100, 4000)


def test_timing_a_card_waits_for_it(cupy):
    before = cupy.cuda.state.waits
    assert min(speed._timed_pass(32, 1, "cuda")) > 0
    assert cupy.cuda.state.waits == before + 6
