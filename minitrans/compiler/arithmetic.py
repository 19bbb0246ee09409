"""What NumPy's functions do to symbols: each becomes a few of the record's calls."""

import math
from collections.abc import Callable
from functools import partial
from inspect import signature
from typing import Any

import numpy as np

from .. import ops
from ..backend import to_host
from .record import ELEMENTWISE, expect
from .symbols import Symbol, layout_of


def _first_symbol(arguments: Any) -> Symbol:
    return next(argument for argument in arguments if isinstance(argument, Symbol))


def _feature_axes(x: Symbol, axis: Any, what: str) -> list[int]:
    axes = [0] if axis is None else [a % x.ndim for a in np.atleast_1d(axis).tolist()]
    expect(0 not in axes, f"{what} along the tokens")
    return axes


# Elementwise functions


def _operand(x: Any, features: tuple[int, ...], like: Symbol) -> Any:
    """x as a call's argument: as wide as the features, or one wide."""
    if type(x) in (int, float, bool):
        return x
    ndim = len(features) + 1
    if isinstance(x, Symbol):
        expect(x.ndim == ndim and x.rows == like.rows, "broadcasting one token against another")
        single = math.prod(x.shape[1:]) == 1
        return x if single or x.shape[1:] == features else _broadcast_to(x, (len(x), *features))
    x = to_host(x) if hasattr(x, "shape") else np.asarray(x)
    expect(x.ndim < ndim or len(x) == 1, "an array with a row for each token, made by hand")
    whole = x.size in (1, math.prod(features))
    return (x if whole else np.broadcast_to(x, (1, *features))).reshape(-1)


def _elementwise(name: str, *arguments: Any) -> Symbol:
    like = _first_symbol(arguments)
    features = np.broadcast_shapes(*(np.shape(x) for x in arguments))[1:]
    operands = [_operand(x, features, like) for x in arguments]
    samples = (np.empty(0, x.dtype) if hasattr(x, "dtype") else x for x in operands)
    dtype = getattr(np, name)(*samples).dtype
    if dtype.kind == "b":  # truths are 0 and 1, and True + True is True
        name = {"add": "maximum"}.get(name, name)
    return like.call(name, operands, features, dtype)


def _broadcast_to(x: Any, shape: tuple[int, ...], like: Any = None) -> Symbol:
    features = tuple(shape[1:])
    if not isinstance(x, Symbol):
        row = np.broadcast_to(_operand(x, features, like), math.prod(features))
        constant: Symbol = like.call("constant", [row.astype(like.dtype)], features)
        return constant
    expect(x.ndim == len(shape) and len(x) == shape[0], "broadcasting one token against another")
    return x.arranged(np.broadcast_to(x.layout, (2, *features)))


def _full_like(x: Symbol, number: Any, dtype: Any = None) -> Symbol:
    return _broadcast_to(number, x.shape, x.astype(dtype or x.dtype))


def _clip(x: Any, low: Any = None, high: Any = None, *, min: Any = None, max: Any = None) -> Any:
    low = min if low is None else low
    high = max if high is None else high
    x = x if low is None else np.maximum(x, low)
    return x if high is None else np.minimum(x, high)


def _of_truths(function: Callable[..., Any], *arguments: Any) -> Any:
    expect(
        all(np.result_type(getattr(x, "dtype", x)).kind == "b" for x in arguments), "bit operations"
    )
    return function(*arguments)


def _logaddexp(a: Any, b: Any) -> Any:
    return np.maximum(a, b) + np.log1p(np.exp(-abs(a - b)))


# Sums and products over the features


def _reduce(name: str, x: Symbol, axis: Any = None, *, keepdims: bool = False) -> Symbol:
    axes = _feature_axes(x, axis, name)
    x = x if x.dtype.kind != "b" or name == "max" else x.astype(np.int64)
    others = [a for a in range(x.ndim) if a not in axes]
    features = [1 if a in axes else x.shape[a] for a in range(x.ndim) if keepdims or a in others]
    last = x.arranged(x.layout.transpose(*others, *axes))
    return x.call(name, [last, math.prod(x.shape[a] for a in axes)], features[1:])


def _mean(x: Symbol, axis: Any = None, *, keepdims: bool = False) -> Any:
    count = math.prod(x.shape[a] for a in _feature_axes(x, axis, "mean"))
    return _reduce("sum", x, axis, keepdims=keepdims) / count


def _variance(x: Symbol, axis: Any = None, *, keepdims: bool = False) -> Any:
    return _mean(np.square(x - _mean(x, axis, keepdims=True)), axis, keepdims=keepdims)


def _norm(x: Symbol, *, axis: Any = None, keepdims: bool = False) -> Any:
    return np.sqrt(_reduce("sum", x * x, axis, keepdims=keepdims))


def _matmul(x: Any, weight: Any) -> Any:
    simple = isinstance(x, Symbol) and x.ndim == 2 and not isinstance(weight, Symbol)
    expect(simple and weight.ndim <= 2, "a matrix product that is not (tokens, width) @ weights")
    if weight.ndim == 1:
        return _matmul(x, weight[:, None])[:, 0]
    if weight.flags.c_contiguous or not weight.flags.f_contiguous:
        return ops.linear(x, weight, None)
    return ops.dot_rows(x, weight.T)


# Moving the features about


def _moved(function: Callable[..., Any], x: Symbol, *rest: Any, **named: Any) -> Any:
    """`function` is done to the layout, whose two rows show whether it keeps the tokens apart."""
    moved = function(x.layout, *rest, **named)
    return list(map(x.arranged, moved)) if isinstance(moved, list) else x.arranged(moved)


def _by_axis(function: Callable[..., Any], x: Symbol, *rest: Any, **named: Any) -> Any:
    """A function that takes an `axis`, which must be one of the features'."""
    arguments = signature(function).bind(x, *rest, **named)
    arguments.apply_defaults()
    _feature_axes(x, arguments.arguments["axis"], f"np.{function.__name__}")
    return _moved(function, x, *rest, **named)


def _joined(function: Callable[..., Any], parts: Any, *rest: Any, **named: Any) -> Symbol:
    like = _first_symbol(parts)
    alike = (isinstance(x, Symbol) and (x.rows, x.dtype) == (like.rows, like.dtype) for x in parts)
    expect(all(alike), "joining arrays of different kinds")
    starts = np.cumsum([0, *(math.prod(x.shape[1:]) for x in parts)]).tolist()
    layouts = [layout_of(x.shape[1:], first) for x, first in zip(parts, starts, strict=False)]
    both = like.call("concatenate", parts, [starts[-1]])
    return both.arranged(function(layouts, *rest, **named))


_MOVING = np.repeat, np.roll, np.take, np.split, np.array_split
_TURNING = np.swapaxes, np.moveaxis, np.expand_dims, np.squeeze, np.flip

RULES: dict[Any, Callable[..., Any]] = {f: partial(_by_axis, f) for f in _MOVING}
RULES |= {getattr(np, name): partial(_elementwise, name) for name in ELEMENTWISE}
RULES |= {f: partial(_joined, f) for f in (np.concatenate, np.stack, np.hstack)}
RULES |= {f: partial(_moved, f) for f in _TURNING}
RULES |= {
    np.transpose: partial(_moved, np.ndarray.transpose),  # the method takes its axes either way
    np.reshape: Symbol.reshape,
    np.copy: Symbol.copy,
    np.shape: lambda x: x.shape,
    np.ndim: lambda x: x.ndim,
    np.real: lambda x: x.real,
    np.broadcast_to: _broadcast_to,
    np.full_like: _full_like,
    np.zeros_like: lambda x, dtype=None: _full_like(x, 0, dtype),
    np.empty_like: lambda x, dtype=None: _full_like(x, 0, dtype),
    np.ones_like: lambda x, dtype=None: _full_like(x, 1, dtype),
    np.tanh: ops.tanh,
    np.negative: lambda x: x * -1,
    np.square: lambda x: x * x,
    np.reciprocal: lambda x: 1 / x,
    np.absolute: lambda x: np.maximum(x, -x),
    np.sign: lambda x: (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype),
    np.logaddexp: _logaddexp,
    np.clip: _clip,
    np.greater: lambda a, b: np.less(b, a),
    np.greater_equal: lambda a, b: np.less_equal(b, a),
    np.not_equal: lambda a, b: ~np.equal(a, b),
    np.invert: partial(_of_truths, lambda x: np.equal(x, 0)),
    np.bitwise_and: partial(_of_truths, np.minimum),
    np.bitwise_or: partial(_of_truths, np.maximum),
    np.sum: partial(_reduce, "sum"),
    np.max: partial(_reduce, "max"),
    np.min: lambda x, *arguments, **named: -_reduce("max", -x, *arguments, **named),
    np.mean: _mean,
    np.var: _variance,
    np.std: lambda *arguments, **named: np.sqrt(_variance(*arguments, **named)),
    np.linalg.norm: _norm,
    np.matmul: _matmul,
    np.dot: _matmul,
}


class SymbolicArray(Symbol):
    """A symbol that takes NumPy's calls, by the rules above."""

    def __setitem__(self, key: Any, new: Any) -> None:
        view, old = self[key], self.storage.value
        written = _broadcast_to(new, view.shape, like=view).astype(self.dtype).value
        index = np.arange(old.width)
        index[view.layout[0].ravel()] = old.width + np.arange(written.width)
        if np.array_equal(index, old.width + np.arange(written.width)):
            self.storage.value = written
        else:
            both = self.call("concatenate", [old, written], [old.width + written.width])
            self.storage.value = both[:, index].value

    def __getattr__(self, name: str) -> Any:
        """x.sum(...) is np.sum(x, ...), and so on."""
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        expect(getattr(np, name, None) in RULES, f"an array's {name}")
        return lambda *arguments, **named: RULES[getattr(np, name)](self, *arguments, **named)

    def __array_function__(self, function: Any, _: Any, arguments: Any, named: Any) -> Any:
        expect(function in RULES, f"np.{function.__name__}")
        return RULES[function](*arguments, **named)

    def __array_ufunc__(self, ufunc: Any, method: Any, *arguments: Any, **named: Any) -> Any:
        (out,) = named.pop("out", [None])
        expect(method == "__call__" and not named and ufunc in RULES, f"np.{ufunc.__name__}")
        result = RULES[ufunc](*arguments)
        if out is None:
            return result
        expect(isinstance(out, Symbol), "writing into an array that was not made from the input")
        out[:] = result
        return out
