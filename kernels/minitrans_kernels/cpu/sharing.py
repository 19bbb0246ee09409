"""One kernel call on several threads, for when there are fewer sequences than cores.

A team has a board, with a row for each thread. The leader posts a part of the work in each row.
The helpers spin on their rows outside Python, so that costs a microsecond. A part that its helper
has not taken by the time the leader is done falls to the leader: nobody waits for a sleeper.
"""

import ctypes
import platform
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .jit import BOARD, INT, Array, Compiler, emitted, helper, kernel
from .simd import I32, I64, Matrix, call, primitive

VALUES = 1 << 14  # in a pass over an array, so many numbers repay another thread

_STATE, _FUNCTION, _ARGUMENTS, _PARTS = range(4)  # the columns of a board
_IDLE, _POSTED, _TAKEN, _FAILED, _CLOSED = range(5)
_ROW = 16  # numbers, so that no two threads spin on one cache line
_PATIENCE = 1 << 17  # spins, some milliseconds, after which an idle helper naps
_PART_TYPES = (types.int64,) * 3  # the address of the arguments, the part, and how many there are

if sys.platform == "win32":
    _yield = ctypes.windll.kernel32.SwitchToThread
else:
    _yield = ctypes.CDLL(None).sched_yield
binding.add_symbol("minitrans_yield", ctypes.cast(_yield, ctypes.c_void_p).value)


_ALONE = np.zeros((1, _ROW), np.int64)


class _Team(threading.local):
    """The team that this thread leads."""

    threads = 1
    start: Callable[..., object]
    begun: Array = _ALONE  # its board, or None until the helpers are first needed

    @property
    def board(self) -> Array:
        if self.begun is None:
            self.begun = np.zeros((self.threads, _ROW), np.int64)
            for row in range(1, self.threads):
                self.start(_help, self.begun, row)
        return self.begun


own = _Team()


@contextmanager
def team(threads: int, start: Callable[..., object]) -> Iterator[None]:
    """Lead `threads` threads, this one included. `start(function, *arguments)` starts a helper."""
    own.threads, own.start, own.begun = threads, start, None
    try:
        yield
    finally:
        if own.begun is not None:
            own.begun[:, _STATE] = _CLOSED
        own.threads, own.begun = 1, _ALONE


def _help(board: Array, row: int) -> None:
    while _serve(board, row):
        time.sleep(5e-4)


def _state_of(board: Matrix, row: Any) -> Any:
    return board.pointer(row, I64(_STATE), I64)


@primitive(types.int64)
def _read(builder: Any, board: Matrix, row: Any) -> Any:
    return builder.load_atomic(_state_of(board, row), "acquire", 8)


@primitive(types.none)
def _write(builder: Any, board: Matrix, row: Any, state: Any) -> None:
    builder.store_atomic(state, _state_of(board, row), "release", 8)


@primitive(types.boolean)
def _take(builder: Any, board: Matrix, row: Any) -> Any:
    swap = builder.cmpxchg(_state_of(board, row), I64(_POSTED), I64(_TAKEN), "acquire", "monotonic")
    return builder.extract_value(swap, 1)


@primitive(types.none)
def _pause(builder: Any, spins: Any) -> None:
    """Now and then it offers the core to others, in case there are more threads than cores."""
    if platform.machine().lower() in ("x86_64", "amd64"):
        call(builder, "x86.sse2.pause", ir.VoidType())
    elif platform.machine().lower() in ("aarch64", "arm64"):
        call(builder, "aarch64.isb", ir.VoidType(), I32(15))
    with builder.if_then(builder.icmp_signed("==", builder.and_(spins, I64(255)), I64(255))):
        kind = ir.FunctionType(I32, [])
        builder.call(cgutils.get_or_insert_function(builder.module, kind, "minitrans_yield"), [])


@intrinsic  # type: ignore[untyped-decorator]
def _succeeds(_: Any, address: Any, arguments: Any, part: Any, parts: Any) -> Any:
    """Call the function at that address."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        convention = context.call_conv
        kind = convention.get_function_type(types.none, _PART_TYPES)
        function = builder.inttoptr(values[0], kind.as_pointer())
        status, _ = convention.call_function(builder, function, types.none, _PART_TYPES, values[1:])
        return status.is_ok

    return types.boolean(types.int64, *_PART_TYPES), generate


@helper()
def _do(board: Array, row: int) -> None:
    if _read(board, row) == _POSTED and _take(board, row):
        fine = _succeeds(board[row, _FUNCTION], board[row, _ARGUMENTS], row, board[row, _PARTS])
        _write(board, row, _IDLE if fine else _FAILED)


@kernel(BOARD, INT)
def _serve(board: Array, row: int) -> bool:
    """Do this row's parts. False once the team has ended, and True after a long wait."""
    spins = 0
    while spins < _PATIENCE:
        state = _read(board, row)
        if state == _CLOSED:
            return False
        if state == _POSTED:
            _do(board, row)
            spins = 0
        _pause(spins)
        spins += 1
    return True


@helper(BOARD, INT, INT, INT)
def _lead(board: Array, parts: int, function: int, arguments: int) -> None:
    parts = max(1, min(parts, len(board)))
    for row in range(1, parts):
        board[row, _FUNCTION], board[row, _ARGUMENTS] = function, arguments
        board[row, _PARTS] = parts
        _write(board, row, _POSTED)
    fine = _succeeds(function, arguments, 0, parts)
    for row in range(1, parts):
        _do(board, row)
    for row in range(1, parts):
        spins = 0
        while _read(board, row) == _TAKEN:
            _pause(spins)
            spins += 1
        fine &= _read(board, row) == _IDLE
    if not fine:
        raise RuntimeError("a part of a kernel failed")


def shared(*kinds: Any) -> Compiler:
    """Turn `f(part, parts, *arguments)` into `f(board, most, *arguments)`, for kernels to call.

    That does every part: as many as the team has threads, but at most `most`, and at least one.
    """
    packed = types.Tuple(kinds)

    def decorate(function: Callable[..., Any]) -> Any:
        part_of = helper(INT, INT, *kinds)(function)

        def post(context: Any, builder: Any, values: list[Any]) -> Any:
            board, most, *rest = values
            saved = cgutils.alloca_once(builder, context.get_value_type(packed))
            builder.store(context.make_tuple(builder, packed, rest), saved)
            entry = _entry(context, builder.module, part_of, packed)
            addresses = [builder.ptrtoint(pointer, I64) for pointer in (entry, saved)]
            return _lead.emit(context, builder, [board, most, *addresses])

        return emitted(types.none, (BOARD, INT, *kinds), post)

    return decorate


def shared_kernel(*kinds: Any) -> Compiler:
    """As `shared`, for Python to call as `f(most, *arguments)`, with the caller's own team."""

    def decorate(function: Callable[..., Any]) -> Any:
        every_part = shared(*kinds)(function)

        def whole(board: Array, most: int, arguments: Any) -> None:
            every_part(board, most, *arguments)

        whole.__module__ = function.__module__
        whole.__name__ = whole.__qualname__ = f"{function.__name__}_whole"
        compiled = kernel(BOARD, INT, types.Tuple(kinds))(whole)
        return lambda most, *arguments: compiled(own.board if most > 1 else _ALONE, most, arguments)

    return decorate


def _entry(context: Any, module: Any, part_of: Any, packed: Any) -> Any:
    """Emit a function that takes _PART_TYPES, unpacks the arguments, and calls `part_of`."""
    convention = context.call_conv
    kind = convention.get_function_type(types.none, _PART_TYPES)
    entry = ir.Function(module, kind, module.get_unique_name("part"))
    entry.linkage = "internal"
    builder = ir.IRBuilder(entry.append_basic_block())
    address, part, parts = convention.get_arguments(entry)
    saved = builder.load(builder.inttoptr(address, context.get_value_type(packed).as_pointer()))
    part_of.emit(context, builder, [part, parts, *cgutils.unpack_tuple(builder, saved)])
    convention.return_native_none(builder)
    return entry


@helper()
def span(size: int, unit: int, part: int, parts: int) -> slice:
    """That part of range(size), cut at multiples of `unit`."""
    units = -(-size // unit)
    return slice(
        min(units * part // parts * unit, size), min(units * (part + 1) // parts * unit, size)
    )
