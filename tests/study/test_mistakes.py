"""Each mistake that is planted in a function must fail, with the right diagnosis."""

import re

import numpy as np
import pytest

from minitrans import check_function, ops

rng = np.random.default_rng(0)
X, W, SQUARE = (rng.standard_normal(shape) for shape in [(5, 4), (4, 3), (4, 4)])
GAIN, IDS = rng.standard_normal(4), np.array([2, 0, 2, 1])


def mean(x):
    return x.mean(axis=1, keepdims=True)


def function(forward, backward, *inputs):
    """`backward(dy, *inputs)` is planted."""
    return lambda: check_function(
        lambda *xs: (forward(*xs), lambda dy: backward(dy, *xs)), *(inputs or [X])
    )


def normed(x):
    return (x - mean(x)) / x.std(axis=1, keepdims=True)


def norm_backward(dy, x, centre=1, stretch=1):
    z = normed(x)
    return (dy - centre * mean(dy) - stretch * z * mean(dy * z)) / x.std(axis=1, keepdims=True)


def lookup_backward(dy, table, ids):
    dtable = np.zeros_like(table)
    dtable[ids] += dy
    return dtable


def shifted(x, by):
    return np.pad(x, [(5, 5), (0, 0)])[5 - by : 5 - by + len(x)]


def all_but_the_last(dy, x):
    dx = np.zeros_like(x)
    for t in range(len(x) - 1):
        dx[t] = dy[t] * np.cos(x[t])
    return dx


def centre_in_place(x):
    x -= mean(x)
    return x


def sine(backward):
    return function(np.sin, backward)


def product(backward, weight=W):
    return function(np.matmul, backward, X, weight)


def biased(backward):
    return function(np.add, backward, X, GAIN)


FUNCTIONS = {
    "half": (function(np.square, lambda dy, x: dy * x), "constant factor: it is 0.5 times"),
    "sign": (function(np.cos, lambda dy, x: dy * np.sin(x)), "a sign"),
    "mean for sum": (biased(lambda dy, x, b: (dy, dy.mean(0))), "1 / 5.* mean in place of a sum"),
    "no scale": (function(lambda x: x * 4**-0.5, lambda dy, x: dy), r"2 times .* sqrt\(4\)"),
    "square transpose": (product(lambda dy, x, w: (dy @ w.T, dy.T @ x), SQUARE), "a transpose"),
    "oblong transpose": (
        product(lambda dy, x, w: (dy @ w.T, dy.T @ x)),
        r"transpose: it is \(3, 4",
    ),
    "swapped": (product(lambda dy, x, w: (x.T @ dy, dy @ w.T)), "order: .* place of input 2"),
    "first left out": (product(lambda dy, x, w: x.T @ dy), "one is left out"),
    "one of two": (product(lambda dy, x, w: dy @ w.T), "input 2 is wrong.*missing return"),
    "placeholder": (product(lambda dy, x, w: (dy @ w.T, None)), "missing return"),
    "shapes clash": (product(lambda dy, x, w: (dy @ w, x.T @ dy)), r"raises.*dy @ w, x.T"),
    "no return": (sine(lambda dy, x: None), "missing return"),
    "no sum": (biased(lambda dy, x, b: (dy, dy)), "sum its gradient over axis 0"),
    "keepdims": (biased(lambda dy, x, b: (dy, dy.sum(0, keepdims=True))), "values are right"),
    "no dy": (sine(lambda dy, x: np.cos(x)), "ignores dy"),
    "dy for x": (sine(lambda dy, x: dy * np.cos(dy)), "not proportional to dy"),
    "dy as it is": (sine(lambda dy, x: dy), "passed on unchanged"),
    "loop stops early": (sine(all_but_the_last), r"a term is missing.*y\[4, "),
    "nan": (sine(lambda dy, x: dy * np.nan), "NaN"),
    "no skip": (function(lambda x: x + np.sin(x), lambda dy, x: dy * np.cos(x)), "dy itself"),
    "skip twice": (sine(lambda dy, x: dy + dy * np.cos(x)), "once too often"),
    "no gain": (
        function(lambda x: GAIN * np.sin(x), lambda dy, x: dy * np.cos(x)),
        "each column is off by its own factor",
    ),
    "wrong mask": (
        function(lambda x: 2 * np.maximum(x, 0), lambda dy, x: 2 * dy),
        "a missing mask",
    ),
    "no upper mask": (
        function(lambda x: np.clip(x, 0, 6), lambda dy, x: dy * (x > 0)),
        "inputs as large as 50.*a missing mask",
    ),
    "softmax diagonal": (
        function(ops.softmax, lambda dy, x: dy * ops.softmax(x) * (1 - ops.softmax(x))),
        "Jacobian's diagonal",
    ),
    "softmax denominator": (
        function(ops.softmax, lambda dy, x: dy * ops.softmax(x)),
        "through a denominator",
    ),
    "norm's mean": (function(normed, lambda dy, x: norm_backward(dy, x, 0)), "through a mean"),
    # The complex step agrees with this one, as `std` hides the same path from it.
    "norm's variance": (function(normed, lambda dy, x: norm_backward(dy, x, 1, 0)), "a variance"),
    "norm's deviation": (
        function(normed, lambda dy, x: norm_backward(dy, x) * x.std(axis=1, keepdims=True)),
        "each row is off by its own factor",
    ),
    "other epsilon": (
        function(lambda x: np.sqrt(x * x + 1e-5), lambda dy, x: dy * x / np.sqrt(x * x + 1e-6)),
        "an epsilon",
    ),
    "repeated ids": (function(lambda t, ids: t[ids], lookup_backward, X, IDS), "repeated ids"),
    "not reversed": (
        function(lambda x: x[::-1], lambda dy, x: dy),
        "first axis is reversed",
    ),
    "off by one": (
        function(lambda x: shifted(x, 1), lambda dy, x: shifted(dy, -2), np.tile(X, (2, 1))),
        "a shift.*reads the wrong entries of dy",
    ),
    "hidden by ones": (function(np.square, lambda dy, x: 2 * dy, np.ones((3, 2))), "input 1"),
    "rounded": (sine(lambda dy, x: dy * np.cos(x).round(3)), "right to 3 digits"),
    "changes x": (function(centre_in_place, lambda dy, x: dy - mean(dy)), "input 1 in place"),
    "random": (function(lambda x: x * rng.random(x.shape), lambda dy, x: dy), "random forward"),
    "float64 from sqrt": (
        function(lambda x: x / np.sqrt(4), lambda dy, x: dy / 2, X.astype(np.float32)),
        "float32 that became float64",
    ),
    "wrong in float32 too": (
        function(lambda x: np.sin(x.astype(np.float32)), lambda dy, x: 1.5 * dy * np.cos(x)),
        r"constant factor: it is 1\.(5|49)",
    ),
    "integer data": (
        function(np.matmul, lambda dy, x, w: (-dy @ w.T, x.T @ dy), np.eye(4, dtype=int), W),
        "input 1 is wrong.*a sign",
    ),
    "y alone": (lambda: check_function(np.sin, X[:2]), r"does not return \(y, backward\)"),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_planted_mistake_fails_with_its_diagnosis(name):
    run, diagnosis = FUNCTIONS[name]
    check = run()
    assert not check
    assert re.search(diagnosis, f"{check.summary} {check.cause}", re.S), check


def test_the_function_that_mistakes_are_planted_in_is_right():
    assert function(normed, norm_backward)()


def test_a_large_tensor_is_sampled_and_still_diagnosed():
    x = rng.standard_normal((300, 100))
    check = function(np.square, lambda dy, x: dy * x, x)()
    assert "0.5 times" in check.cause
    assert len(check.rows[0].true) <= 60


def test_a_mistake_that_positive_inputs_hide_gets_a_note():
    check = function(lambda x: np.maximum(x, 0), lambda dy, x: dy, rng.random((5, 4)))()
    assert check
    assert "negative inputs" in str(check)
