"""How the CPU kernels are compiled: once, cached on disk, and free of the GIL."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import binding
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .cache import KernelCache

if numba.config.DISABLE_JIT:
    raise ImportError("NUMBA_DISABLE_JIT is set")

type Array = Any
type Compiler = Callable[[Callable[..., Any]], Any]

# Argument types. Kernels write only to the `_OUT` ones, and allocate nothing.
ROW = types.Array(types.float32, 1, "C", readonly=True)
ROW_OUT = types.Array(types.float32, 1, "C")
ROWS = types.Array(types.float32, 2, "C", readonly=True)
ROWS_OUT = types.Array(types.float32, 2, "C")
VIEW = types.Array(types.float32, 2, "A", readonly=True)  # any strides, such as a transpose
VIEW_OUT = types.Array(types.float32, 2, "A")
INDEX = types.Array(types.int64, 1, "C", readonly=True)
INDEX_OUT = types.Array(types.int64, 2, "C")
BOARD = types.Array(types.int64, 2, "C")  # see sharing.py
FLOAT, INT, BOOL = types.float32, types.int64, types.boolean
NOTHING = np.empty((0, 0), np.float32)  # in place of an array that is not given

# The only liberty is the fused multiply-add. NaN keeps its meaning, so divergence stays visible.
_OPTIONS = {
    "fastmath": {"contract"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "_nrt": False,  # no reference counts on array views
}


def helper(*kinds: Any) -> Compiler:
    """Compile a function that only kernels call.

    Without types, each caller gets a copy, which suits a small function. Given types, it is
    compiled and cached once, and callers are linked to it by name.
    """

    def decorate(function: Callable[..., Any]) -> Any:
        if not kinds:
            return numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function)
        compiled = _compile(function, kinds, no_cpython_wrapper=True)
        (result,) = compiled.overloads.values()
        name = f"{function.__module__}.{function.__name__}".replace(".", "_")
        binding.add_symbol(name, result.library.get_pointer_to_function(result.fndesc.mangled_name))

        def call(context: Any, builder: Any, values: list[Any]) -> Any:
            convention, returns = context.call_conv, result.signature.return_type
            kind = convention.get_function_type(returns, kinds)
            callee = cgutils.get_or_insert_function(builder.module, kind, name)
            status, value = convention.call_function(builder, callee, returns, kinds, values)
            with cgutils.if_unlikely(builder, status.is_error):
                convention.return_status_propagate(builder, status)
            return value

        return emitted(result.signature.return_type, kinds, call)

    return decorate


def emitted(returns: Any, kinds: tuple[Any, ...], emit: Callable[..., Any]) -> Any:
    """A Numba function whose LLVM code comes from `emit(context, builder, arguments)`."""

    def typer(typing: Any, *given: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
            values = zip(cgutils.unpack_tuple(builder, packed[0]), given, kinds, strict=True)
            return emit(context, builder, [context.cast(builder, *value) for value in values])

        fits = len(given) == len(kinds) and None not in map(typing.can_convert, given, kinds)
        return (returns(types.StarArgTuple(given)), generate) if fits else None

    function = intrinsic(typer)
    function.emit = emit
    return function


def inlined(function: Callable[..., Any]) -> Any:
    """A helper that is written into each of its callers, and so may return a view."""
    return numba.njit(inline="always", **_OPTIONS)(function)


def kernel(*kinds: Any) -> Compiler:
    """Compile a function for Python to call, or load it from the cache."""
    return lambda function: _compile(function, kinds, nogil=True)


def _compile(function: Callable[..., Any], kinds: tuple[Any, ...], **options: bool) -> Any:
    compiled = numba.njit(**options, **_OPTIONS)(function)
    compiled._cache = KernelCache(function)
    compiled.compile(kinds)
    compiled.disable_compile()
    return compiled
