"""Trying two ways to do the same work, without a trace of either in the run."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from ...backend import Array, like, to_host
from ...layers import Tensors


@contextmanager
def restored(*arrays: Array) -> Iterator[list[Array]]:
    """Gives host copies of the arrays, and puts those back at the end."""
    saved = [np.array(to_host(x)) for x in arrays]
    try:
        yield saved
    finally:
        for x, values in zip(arrays, saved, strict=True):
            x[...] = like(values, x)


@contextmanager
def perturbed(weights: Array) -> Iterator[None]:
    """A matrix that starts at zero would hide every gradient behind it."""
    with restored(weights):
        noise = 0.02 * np.random.default_rng(0).standard_normal(10_007, np.float32)
        weights += like(np.resize(noise, len(weights)), weights)
        yield


def changes(work: Callable[[], object], arrays: Sequence[Array]) -> list[Array]:
    """What the work adds to each array."""
    with restored(*arrays) as before:
        work()
        return [to_host(x) - old for x, old in zip(arrays, before, strict=True)]


def differing(found: Array, wanted: Array, tensors: Tensors, tolerance: float) -> str | None:
    """The first tensor in which two flat arrays differ by that share of its norm.

    A hundredth of the whole norm is the least that counts, as some gradients are all rounding.
    """
    least = 0.01 * np.linalg.norm(wanted)
    for name, span in tensors.spans.items():
        error = np.linalg.norm(found[..., span] - wanted[..., span])
        if not error <= tolerance * max(np.linalg.norm(wanted[..., span]), least):
            return name
    return None
