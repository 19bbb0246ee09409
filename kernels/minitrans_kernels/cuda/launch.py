"""Launching a kernel. CuPy checks neither types nor strides, so all arguments pass through here."""

import importlib
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from .source import OPTIONS, source

Array: TypeAlias = Any

_BLOCK, _MOST_BLOCKS = 128, 65_536  # kernels loop over whatever the grid does not cover


def cupy() -> Any:
    return importlib.import_module("cupy")


@cache
def _kernel(name: str) -> Any:
    return _module().get_function(name)


@cache
def _module() -> Any:
    return cupy().RawModule(code=source(), options=OPTIONS)


def _argument(value: Any) -> Any:
    if isinstance(value, np.ndarray):  # ids and indices, which live on the host
        return cupy().asarray(np.ascontiguousarray(value, np.int64))
    if isinstance(value, int | np.integer):
        return np.int64(value)
    return np.float32(value) if isinstance(value, float | np.floating) else value


def launch(name: str, *arguments: Any, warps: bool = False) -> None:
    """The last argument counts the jobs: one for each thread or, with `warps`, for each warp."""
    if threads := arguments[-1] * (32 if warps else 1):
        blocks = min(-(-threads // _BLOCK), _MOST_BLOCKS)
        _kernel(name)((blocks,), (_BLOCK,), tuple(map(_argument, arguments)))


def empty(*shape: int) -> Array:
    return cupy().empty(shape, np.float32)
