"""The switch between NumPy and CuPy, and between the ops and their fused kernels.

Real numbers live on the device. Integers (ids, lengths, indices) live on the host, where they
can be checked without waiting for the device, and an op uploads the ones that it needs.
"""

import ctypes
import importlib
import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import numpy as np

from .errors import InputError, notice

type Array = Any  # a NumPy or CuPy array of real numbers
type Ids = Any  # a NumPy array of integers

_KERNEL_PACKAGES = {"numpy": "minitrans_kernels.cpu", "cupy": "minitrans_kernels.cuda"}
kernels_on = ContextVar("kernels_on", default=os.environ.get("MINITRANS_KERNELS") != "0")


def load_device(device: str) -> Any:
    """The array module of "cpu" or "cuda"."""
    if device == "cpu":
        return np
    if device != "cuda":
        raise InputError(f"unknown device {device!r}: choose cpu or cuda")
    try:
        cupy = importlib.import_module("cupy")
    except ImportError as error:
        if error.name != "cupy":  # a second CuPy would only break the first further
            cause = " ".join(str(error.__cause__ or error).split())
            raise InputError(f"CuPy is installed, but cannot load: {cause}") from None
        raise InputError(
            "the cuda device needs CuPy: install minitrans with its cuda12 or cuda13 extra, to "
            "match PyTorch's torch.version.cuda or, without that, the version that nvidia-smi shows"
        ) from None
    if not cupy.is_available():
        raise InputError("CuPy finds no GPU: install NVIDIA's driver, or use the cpu device")
    return cupy


def array_module(x: Array) -> Any:
    """NumPy or CuPy, whichever holds x. A symbol that is being recorded takes NumPy's calls."""
    on_host = isinstance(x, np.ndarray | np.generic) or hasattr(x, "record_op")
    return np if on_host else importlib.import_module("cupy")


def to_host(x: Array) -> Array:
    """x as a NumPy array. This waits for the device."""
    return x if isinstance(x, np.ndarray | np.generic) else x.get()


def like(values: Any, x: Array) -> Array:
    """Host numbers as an array of x's dtype on x's device. A replayed step uploads them anew."""
    if array_module(x) is np:
        return np.asarray(values, x.dtype)
    from minitrans_kernels.cuda.device import queue

    return queue().upload(values, x.dtype)


def aligned_empty(shape: tuple[int, ...], dtype: Any = np.float32) -> Array:
    """A host array that starts on a cache line, so that no SIMD load straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + 64, np.uint8)
    return np.ndarray(
        shape, dtype, raw, -ctypes.addressof(ctypes.c_char.from_buffer(raw.data)) % 64
    )


@contextmanager
def use_kernels(on: bool) -> Iterator[None]:
    """Within this block, float32 ops run as fused kernels (the default) or as plain array code."""
    token = kernels_on.set(on)
    try:
        yield
    finally:
        kernels_on.reset(token)


@contextmanager
def use_precision(precision: str, x: Array) -> Iterator[None]:
    """Within this block, products on x's device are "float32" or, if it has that, "tf32"."""
    if array_module(x) is np:
        from minitrans_kernels import cpu_tf32

        token = cpu_tf32.set(precision == "tf32")
        try:
            yield
        finally:
            cpu_tf32.reset(token)
        return
    from minitrans_kernels.cuda.device import Queue

    with Queue(precision).in_use():
        yield


@cache
def kernels_for(xp: Any) -> dict[str, Callable[..., Any]]:
    """The kernels of an array module, by the name of the op that each replaces, if they load."""
    try:
        return dict(importlib.import_module(_KERNEL_PACKAGES[xp.__name__]).KERNELS)
    except Exception as error:  # such as a Numba that is missing, turned off or too new
        cause = f"{type(error).__name__}: {error}".splitlines()[0]
        notice(f"the kernels cannot load ({cause}), so the slower plain ops run")
        return {}
