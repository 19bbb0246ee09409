"""How the CPU kernels are compiled: once, cached on disk, and free of the GIL."""

import sys
from collections.abc import Callable
from functools import cache
from typing import Any, TypeAlias

import numba
import numpy as np
from numba import types

from .cache import KernelCache

if numba.config.DISABLE_JIT:
    raise ImportError("NUMBA_DISABLE_JIT is set")

Array: TypeAlias = Any
Compiler: TypeAlias = Callable[[Callable[..., Any]], Any]

# Argument types. Kernels write only to the `_OUT` ones, and allocate nothing.
ROW = types.Array(types.float32, 1, "C", readonly=True)
ROW_OUT = types.Array(types.float32, 1, "C")
ROWS = types.Array(types.float32, 2, "C", readonly=True)
ROWS_OUT = types.Array(types.float32, 2, "C")
VIEW = types.Array(types.float32, 2, "A", readonly=True)  # any strides, such as a transpose
VIEW_OUT = types.Array(types.float32, 2, "A")
INDEX = types.Array(types.int64, 1, "C", readonly=True)
INDEX_OUT = types.Array(types.int64, 2, "C")
FLOAT, INT, BOOL = types.float32, types.int64, types.boolean
NOTHING = np.empty((0, 0), np.float32)  # in place of an array that is not given

# The only liberty is the fused multiply-add. NaN keeps its meaning, so divergence stays visible.
_OPTIONS = {
    "fastmath": {"contract"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "_nrt": False,  # no reference counts on array views
}


def helper(*arguments: Any) -> Compiler:
    """Compile a function that only kernels call. Given types, it is compiled for those alone."""

    def decorate(function: Callable[..., Any]) -> Any:
        compiled = numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function)
        if arguments:
            _unfixed.append((compiled, arguments))
        return compiled

    return decorate


def kernel(*arguments: Any) -> Compiler:
    """Compile a function for Python to call, or load it from the cache."""

    def decorate(function: Callable[..., Any]) -> Any:
        compiled = numba.njit(nogil=True, **_OPTIONS)(function)
        compiled._cache = KernelCache(function)
        with numba.core.event.install_listener("numba:compile", _OnCacheMiss()):
            compiled.compile(arguments)
        compiled.disable_compile()
        return compiled

    return decorate


_unfixed: list[tuple[Any, tuple[Any, ...]]] = []


class _OnCacheMiss(numba.core.event.Listener):  # type: ignore[misc]
    """Typed helpers wait until a kernel really is compiled, so a warm start never builds them."""

    def on_start(self, event: Any) -> None:
        _announce()
        waiting = _unfixed.copy()
        _unfixed.clear()
        for compiled, arguments in waiting:
            compiled.compile(arguments)
            compiled.disable_compile()

    def on_end(self, event: Any) -> None:
        pass


@cache
def _announce() -> None:
    print("Compiling the CPU kernels. This happens once.", file=sys.stderr, flush=True)
