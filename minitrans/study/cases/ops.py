"""A case for each backward op: a function that returns (y, backward), and its inputs."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ... import ops
from ...backend import Array, array_module, like
from ...ops import lattice, logs
from ...ops.attention import one_head as attend_one_head
from ...ops.attention import visible
from ...ops.ctc import slots_needed
from ...packing import Packing, Sequences
from ..checking.subjects import kind
from .draw import Draw

type Case = tuple[Callable[..., tuple[Array, Callable[[Array], Any]]], list[Array]]


def _zeros(*arrays: Array) -> list[Array]:
    return [array_module(x).zeros_like(x) for x in arrays]


def _pair(name: str, d: Draw) -> Case:
    """An op and its backward op, as a function of the op's real arrays.

    After dy, the backward op asks by name: for an argument of the op, such as `weight`, for
    `dweight` to add that one's gradient to, or by any other name for y.
    """
    module = ops if hasattr(ops, name) else logs
    forward, backward = getattr(module, name), getattr(module, f"{name}_backward")
    given = dict(zip(inspect.signature(forward).parameters, _ARGUMENTS[name](d), strict=False))
    real = [n for n, argument in given.items() if kind(argument) == "f"]
    _, *parameters = inspect.signature(backward).parameters.values()
    asked = [p.name for p in parameters if p.name in given or p.default is p.empty]
    added_to = [n for n in real if f"d{n}" in asked]

    def function(*inputs: Array) -> Any:
        arguments = given | dict(zip(real, inputs, strict=True))
        y = forward(**arguments)

        def gradients(dy: Array) -> Any:
            grads = {f"d{n}": array_module(y).zeros_like(arguments[n]) for n in added_to}
            returned = backward(dy, **{n: (arguments | grads).get(n, y) for n in asked})
            return *(returned if isinstance(returned, tuple) else [returned]), *grads.values()

        return y, gradients

    return function, [given[n] for n in real]


def linears(d: Draw) -> Case:
    def function(x: Array, *parameters: Array) -> Any:
        weights, biases = parameters[:2], parameters[2:]

        def backward(dy: Array) -> Any:
            first = len(biases[0])
            dys = dy[:, :first], dy[:, first:]
            dweights, dbiases = tuple(_zeros(*weights)), tuple(_zeros(*biases))
            return ops.linears_backward(dys, x, weights, dweights, dbiases), *dweights, *dbiases

        return array_module(x).concatenate(ops.linears(x, weights, biases), axis=1), backward

    return function, d.arrays("n i", "i a", "i b", "a", "b")


def relu_linear(d: Draw) -> Case:
    """At the end of a residual branch, so that `linear_residual` is checked too."""
    mask = d.choice([0.0, 0.5]), d.seed, d.size(0)

    def function(skip: Array, z: Array, weight: Array, bias: Array) -> Any:
        x = ops.relu(z)

        def backward(dy: Array) -> Any:
            grads = _zeros(weight, bias)
            return dy, ops.relu_linear_backward(ops.dropout(dy, *mask), x, weight, *grads), *grads

        return ops.linear_residual(skip, x, weight, bias, *mask), backward

    return function, d.arrays("n o", "n i", "i o", "o")


def layer_norm_relu(d: Draw) -> Case:
    """Inside a residual connection, so that `skip` is checked too."""

    def function(x: Array, gain: Array, bias: Array) -> Any:
        y = ops.layer_norm_relu(x, gain, bias, 1e-5)

        def backward(dy: Array) -> Any:
            dgain, dbias = _zeros(gain, bias)
            return ops.layer_norm_backward(dy, x, gain, dgain, dbias, 1e-5, dy, y), dgain, dbias

        return x + y, backward

    return function, d.arrays("n d", "d", "d")


def power_norm(d: Draw) -> Case:
    def function(x: Array, gain: Array, bias: Array) -> Any:
        power, grads = (x * x).mean(axis=0), _zeros(gain, bias)

        def backward(dy: Array) -> Any:
            dx, _ = ops.power_norm_backward(dy, x, gain, grads[0], grads[1], power, None, 1e-5)
            return dx, *grads

        return ops.power_norm(x, gain, bias, power, 1e-5), backward

    return function, d.arrays("n d", "d", "d", n=d.size(2))


def _convolve(d: Draw) -> list[Any]:
    window, packing = d.window(), d.packing(shortest=0, longest=12)
    return [*d.arrays("n i", "k i o", "o", n=packing.tokens, k=window.kernel), packing, window]


def gather_rows(d: Draw) -> Case:
    rows = d.size()
    index = d.ids(d.size(2, 9), rows, -1)

    def function(x: Array) -> Any:
        return ops.gather_rows(x, index), lambda dy: ops.scatter_rows(dy, index, rows)

    return function, [d.normal(rows, d.size())]


def _sequence_mean(d: Draw) -> list[Any]:
    packing = d.packing()
    return [d.normal(packing.tokens, d.size()), packing]


def dropout(d: Draw) -> Case:
    mask = d.choice([0.1, 0.5]), d.seed, d.size(0)

    def function(skip: Array, x: Array) -> Any:
        return ops.add_dropout(skip, x, *mask), lambda dy: (dy, ops.dropout(dy, *mask))

    return function, list(d.normal(2, d.size(), d.size()))


def rotate(d: Draw) -> Case:
    head_width, positions = 2 * d.size(1, 3), d.ids(d.size(), 50)

    def function(x: Array) -> Any:
        angles = ops.rotary_angles(positions, head_width, x)
        return ops.rotate(x, *angles), lambda dy: ops.rotate_backward(dy, *angles)

    return function, [d.normal(len(positions), d.size(1, 3) * head_width)]


def _attention(d: Draw) -> list[Any]:
    queries, heads, causal = d.packing(), d.size(1, 3), d.flag()
    keys, width = queries if causal else d.packing(len(queries), shortest=0), heads * d.size(1, 3)
    q, k, v = (d.normal(p.tokens, width) for p in (queries, keys, keys))
    return [q, k, v, queries, keys, heads, causal]


def one_head(d: Draw) -> Case:
    queries, width, causal = d.size(), d.size(), d.flag()
    inputs = [d.normal(queries, width), *d.normal(2, queries + d.size(0), width)]
    return lambda q, k, v: attend_one_head(q, k, v, causal), inputs


def _repeat_heads(d: Draw) -> list[Any]:
    head_width, times = d.size(1, 3), d.size(1, 3)
    return [d.normal(d.size(), d.size(1, 3) * head_width), head_width, times]


def attention_scores(d: Draw) -> Case:
    *inputs, queries, keys, heads, causal = _attention(d)

    def function(q: Array, k: Array) -> Any:
        xp = array_module(q)
        seen = visible(xp, queries, keys, causal)  # a hidden score is a constant
        scores = xp.where(seen, ops.attention_scores(q, k, queries, keys, heads, causal), 0)
        return scores, lambda ds: ops.attention_scores_backward(ds * seen, q, k, queries, keys)

    return function, inputs[:2]


def _attention_mix(d: Draw) -> list[Any]:
    _, _, v, queries, keys, heads, _ = _attention(d)
    return [d.normal(len(keys), heads, queries.grid.shape[1], keys.grid.shape[1]), v, queries, keys]


def _cross_entropy(d: Draw) -> list[Any]:
    rows, size = d.size(), d.size(2)
    return [3 * d.normal(rows, size), d.ids(rows, size), d.choice([0.0, 0.1])]


def cross_entropy_with_gradient(d: Draw) -> Case:
    logits, targets, smoothing = _cross_entropy(d)
    shares = d.rng.random(len(logits))

    def function(logits: Array) -> Any:
        total, dlogits = ops.cross_entropy_with_gradient(logits, targets, shares, smoothing)
        return total, lambda dy: dy * dlogits

    return function, [logits]


def squared_error(d: Draw) -> Case:
    y, targets = d.normal(2, d.size(), d.size())

    def function(y: Array) -> Any:
        pair = y, like(targets, y)
        return ops.squared_error(*pair), lambda dy: ops.squared_error_backward(dy, *pair)

    return function, [y]


def ctc_layout(d: Draw, size: int, longest: int = 4) -> tuple[Packing, Sequences]:
    packing = d.packing(shortest=0, longest=longest)
    targets = Sequences(d.ids(packing.tokens, size, 1), packing)
    return Packing(np.maximum(slots_needed(targets) + d.ids(len(packing), 4), 1)), targets


def ctc(d: Draw) -> Case:
    size = d.size(2, 4)
    slots, targets = ctc_layout(d, size)

    def function(logits: Array) -> Any:
        losses, posterior = ops.ctc(ops.log_softmax(logits), slots, targets)
        return losses.sum(), lambda dy: dy * ops.ctc_backward(logits, posterior)

    return function, [d.normal(slots.tokens, size)]


def _gru_step(d: Draw) -> list[Any]:
    width = d.size()
    return d.arrays("n g", "n g", "n d", g=3 * width, d=width)


def alignments_arguments(d: Draw, shortest: int = 0) -> list[Any]:
    tokens = d.packing()
    cells = Packing(d.packing(len(tokens), shortest).lengths[tokens.owners])
    before = -abs(d.normal(len(tokens), cells.grid.shape[1])) if d.flag() else None
    return [3 * d.normal(cells.tokens, 4), 3 * d.normal(cells.tokens), before, tokens, cells]


def alignments(d: Draw) -> Case:
    moves, emitted, before, *packings = alignments_arguments(d, shortest=1)

    def function(moves: Array, emitted: Array) -> Any:
        start = None if before is None else like(before, moves)
        a, shares = lattice.alignments(moves, emitted, start, *packings)
        return a, lambda da: lattice.alignments_backward(da, shares, *packings)

    return function, [moves, emitted]


def scatter_arguments(d: Draw) -> list[Any]:
    count, rows = d.size(1, 20), d.size()
    return [5 * d.normal(count, d.choice([1, 3, 16, 33])), d.ids(count, rows), rows, -7.0]


_ACTIVATIONS = "relu", "gelu", "erf_gelu", "silu", "tanh", "sigmoid", "softmax"

# The ops that `_pair` can join to their backward ops, and how to draw their arguments.
_ARGUMENTS: dict[str, Callable[[Draw], list[Any]]] = {
    **dict.fromkeys(_ACTIVATIONS, lambda d: [2 * d.normal(d.size(), d.size())]),
    "linear": lambda d: d.arrays("n i", "i o", "o"),
    "dot_rows": lambda d: d.arrays("n d", "v d"),
    "rms_norm": lambda d: [*d.arrays("n d", "d"), 1e-5],
    "layer_norm": lambda d: [*d.arrays("n d", "d", "d"), 1e-5],
    "attention_mix": _attention_mix,
    "attention": _attention,
    "repeat_heads": _repeat_heads,
    "convolve": _convolve,
    "cross_entropy": _cross_entropy,
    "gru_step": _gru_step,
    "monotonic_step": lambda d: list(d.rng.random((2, d.size(), d.size()))),
    "sequence_mean": _sequence_mean,
    "log_sum_exp": lambda d: [d.normal(d.size(1, 5), d.size(1, 6))],
    "scatter_log_sum_exp": scatter_arguments,
}
OP_CASES: dict[str, Callable[[Draw], Case]] = {name: partial(_pair, name) for name in _ARGUMENTS}
OP_CASES |= {
    case.__name__: case
    for case in (
        linears, relu_linear, gather_rows, dropout, layer_norm_relu, power_norm, rotate,
        attention_scores, one_head, cross_entropy_with_gradient, squared_error, ctc, alignments,
    )
}  # fmt: skip
