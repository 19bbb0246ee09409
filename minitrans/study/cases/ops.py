"""A case for each backward op: a function that returns (y, backward), and its inputs."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from ... import ops
from ...backend import Array, array_module, like
from ...ops.attention import one_head as attend_one_head
from ...ops.attention import visible
from ...ops.ctc import slots_needed
from ...packing import Packing, Sequences
from .draw import Draw
from .lattice import alignments, scatter_log_sum_exp

Case: TypeAlias = tuple[Callable[..., tuple[Array, Callable[[Array], Any]]], list[Array]]


def _zeros(*arrays: Array) -> list[Array]:
    return [array_module(x).zeros_like(x) for x in arrays]


def _elementwise(forward: Any, backward: Any, reads_output: bool) -> Callable[[Draw], Case]:
    def function(x: Array) -> Any:
        y = forward(x)
        return y, lambda dy: backward(dy, y if reads_output else x)

    return lambda d: (function, [2 * d.normal(d.size(), d.size())])


def _with_parameters(forward: Any, backward: Any, inputs: list[Array], *rest: Any) -> Case:
    """forward(x, weight, ..., *rest), and backward(dy, x, weight, dweight, ..., *rest)"""

    def function(x: Array, *parameters: Array) -> Any:
        grads = _zeros(*parameters)
        return forward(x, *parameters, *rest), lambda dy: (
            backward(dy, x, parameters[0], *grads, *rest),
            *grads,
        )

    return function, inputs


def linear(d: Draw) -> Case:
    i, o = d.size(), d.size()
    inputs = [d.normal(d.size(), i), d.normal(i, o), d.normal(o)]
    return _with_parameters(ops.linear, ops.linear_backward, inputs)


def linears(d: Draw) -> Case:
    def function(x: Array, *parameters: Array) -> Any:
        weights, biases = parameters[:2], parameters[2:]

        def backward(dy: Array) -> Any:
            dys = dy[:, :first], dy[:, first:]
            dweights, dbiases = tuple(_zeros(*weights)), tuple(_zeros(*biases))
            return ops.linears_backward(dys, x, weights, dweights, dbiases), *dweights, *dbiases

        return array_module(x).concatenate(ops.linears(x, weights, biases), axis=1), backward

    i, first, second = d.size(), d.size(), d.size()
    shapes = (d.size(), i), (i, first), (i, second), (first,), (second,)
    return function, [d.normal(*shape) for shape in shapes]


def dot_rows(d: Draw) -> Case:
    width = d.size()
    inputs = [d.normal(d.size(), width), d.normal(d.size(), width)]
    return _with_parameters(ops.dot_rows, ops.dot_rows_backward, inputs)


def rms_norm(d: Draw) -> Case:
    width = d.size()
    inputs = [d.normal(d.size(), width), d.normal(width)]
    return _with_parameters(ops.rms_norm, ops.rms_norm_backward, inputs, 1e-5)


def layer_norm(d: Draw) -> Case:
    width = d.size()
    inputs = [d.normal(d.size(), width), d.normal(width), d.normal(width)]
    return _with_parameters(ops.layer_norm, ops.layer_norm_backward, inputs, 1e-5)


def layer_norm_relu(d: Draw) -> Case:
    """Inside a residual connection, so that `skip` is checked too."""

    def function(x: Array, gain: Array, bias: Array) -> Any:
        y = ops.layer_norm_relu(x, gain, bias, 1e-5)

        def backward(dy: Array) -> Any:
            dgain, dbias = _zeros(gain, bias)
            return ops.layer_norm_backward(dy, x, gain, dgain, dbias, 1e-5, dy, y), dgain, dbias

        return x + y, backward

    width = d.size()
    return function, [d.normal(d.size(), width), d.normal(width), d.normal(width)]


def power_norm(d: Draw) -> Case:
    def function(x: Array, gain: Array, bias: Array) -> Any:
        power, grads = (x * x).mean(axis=0), _zeros(gain, bias)

        def backward(dy: Array) -> Any:
            dx, _ = ops.power_norm_backward(dy, x, gain, grads[0], grads[1], power, None, 1e-5)
            return dx, *grads

        return ops.power_norm(x, gain, bias, power, 1e-5), backward

    width = d.size()
    return function, [d.normal(d.size(2), width), d.normal(width), d.normal(width)]


def convolve(d: Draw) -> Case:
    window, packing, i, o = d.window(), d.packing(shortest=0, longest=12), d.size(), d.size()
    inputs = [d.normal(packing.tokens, i), d.normal(window.kernel, i, o), d.normal(o)]
    return _with_parameters(ops.convolve, ops.convolve_backward, inputs, packing, window)


def gather_rows(d: Draw) -> Case:
    rows = d.size()
    index = d.ids(d.size(2, 9), rows, -1)

    def function(x: Array) -> Any:
        return ops.gather_rows(x, index), lambda dy: ops.scatter_rows(dy, index, rows)

    return function, [d.normal(rows, d.size())]


def sequence_mean(d: Draw) -> Case:
    packing = d.packing()

    def function(x: Array) -> Any:
        return ops.sequence_mean(x, packing), lambda dy: ops.sequence_mean_backward(dy, packing)

    return function, [d.normal(packing.tokens, d.size())]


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


def _heads(d: Draw) -> tuple[list[Array], tuple[Packing, Packing, int, bool]]:
    queries, heads, causal = d.packing(), d.size(1, 3), d.flag()
    keys, width = queries if causal else d.packing(len(queries), shortest=0), heads * d.size(1, 3)
    layout = queries, keys, heads, causal
    return [d.normal(p.tokens, width) for p in (queries, keys, keys)], layout


def attention(d: Draw) -> Case:
    inputs, layout = _heads(d)

    def function(q: Array, k: Array, v: Array) -> Any:
        y = ops.attention(q, k, v, *layout)
        return y, lambda dy: ops.attention_backward(dy, q, k, v, *layout)

    return function, inputs


def one_head(d: Draw) -> Case:
    queries, width, causal = d.size(), d.size(), d.flag()
    inputs = [d.normal(queries, width), *d.normal(2, queries + d.size(0), width)]
    return lambda q, k, v: attend_one_head(q, k, v, causal), inputs


def repeat_heads(d: Draw) -> Case:
    layout = d.size(1, 3), d.size(1, 3)

    def function(x: Array) -> Any:
        return ops.repeat_heads(x, *layout), lambda dy: ops.repeat_heads_backward(dy, *layout)

    return function, [d.normal(d.size(), d.size(1, 3) * layout[0])]


def attention_scores(d: Draw) -> Case:
    inputs, (queries, keys, heads, causal) = _heads(d)

    def function(q: Array, k: Array) -> Any:
        xp = array_module(q)
        seen = visible(xp, queries, keys, causal)  # a hidden score is a constant
        scores = xp.where(seen, ops.attention_scores(q, k, queries, keys, heads, causal), 0)
        return scores, lambda ds: ops.attention_scores_backward(ds * seen, q, k, queries, keys)

    return function, inputs[:2]


def attention_mix(d: Draw) -> Case:
    (_, _, values), (queries, keys, heads, _) = _heads(d)

    def function(a: Array, v: Array) -> Any:
        y = ops.attention_mix(a, v, queries, keys)
        return y, lambda dy: ops.attention_mix_backward(dy, a, v, queries, keys)

    return function, [d.normal(len(keys), heads, queries.grid.shape[1], keys.grid.shape[1]), values]


def cross_entropy(d: Draw) -> Case:
    rows, size, smoothing = d.size(), d.size(2), d.choice([0.0, 0.1])
    targets = d.ids(rows, size)

    def function(logits: Array) -> Any:
        losses = ops.cross_entropy(logits, targets, smoothing)
        return losses, lambda dy: ops.cross_entropy_backward(dy, logits, targets, smoothing)

    return function, [3 * d.normal(rows, size)]


def cross_entropy_with_gradient(d: Draw) -> Case:
    rows, size, smoothing = d.size(), d.size(2), d.choice([0.0, 0.1])
    targets, shares = d.ids(rows, size), d.rng.random(rows)

    def function(logits: Array) -> Any:
        total, dlogits = ops.cross_entropy_with_gradient(logits, targets, shares, smoothing)
        return total, lambda dy: dy * dlogits

    return function, [3 * d.normal(rows, size)]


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


def gru_step(d: Draw) -> Case:
    def function(*inputs: Array) -> Any:
        return ops.gru_step(*inputs), lambda dy: ops.gru_step_backward(dy, *inputs)

    rows, width = d.size(), d.size()
    return function, [*d.normal(2, rows, 3 * width), d.normal(rows, width)]


def monotonic_step(d: Draw) -> Case:
    def function(*inputs: Array) -> Any:
        return ops.monotonic_step(*inputs), lambda dy: ops.monotonic_step_backward(dy, *inputs)

    return function, list(d.rng.random((2, d.size(), d.size())))


OP_CASES: dict[str, Callable[[Draw], Case]] = {
    "relu": _elementwise(ops.relu, ops.relu_backward, True),
    "gelu": _elementwise(ops.gelu, ops.gelu_backward, False),
    "silu": _elementwise(ops.silu, ops.silu_backward, False),
    "tanh": _elementwise(ops.tanh, ops.tanh_backward, True),
    "sigmoid": _elementwise(ops.sigmoid, ops.sigmoid_backward, True),
    "softmax": _elementwise(ops.softmax, ops.softmax_backward, True),
} | {
    case.__name__: case
    for case in (
        linear, dot_rows, gather_rows, dropout, rms_norm, layer_norm, power_norm, rotate,
        attention_scores, attention_mix, attention, convolve, cross_entropy, ctc, gru_step,
        monotonic_step, linears, layer_norm_relu, one_head, repeat_heads,
        cross_entropy_with_gradient, sequence_mean, squared_error,
        alignments, scatter_log_sum_exp,
    )
}  # fmt: skip
