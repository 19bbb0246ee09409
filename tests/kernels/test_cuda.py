"""The CUDA kernels without a GPU: NVRTC compiles them, and their real source runs on the CPU."""

import inspect
import re
import shutil
import sys

import numpy as np
import pytest
from hypothesis import given, settings

import minitrans
from minitrans.ops.contract import OPS
from minitrans.study.cases import run_check
from minitrans_kernels.cuda import KERNELS, source
from tests.support.toys import PAIRS, TINY, WORDS, choosers

on_the_shim = pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("g++"), reason="needs g++ on Linux"
)


def test_every_kernel_compiles_for_sm_90():
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc")
    _, program = nvrtc.nvrtcCreateProgram(source.source().encode(), b"kernels.cu", 0, [], [])
    options = [option.encode() for option in ("-arch=sm_90", "-ftz=true", *source.OPTIONS)]
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
    log = b" " * nvrtc.nvrtcGetProgramLogSize(program)[1]
    nvrtc.nvrtcGetProgramLog(program, log)
    assert (status, log.strip(b" \0")) == (nvrtc.nvrtcResult.NVRTC_SUCCESS, b"")
    binary = b" " * nvrtc.nvrtcGetCUBINSize(program)[1]
    nvrtc.nvrtcGetCUBIN(program, binary)
    names = re.findall(r"^KERNEL (\w+)", source.source(), re.M)
    assert names
    assert all(f".text.{name}\0".encode() in binary for name in names)


@on_the_shim
@pytest.mark.parametrize("name", KERNELS)
@settings(max_examples=15)
@given(choosers)
def test_kernel_equals_its_op(cupy, name, chooser):
    assert list(inspect.signature(KERNELS[name]).parameters) == list(
        inspect.signature(OPS[name]).parameters
    )
    check = run_check(f"{name} kernel", chooser, "cuda")
    assert check.passed, str(check)


@on_the_shim
def test_training_and_decoding_through_the_kernels_match_the_cpu(cupy, arch, tmp_path):
    settings = TINY | {
        "arch": arch,
        "dropout": 0.1,
        "branch_gain": 1,
        "batch_tokens": 32,
        "threads": 1,
    }
    with minitrans.use_kernels(True):
        found = [
            minitrans.train(PAIRS[:20], tmp_path / d, device=d, **settings) for d in ("cpu", "cuda")
        ]
        np.testing.assert_allclose(*(trained.score(PAIRS[:5]) for trained in found), rtol=1e-3)
        assert found[0].translate(WORDS[:3]) == found[1].translate(WORDS[:3])


@on_the_shim
def test_the_gpu_check_carries_on_past_a_failure_and_ends_with_its_table(cupy, capsys, monkeypatch):
    from benchmarks import gpu_check

    stages = {
        "broken": lambda: 1 / 0,
        "kernels": gpu_check.kernels,
        "bytenet": lambda: gpu_check.against_cpu("bytenet", 2),
    }
    monkeypatch.setattr(gpu_check, "STAGES", stages)
    with minitrans.use_kernels(True):
        assert gpu_check.main(isolated=False) == 1
    table = capsys.readouterr().out.splitlines()[-3:]
    assert [line.split()[:2] for line in table] == [
        ["broken", "FAILED"],
        ["kernels", "ok"],
        ["bytenet", "ok"],
    ]
