"""Measure the rounding error that right code must have, by Monte Carlo arithmetic (Parker, 1997).

Where tanh saturates, 1 - y^2 is the difference of two numbers near 1. Its error is then 1e-16,
however small the gradient is. To find such errors, the code runs on arrays that round every result
coarsely and at random. What that does to a gradient, scaled down, is what float64 does to it.
"""

import inspect
from typing import Any

import numpy as np

from ...ops.contract import OPS

NOISE = 1e-9  # the largest relative error of one coarse operation
EPSILON = 10 * 2.0**-52  # and of one in float64, with a margin for chance

_EXACT = np.maximum, np.minimum, np.floor, np.ceil, np.rint, np.sign  # these never round


class Coarse(np.ndarray):
    """An array whose arithmetic is noisy. The class can also stand in for the array module."""

    rng = np.random.default_rng(0)

    @classmethod
    def asarray(cls, x: Any) -> Any:
        return _coarse(np.array(x)) * 1  # the product rounds it

    @staticmethod
    def record_op(name: str, *arguments: Any) -> Any:
        """An op may put its result in an ordinary array, which would end the noise."""
        return _coarse(inspect.unwrap(OPS[name])(*arguments))

    def __array_function__(self, *call: Any) -> Any:
        return _coarse(super().__array_function__(*call))

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **named: Any) -> Any:
        if "out" in named:
            named["out"] = tuple(map(_plain, named["out"]))
        result = _coarse(getattr(ufunc, method)(*map(_plain, inputs), **named))
        if isinstance(result, Coarse) and ufunc not in _EXACT:
            y = _plain(result)
            for part in (y.real, y.imag) if y.dtype.kind == "c" else (y,):
                part *= 1 + self.rng.uniform(-NOISE, NOISE, y.shape)
        return result


def _coarse(x: Any) -> Any:
    double = getattr(x, "dtype", None) in ("float64", "complex128")
    return np.asarray(x).view(Coarse) if double else x


def _plain(x: Any) -> Any:
    return np.asarray(x) if isinstance(x, Coarse) else x
