"""The whole engine on an array module that is not NumPy."""

import random
import sys

import numpy as np
import pytest

import minitrans
from minitrans.bench import TRAINING
from minitrans.methods import GuidedAttention
from minitrans.models import ModelConfig, Vocabulary, build_model
from minitrans.models.nat import ParallelLoss
from minitrans.models.objective import TeacherForcing
from minitrans.study.cases import GRADIENT_CHECKS, run_check
from minitrans.training.config import TrainConfig
from minitrans.training.trainer import Trainer
from minitrans.workers import Workers
from tests.support.toys import PAIRS, TINY, WORDS


def test_the_stand_in_refuses_what_cupy_refuses(cupy):
    device, host = cupy.zeros(3), np.zeros(3)
    for mistake in (
        np.asarray,
        np.exp,
        lambda x: x + host,
        lambda x: host * x,
        lambda x: cupy.exp(host),
    ):
        with pytest.raises(TypeError):
            mistake(device)


@pytest.mark.parametrize("name", GRADIENT_CHECKS)
def test_gradients(name, cupy):
    check = run_check(name, random.Random(1), "cuda")
    assert check.passed, str(check)


METHODS = [
    {"optimizer": "adamw", "norm": "power", "wiring": "full", "average": 2},
    {"optimizer": "sgd", "scheduled_sampling": 0.5, "guided_attention": 1, "select_by": "chrf"},
    {"copy": True, "target_tokens": "chars", "objective": "risk", "reward_from": 0.5},
    {"arch": "bytenet", "objective": "self_critical", "reward_from": 0.5},
    {"arch": "nat", "glancing": True},
    {"arch": "nat", "nat_method": "mask_predict"},
    {"arch": "rnn", "attention": "monotonic", "coverage": True, "coverage_loss": 1},
]


@pytest.mark.parametrize("settings", METHODS, ids=str)
def test_training_gives_the_cpu_s_result_and_runs_move_between_devices(settings, cupy, tmp_path):
    settings = TINY | {"dropout": 0.1, "branch_gain": 1, "threads": 1} | settings
    on_host = minitrans.train(PAIRS, tmp_path / "cpu", **settings)
    on_device = minitrans.train(PAIRS, tmp_path / "cuda", device="cuda", **settings)
    assert isinstance(on_device.model.weights.flat, cupy.ndarray)
    assert minitrans.load(tmp_path / "cuda").score(PAIRS[:9]) == pytest.approx(
        on_host.score(PAIRS[:9]), 1e-3
    )
    assert minitrans.load(tmp_path / "cpu", "cuda").translate(WORDS[:9]) == on_host.translate(
        WORDS[:9]
    )


@pytest.fixture(scope="module")
def reverser(runs):
    """Trained before the `cupy` fixture turns the kernels off."""
    return runs("transformer")


@pytest.mark.parametrize(
    "options",
    [
        {"beam": 1},
        {"beam": 3, "no_repeat": 2, "prefix": "A"},
        {"temperature": 1},
        {"temperature": 1, "top_p": 0.9},
    ],
    ids=str,
)
def test_search(options, reverser, cupy):
    moved = minitrans.load(reverser.folder.path, "cuda")
    assert moved.translate(WORDS[:5], **options) == reverser.translate(WORDS[:5], **options)


def test_inspect(arch, cupy, tmp_path):
    minitrans.train(PAIRS, tmp_path, arch=arch, threads=1, **TINY)
    assert "saliency" in minitrans.inspect(minitrans.load(tmp_path, "cuda"), "abc").views


@pytest.mark.parametrize("optimizer", ["adamw", "sgd", "muon"])
def test_a_training_step_never_waits_for_the_device(arch, optimizer, cupy):
    config = ModelConfig(arch=arch, width=8, layers=1, dropout=0.1)
    model = build_model(config, Vocabulary(72, 72)).initialize(device="cuda")
    objective = {
        "nat": ParallelLoss(),
        "transformer": GuidedAttention(TeacherForcing(), 1.0, 0.2),
    }.get(arch)
    trainer = Trainer(model, TrainConfig(optimizer=optimizer), Workers(1), objective)
    before = cupy.cuda.state.waits
    trainer.step(TRAINING["g2p"].batch().shard(0, 4), 1e-3)
    assert cupy.cuda.state.waits == before


def test_without_cupy_or_a_gpu_one_line_says_what_to_install(cli, cupy, monkeypatch):
    monkeypatch.setattr(cupy, "is_available", lambda: False)
    assert cli("bench", "--device", "cuda")[::2] == (
        1,
        "error: CuPy finds no GPU: install NVIDIA's driver, or use the cpu device\n",
    )
    monkeypatch.setitem(sys.modules, "cupy", None)
    status, _, error = cli("gradcheck", "--device", "cuda")
    assert (status, error.count("\n")) == (1, 1)
    assert "cuda12 or cuda13 extra" in error
    assert error.index("torch.version.cuda") < error.index("nvidia-smi")


def test_a_cupy_that_cannot_load_is_not_to_be_installed_again(cli, tmp_path, monkeypatch):
    (tmp_path / "cupy.py").write_text("raise ImportError('libcudart.so.12:\\n no such file')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "cupy", raising=False)
    assert cli("bench", "--device", "cuda")[::2] == (
        1,
        "error: CuPy is installed, but cannot load: libcudart.so.12: no such file\n",
    )
