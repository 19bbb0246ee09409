"""Trying two ways to do the same work, without a trace of either in the run.

Copies stay on the device, and the host holds one tensor at a time.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from ...backend import Array, like, to_host
from ...layers import Tensors


@contextmanager
def restored(*arrays: Array) -> Iterator[list[Array]]:
    """Gives copies of the arrays, and puts those back at the end."""
    saved = [x.copy() for x in arrays]
    try:
        yield saved
    finally:
        for x, values in zip(arrays, saved, strict=True):
            x[...] = values


@contextmanager
def perturbed(weights: Array) -> Iterator[None]:
    """A matrix that starts at zero would hide every gradient behind it."""
    noise = like(0.02 * np.random.default_rng(0).standard_normal(100_003, np.float32), weights)
    with restored(weights):
        for first in range(0, len(weights), len(noise)):
            piece = weights[first : first + len(noise)]
            piece += noise[: len(piece)]
        yield


def change(work: Callable[[], object], x: Array, *others: Array) -> Array:
    """What the work adds to x. It may also write to the others."""
    with restored(x, *others) as (before, *_):
        work()
        return x - before


def differing(found: Array, wanted: Array, tensors: Tensors, tolerance: float) -> str | None:
    """The first tensor in which two flat arrays differ by that share of its norm.

    A hundredth of the whole norm is the least that counts, as some gradients are all rounding.
    """
    norms = {name: np.linalg.norm(to_host(wanted[span])) for name, span in tensors.spans.items()}
    least = 0.01 * math.hypot(*norms.values())
    for name, span in tensors.spans.items():
        error = np.linalg.norm(to_host(found[span] - wanted[span]))
        if not error <= tolerance * max(float(norms[name]), least):
            return name
    return None
