"""Hold the gradients that a step shows against the complex step of its forward pass."""

import copy
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ....backend import Array
from ....layers import Layer, Memory, Parameter, Run
from .calls import Call

MAX_WEIGHTS = 1 << 26  # of one layer, since the check makes a complex copy of it

Function = Callable[..., Array]


@dataclass(frozen=True)
class Agreement:
    """The slope of <dy, y> along one random direction, found in two ways."""

    claimed: float  # by the backward pass
    measured: float  # from the forward pass alone
    error: float  # relative to the gradient's size
    method: str
    passed: bool


def agreement(
    function: Function, points: Sequence[Array], grads: Sequence[Array], dy: Array
) -> Agreement:
    """`grads` claim to be the gradients of <dy, function(*points)>."""
    rng = np.random.default_rng(0)
    directions = [rng.standard_normal(np.shape(x), np.float32) for x in points]
    claimed = sum(_inner(grad, v) for grad, v in zip(grads, directions, strict=True))
    size = sum(_inner(grad, grad) for grad in grads) ** 0.5
    rounding = 1e-4 if np.asarray(dy).dtype == np.float32 else 1e-11

    def moved(step: complex) -> Array:
        places = [np.multiply(v, step, dtype=type(step)) for v in directions]
        for place, x in zip(places, points, strict=True):
            place += x
        return function(*places)

    def verdict(measured: float, method: str, tolerance: float) -> Agreement:
        floor = 1e-3 * _inner(dy, dy) ** 0.5  # a gradient that is truly 0 is rounding noise
        error = abs(claimed - measured) / max(abs(measured), size, floor, 1e-300)
        return Agreement(claimed, measured, error, method, bool(error <= tolerance))

    with warnings.catch_warnings():
        warnings.simplefilter("error", np.exceptions.ComplexWarning)
        try:
            exact = verdict(_inner(np.imag(moved(1e-30j)), dy) * 1e30, "complex step", rounding)
        except (TypeError, ValueError, np.exceptions.ComplexWarning):
            exact = None
    if exact and exact.passed:
        return exact
    slope = _inner(moved(1e-6) - moved(-1e-6), dy) / 2e-6  # for code that is not complex-safe
    return verdict(slope, "central differences", max(rounding, 1e-6))


def layer_agreement(call: Call) -> Agreement | None:
    """Of the call's input and own parameters. Its children's parameters have their own steps."""
    record, run, layer = call.record, call.run, call.layer
    real_input = getattr(record.input, "dtype", np.dtype(int)).kind == "f"
    if layer.parameter_count() > MAX_WEIGHTS or record.doutput is None or call.hooked:
        return None
    points = [parameter.value for parameter in call.grads]
    grads = [now if before is None else now - before for before, now in call.grads.values()]
    if real_input:
        points.append(record.input)
        grads.append(np.zeros_like(record.input) if record.dinput is None else record.dinput)
    if not points:
        return None
    if np.shape(grads[-1]) != np.shape(points[-1]):  # a dx of the wrong shape has no slope
        return Agreement(np.nan, np.nan, np.nan, "complex step", False)

    def function(*values: Array) -> Array:
        dtype = values[0].dtype
        twin = _with_values(layer, dict(zip(call.grads, values, strict=False)), dtype)
        memory = None
        if run.memory is not None:
            memory = Memory(run.memory.states.astype(dtype), run.memory.packing, run.memory.ids)
        return twin(values[-1] if real_input else record.input, Run(None, run.packing, memory))[0]

    return agreement(function, points, grads, record.doutput)


def _with_values(layer: Layer, values: dict[Parameter, Array], dtype: Any) -> Layer:
    """A copy with these values, and its others in that dtype. Unlike `copy`, it copies no more."""
    parameters = layer.parameters().values()
    arrays = {id(p.value): values[p] if p in values else p.value.astype(dtype) for p in parameters}
    bare = copy.copy(layer)
    vars(bare).pop("weights", None)
    return copy.deepcopy(bare, arrays)


def _inner(a: Array, b: Array) -> float:
    return float(np.einsum("i,i", np.ravel(a), np.ravel(b), dtype=np.float64))
