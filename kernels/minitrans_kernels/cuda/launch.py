"""Compiling and launching kernels."""

import re
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from .device import Array, cupy, one_call, queue

_SCALARS = {bool: np.int32, int: np.int32, float: np.float32}  # CuPy would pass 64 bits


def source(file: str) -> str:
    """The CUDA C of one file, with its headers in place. Reading it needs no CuPy."""

    def read(name: str) -> str:
        text = Path(__file__).with_name(name).read_text("utf-8")
        return re.sub(r'#include "(.+)"', lambda found: read(found[1]), text)

    return read("common.cuh") + read(f"{file}.cu")


def options(**macros: int) -> tuple[str, ...]:
    return "--std=c++17", *(f"-D{name}={value:d}" for name, value in macros.items())


@cache
def _module(file: str, **macros: int) -> Any:
    return cupy().RawModule(code=source(file), options=options(**macros))


@cache
def _kernel(path: str, **macros: int) -> Any:
    file, name = path.split(".")
    return _module(file, **macros).get_function(name)


def launch(
    path: str, grid: int | tuple[int, ...], threads: int, *arguments: Any, **macros: int
) -> None:
    """Launch "file.kernel". CuPy checks neither types nor strides; the tests' host shim does."""
    grid = grid if isinstance(grid, tuple) else (grid,)
    if all(grid):
        typed = tuple(_SCALARS[type(a)](a) if type(a) in _SCALARS else a for a in arguments)
        _kernel(path, **macros)(grid, (threads,), typed)


def launch_elements(path: str, *arguments: Any) -> None:
    """For a kernel that loops with EACH_ELEMENT. The last argument counts the elements."""
    launch(path, blocks(arguments[-1], 1024), 256, *arguments)


@one_call
def _first_hash(first_row: int, width: int, key: int) -> int:
    return (first_row * width * 0x9E3779B1 + key) % 2**32


def dropout_arguments(rate: float, key: int, first_row: int, width: int) -> tuple[Array, ...]:
    """What a kernel needs for `dropout_factor`."""
    start = queue().upload(_first_hash(first_row, width, key), np.uint32) if rate else None
    return start, np.uint32(int(rate * 2**32)), float(1 / (1 - rate))


def blocks(count: int, each: int) -> int:
    return -(-count // each)
