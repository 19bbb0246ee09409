"""The card, and the queue that kernels' work goes to."""

import importlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, cast

import numpy as np

type Array = Any
type Work = Callable[[], Any]


def cupy() -> Any:
    return importlib.import_module("cupy")


def one_call[Function: Callable[..., Any]](function: Function) -> Function:
    """For a pure function of host values. A replayed step repeats it whole, which is quicker
    than repeating each operator inside it."""

    @wraps(function)
    def call(*arguments: Any) -> Any:
        for argument in arguments:
            if hasattr(type(argument), "record_call"):
                return argument.record_call(function, *arguments)
        return function(*arguments)

    return cast(Function, call)


def empty(*shape: int) -> Array:
    return cupy().empty(shape, np.float32)


def has_tf32() -> bool:
    """Tensor cores multiply TF32 from compute capability 8.0 on."""
    return int(cupy().cuda.Device().compute_capability) >= 80


class Queue:
    """Launches work at once and in order. A `Graph` is the queue that records it instead."""

    def __init__(self, precision: str = "float32") -> None:
        self.tf32 = precision == "tf32" and has_tf32()
        self.words = 0  # of 32 bits, that have been uploaded, with each upload starting on 16 bytes

    def upload(self, values: Any, dtype: Any) -> Array:
        """A host number or array, on the device. A graph takes only items of 32 bits."""
        array = np.asarray(values, dtype, order="C")
        self.words += -(-array.size // 4) * 4
        return cupy().asarray(array)

    def aside(self, work: Work, *targets: Array) -> None:
        """Work that adds to the targets. If they are parameters' gradients, no op waits for it."""
        work()

    def together(self, works: Sequence[Work]) -> list[Any]:
        """The results of works that do not depend on one another."""
        return [work() for work in works]

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Within this block, this thread's kernels go here."""
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)


_current: ContextVar[Queue] = ContextVar("queue")


def queue() -> Queue:
    """The queue in use: by default, float32 at once."""
    return _current.get(None) or Queue()
