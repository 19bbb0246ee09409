"""Dropout whose mask is a hash of a key and the position. Nothing is stored, and a run resumes
exactly. The op is linear, so its backward pass is the same op applied to dy."""

from typing import Any

import numpy as np

from ..backend import Array, Ids, array_module, like
from .contract import op, require

_STRIDE = np.uint32(0x9E3779B1)  # 2^32 / the golden ratio, which sets neighbours far apart


def _scrambled(h: Array) -> Array:
    """MurmurHash3's mixing steps, on 32-bit integers."""
    u32 = np.uint32
    h = (h ^ (h >> u32(16))) * u32(0x85EBCA6B)
    return (h ^ (h >> u32(13))) * u32(0xC2B2AE35)


def random_bits(xp: Any, key: int, first: int, count: int) -> Array:
    """(count,) 32 random bits for positions first, first + 1, ..."""
    positions = xp.arange(count, dtype=np.uint32) + np.uint32(first % 2**32)
    return _scrambled(positions * _STRIDE + np.uint32(key % 2**32))


def mix_keys(key: int, other: int) -> int:
    """A new 32-bit key that depends on every bit of both: SplitMix64's mixing steps."""
    if hasattr(type(key), "record_call"):  # a GPU's replayed step repeats this as one call
        return key.record_call(mix_keys, key, other)  # type: ignore[attr-defined, no-any-return]
    h = (key * 0x9E3779B97F4A7C15 + other + 1) % 2**64
    h = (h ^ h >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    return (h ^ h >> 27) * 0x94D049BB133111EB % 2**64 >> 32


def check_rate(*arguments: Any) -> None:
    require(0 <= arguments[-3] < 1, "the dropout rate must be at least 0 and below 1")


def _dropped(x: Array, rate: float, bits: Array) -> Array:
    kept = bits.reshape(x.shape) >= np.uint32(int(rate * 2**32))
    return x * kept * float(1 / (1 - rate))


@op(check_rate, x="n d")
def dropout(x: Array, rate: float, key: int, first_row: int) -> Array:
    """y = x / (1 - rate), or 0 with probability `rate`. x is rows `first_row` on of its batch."""
    return _dropped(x, rate, random_bits(array_module(x), key, first_row * x.shape[1], x.size))


@op(check_rate, x="...")
def dropout_at(x: Array, rate: float, key: int, rows: Ids) -> Array:
    """The same for any shape, where x[i] is row `rows[i]` of its batch.

    Past two axes, each index is hashed in turn, so that padding an axis changes no choice.
    """
    xp = array_module(x)
    starts = rows * x.shape[1] if x.ndim == 2 else rows
    bits = like((starts * int(_STRIDE) + key % 2**32) % 2**32, xp.empty(0, np.uint32))  # (rows,)
    if x.ndim != 2:
        bits = _scrambled(bits)
    for size in x.shape[1:]:
        bits = _scrambled(bits[..., None] + xp.arange(size, dtype=np.uint32) * _STRIDE)
    return _dropped(x, rate, bits)


@op(check_rate, skip="n d", x="n d")
def add_dropout(skip: Array, x: Array, rate: float, key: int, first_row: int) -> Array:
    """y = skip + dropout(x)"""
    return skip + dropout(x, rate, key, first_row)
