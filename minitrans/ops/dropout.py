"""Dropout whose mask is a hash of a key and the position. Nothing is stored, and a run resumes
exactly. The op is linear, so its backward pass is the same op applied to dy."""

from typing import Any

import numpy as np

from ..backend import Array, array_module
from .contract import op, require


def random_bits(xp: Any, key: int, first: int, count: int) -> Array:
    """(count,) 32 random bits for positions first, first + 1, ...: MurmurHash3's mixing steps."""
    u32 = np.uint32
    h = (xp.arange(count, dtype=u32) + u32(first % 2**32)) * u32(0x9E3779B1) + u32(key % 2**32)
    h = (h ^ (h >> u32(16))) * u32(0x85EBCA6B)
    return (h ^ (h >> u32(13))) * u32(0xC2B2AE35)


def mix_keys(key: int, other: int) -> int:
    """A new 32-bit key that depends on every bit of both: SplitMix64's mixing steps."""
    h = (key * 0x9E3779B97F4A7C15 + other + 1) % 2**64
    h = (h ^ h >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    return (h ^ h >> 27) * 0x94D049BB133111EB % 2**64 >> 32


def _check_rate(*arguments: Any) -> None:
    require(0 <= arguments[-3] < 1, "the dropout rate must be at least 0 and below 1")


@op(_check_rate, x="n d")
def dropout(x: Array, rate: float, key: int, first_row: int) -> Array:
    """y = x / (1 - rate), or 0 with probability `rate`. x is rows `first_row` on of its batch."""
    bits = random_bits(array_module(x), key, first_row * x.shape[1], x.size)
    kept = bits.reshape(x.shape) >= np.uint32(int(rate * 2**32))
    return x * kept * float(1 / (1 - rate))


@op(_check_rate, skip="n d", x="n d")
def add_dropout(skip: Array, x: Array, rate: float, key: int, first_row: int) -> Array:
    """y = skip + dropout(x)"""
    return skip + dropout(x, rate, key, first_row)
