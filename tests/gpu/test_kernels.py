"""The CUDA kernels without a GPU: NVRTC compiles them, and their real source runs on the CPU."""

import inspect
import random
import re
from pathlib import Path

import numpy as np
import pytest

from minitrans import Packing, ops
from minitrans.backend import to_host, use_precision
from minitrans.ops.contract import OPS
from minitrans.study.cases import kernels as cases
from minitrans.study.cases import run_check
from minitrans_kernels.cuda import KERNELS, cublas, launch, sums
from tests.support import strict_cublas

FILES = sorted(path.stem for path in Path(launch.__file__).parent.glob("*.cu"))


@pytest.mark.parametrize("arch", [75, 80, 90])
def test_every_kernel_compiles(arch):
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc")
    macros = launch.options(WIDTH=32, HELD=4, WARPS=4, EXACT=arch == 80)
    options = [option.encode() for option in (f"-arch=sm_{arch}", "-ftz=true", *macros)]
    for source in map(launch.source, FILES):
        if arch < 80 and "mma.sync" in source:  # the shim fails if such a card launches these
            continue
        _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernels.cu", 0, [], [])
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
        nvrtc.nvrtcGetProgramLog(program, log)
        assert (status, log.strip(b" \0")) == (nvrtc.nvrtcResult.NVRTC_SUCCESS, b"")
        binary = bytearray(nvrtc.nvrtcGetCUBINSize(program)[1])
        nvrtc.nvrtcGetCUBIN(program, binary)
        assert len(set(re.findall(rb"\.text\.[a-z]\w+", bytes(binary)))) == source.count("\nKERNEL")


@pytest.mark.parametrize("name", KERNELS)
def test_kernel_equals_its_op(card, name, monkeypatch):
    """Attention goes without tensor cores here, as they are compiled anew for each width."""
    monkeypatch.setattr(cases, "_AWKWARD", [1, 3, 7, 17, 32, 33, 61])
    if name.startswith("attention"):
        monkeypatch.setattr(card.cuda.Device, "compute_capability", "75")
    own, wanted = (list(inspect.signature(table[name]).parameters) for table in (KERNELS, OPS))
    assert own == wanted or (own, wanted) in [(["dy", "saved"], ["dy", read]) for read in "xy"]
    for seed in range(6):
        check = run_check(f"{name} kernel", random.Random(seed), "cuda")
        assert check.passed, str(check)


def error(found, wanted):
    return np.linalg.norm(found.get() - wanted) / np.linalg.norm(wanted)


@pytest.mark.parametrize(("width", "precision"), [(16, "float32"), (16, "tf32"), (6, "float32")])
@pytest.mark.parametrize("kind", ["causal", "self", "cross", "cached"])
def test_attention_on_tensor_cores(card, width, precision, kind):
    rng = np.random.default_rng(0)
    queries = Packing([5, 0, 1, 43, 17])
    keys = {"cross": Packing([0, 3, 20, 9, 40]), "cached": Packing([7, 2, 1, 43, 30])}.get(
        kind, queries
    )
    dy, *qkv = (rng.standard_normal((p.tokens, 2 * width)) for p in (queries, queries, keys, keys))
    layout = queries, keys, 2, kind in ("causal", "cached")

    def both_passes(dy, *qkv):
        logsumexp = dy[:, :2].copy()  # (queries, heads), on the same device
        y = ops.attention(*qkv, *layout, logsumexp)
        return y, logsumexp, *ops.attention_backward(dy, *qkv, *layout, y, logsumexp)

    moved = [card.asarray(x, np.float32) for x in (dy, *qkv)]
    with use_precision(precision, moved[0]):
        worst = max(map(error, both_passes(*moved), both_passes(dy, *qkv)))
    assert worst < 2e-6 if precision == "float32" else 1e-5 < worst < 2e-3


@pytest.mark.parametrize("shape", [(64, 160, 96), (37, 50, 9)], ids=["tiled", "cublas"])
@pytest.mark.parametrize(
    ("capability", "precision"), [("90", "tf32"), ("90", "float32"), ("75", "tf32")]
)
def test_products_are_tf32_only_if_asked_and_able(card, shape, capability, precision, monkeypatch):
    monkeypatch.setattr(card.cuda.Device, "compute_capability", capability)
    rng = np.random.default_rng(0)
    x, w, b = (rng.standard_normal(size) for size in (shape[:2], shape[1:], shape[2]))
    dx, dw, db, turned = (card.asarray(a, np.float32) for a in (x, w, b, w.T))
    with use_precision(precision, dx):
        relu = error(ops.linear_activation(dx, dw, db, "relu")[0], np.maximum(x @ w + b, 0))
        worst = max(relu, error(ops.dot_rows(dx, turned), x @ w))
    assert 1e-5 < worst < 1e-3 if (capability, precision) == ("90", "tf32") else worst < 2e-6
    assert error(ops.linear(dx, dw, db), x @ w + b) < 2e-6  # outside training


@pytest.mark.parametrize("call", ["cublasLtMatmulAlgoGetHeuristic", "cublasLtMatmul"])
def test_cupy_takes_the_products_that_cublaslt_refuses(card, call, monkeypatch):
    monkeypatch.setattr(strict_cublas, call, lambda *_: strict_cublas.NOT_SUPPORTED)
    monkeypatch.setattr(cublas, "_plan", cublas._plan.__wrapped__)
    monkeypatch.setattr(cases, "_AWKWARD", [1, 3, 7])
    for name in ("linear_activation", "linear_backward", "dot_rows", "muon"):
        check = run_check(f"{name} kernel", random.Random(0), "cuda")
        assert check.passed, str(check)


@pytest.mark.parametrize("name", [name for name in KERNELS if "linear" in name])
def test_small_products_of_whole_tiles(card, name, monkeypatch):
    monkeypatch.setattr(cases, "_size", lambda d, *_: d.choice([32, 32, 32, 96]))
    for seed in range(4):
        check = run_check(f"{name} kernel", random.Random(seed), "cuda")
        assert check.passed, str(check)


def test_maps_that_share_a_weight_add_up_its_gradient(card):
    rng = np.random.default_rng(0)
    x, w, *dys = rng.standard_normal((4, 32, 32), np.float32)

    def gradient(xp):
        dw, weights = xp.zeros((32, 32), np.float32), (xp.asarray(w),) * 2
        ops.linears_backward(
            (*map(xp.asarray, dys),), xp.asarray(x), weights, (dw, dw), (None,) * 2
        )
        return to_host(dw)

    np.testing.assert_allclose(gradient(card), gradient(np), atol=2e-5)


def test_rows_are_collected_from_ids_that_come_once_or_many_times(card):
    rng = np.random.default_rng(0)
    index = rng.permutation(np.r_[np.full(70, 3), np.full(9, -1), np.arange(5, 30)])
    dy = rng.standard_normal((len(index), 130))
    found = ops.scatter_rows(card.asarray(dy, np.float32), index, 32)
    assert error(found, ops.scatter_rows(dy, index, 32)) < 1e-6


def test_many_rows_are_summed_in_two_stages(card, monkeypatch):
    monkeypatch.setattr(sums, "_ROWS", 8)
    rng = np.random.default_rng(0)
    dy, x, gain = (rng.standard_normal(shape, np.float32) for shape in [(300, 11), (300, 11), 11])

    def gradients(xp):
        dgain, dbias = xp.asarray(gain.copy()), xp.asarray(gain.copy())
        ops.layer_norm_backward(*map(xp.asarray, (dy, x, gain)), dgain, dbias, 1e-5)
        return to_host(dgain), to_host(dbias)

    np.testing.assert_allclose(gradients(card), gradients(np), atol=2e-5)
