import shutil
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from minitrans import use_kernels
from minitrans_kernels.cuda import cublas
from tests.support import strict_cublas


@pytest.fixture
def card(cupy, monkeypatch):
    """The stand-in with its kernels on: the real CUDA source, run by the host shim."""
    if sys.platform != "linux" or not shutil.which("g++"):
        pytest.skip("needs g++ on Linux")
    monkeypatch.setitem(sys.modules, "cupyx", SimpleNamespace(zeros_pinned=np.zeros))
    monkeypatch.setattr(cublas, "library", lambda: strict_cublas)
    monkeypatch.setattr(cupy.cuda, "state", cupy.cuda.State())
    with use_kernels(True):
        yield cupy
