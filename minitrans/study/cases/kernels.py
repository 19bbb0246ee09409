"""Holds every kernel to its op, on awkward shapes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ... import ops
from ...backend import Array, kernels_for, load_device, to_host, use_kernels
from ...ops import lattice, logs, updates  # noqa: F401  (updates registers its ops)
from ...ops.contract import OPS
from ...packing import Packing
from ..checking.verdict import Check
from .draw import Draw
from .ops import alignments_arguments, ctc_layout, scatter_arguments

_AWKWARD = [1, 2, 3, 7, 16, 17, 31, 32, 33, 48, 64, 65, 100]


def _size(d: Draw, *more: int) -> int:
    return d.choice([*_AWKWARD, *more])


def _attention(d: Draw) -> list[Any]:
    queries = d.packing(shortest=0, longest=d.choice([1, 9, 70]))
    heads, causal = d.size(1, 3), d.flag()
    keys = Packing(d.ids(len(queries), d.choice([3, 40, 300])) + causal * queries.lengths)
    rows, width = keys.tokens, heads * _size(d)
    if not causal and d.flag():  # as in a beam, where sequences share their keys
        keys = keys.select(d.ids(len(keys), len(keys)))
    q, k, v = d.normal(queries.tokens, width), d.normal(rows, width), d.normal(rows, width)
    return [q, k, v, queries, keys, heads, causal, _maybe(d, len(q), heads)]


def _attention_backward(d: Draw) -> list[Any]:
    inputs = _attention(d)  # the last is the logsumexp, which the forward pass fills, or None
    y = None if inputs[-1] is None else ops.attention(*inputs)
    return [d.normal(*inputs[0].shape), *inputs[:-1], y, inputs[-1]]


def _maybe(d: Draw, *shape: int) -> Array | None:
    return d.choice([d.normal(*shape), None])


def _linears(d: Draw, n: int, i: int, backward: bool) -> list[Any]:
    widths = [_size(d) for _ in range(d.size(1, 3))]
    weights = tuple(d.normal(i, o) for o in widths)
    biases = tuple(_maybe(d, o) for o in widths)
    if not backward:
        return [d.normal(n, i), weights, biases]
    dys = tuple(d.normal(n, o) for o in widths)
    return [dys, d.normal(n, i), weights, tuple(_maybe(d, i, o) for o in widths), biases]


def _convolution(d: Draw, backward: bool) -> list[Any]:
    window, packing = d.window(), d.packing(shortest=0, longest=d.choice([9, 1500]))
    shape = window.kernel, _size(d), _size(d)
    x, bias = d.normal(packing.tokens, shape[1]), _maybe(d, shape[2])
    if not backward:
        return [x, d.normal(*shape), bias, packing, window]
    dy = d.normal(int(window.output_lengths(packing.lengths).sum()), shape[2])
    return [dy, x, d.normal(*shape), _maybe(d, *shape), bias, packing, window]


def _ctc(d: Draw) -> list[Any]:
    size = d.size(2, 9)
    slots, targets = ctc_layout(d, size, 12)
    return [ops.log_softmax(d.normal(slots.tokens, size)), slots, targets]


def _alignments_backward(d: Draw) -> list[Any]:
    inputs = alignments_arguments(d)
    a, shares = lattice.alignments(*inputs)
    return [d.normal(len(a)), shares, *inputs[3:]]


def _scatter_backward(d: Draw) -> list[Any]:
    x, index, *rest = scatter_arguments(d)
    y = logs.scatter_log_sum_exp(x, index, *rest)
    return [d.normal(*y.shape), y, x, index]


def arguments(name: str, d: Draw) -> list[Any]:
    """Random arguments for the op of that name."""
    n, i, o, r = _size(d, 0, 600), _size(d, 300), _size(d, 300), d.normal
    mask, smoothing = [d.choice([0.1, 0.5]), d.seed, d.choice([0, 5, 2**31])], d.choice([0.0, 0.1])
    pairs, scale = 2 * d.size(1, 3) * i, np.array([d.choice([1.0, 0.3, 0.0])])
    times = d.size(1, 3)
    matrices = [(0, i, o), (i * o, o, i), (2 * i * o, i, o)]

    def extras(width: int, count: int) -> list[Any]:
        return [_maybe(d, n, width) for _ in range(count)]

    table: dict[str, Callable[[], list[Any]]] = {
        "linear": lambda: [r(n, i), r(i, o), _maybe(d, o)],
        "linear_backward": lambda: [r(n, o), r(n, i), r(i, o), _maybe(d, i, o), _maybe(d, o)],
        "linear_activation": lambda: [r(n, i), r(i, o), _maybe(d, o), d.choice(["relu", "gelu"])],
        "linear_residual": lambda: [r(n, o), *table["linear"](), d.choice([0, 0.1]), *mask[1:]],
        "linears": lambda: _linears(d, n, i, False),
        "linears_backward": lambda: _linears(d, n, i, True),
        "dot_rows": lambda: [r(d.choice([n, d.size(1, 6)]), i), r(o, i)],
        "dot_rows_backward": lambda: [r(n, o), r(n, i), r(o, i), _maybe(d, o, i)],
        "gather_rows": lambda: [r(o, i), d.ids(n, o, -1)],
        "gather_rows_backward": lambda: [r(n, i), d.ids(n, o, -1), r(o, i)],
        "mix_rows": lambda: [r(o, i), d.ids(n, o, -1), r(n), d.ids(n, 5, -1), r(5, i)],
        "layer_norm": lambda: [r(n, i + 2) + 3, r(i + 2), r(i + 2), 1e-5],
        "layer_norm_backward": lambda: [*r(2, n, i + 3), *r(3, i + 3), 1e-5, *extras(i + 3, 2)],
        "rms_norm": lambda: [r(n, i), r(i), 1e-5],
        "rms_norm_backward": lambda: [*r(2, n, i + 2), *r(2, i + 2), 1e-5, *extras(i + 2, 1)],
        "dropout": lambda: [r(n, i), *mask],
        "add_dropout": lambda: [*r(2, n, i), *mask],
        "rotate": lambda: [r(n, pairs), *r(2, n, i)],
        "attention": lambda: _attention(d),
        "attention_backward": lambda: _attention_backward(d),
        "repeat_heads": lambda: [r(n, pairs), i, times],
        "repeat_heads_backward": lambda: [r(n, pairs * times), i, times],
        "convolve": lambda: _convolution(d, False),
        "convolve_backward": lambda: _convolution(d, True),
        "log_sum_exp": lambda: [20 * r(n, o)],
        "cross_entropy": lambda: [5 * r(n, o), d.ids(n, o), smoothing],
        "cross_entropy_backward": lambda: [r(n), 5 * r(n, o), d.ids(n, o), smoothing],
        "cross_entropy_with_gradient": lambda: [
            5 * r(n, o),
            d.ids(n, o),
            (d.rng.random(n) / max(n, 1)).tolist(),
            smoothing,
        ],
        "top_k": lambda: [np.round(20 * r(n, o)), d.size(1, min(o, 20))],
        "softmax": lambda: [20 * r(2, n, o)],
        "pick": lambda: [np.round(r(n, o)) ** 2, d.rng.random(n)],
        "ctc": lambda: _ctc(d),
        "alignments": lambda: alignments_arguments(d),
        "alignments_backward": lambda: _alignments_backward(d),
        "log_sum_exp_backward": lambda: [r(n), 5 + r(n), r(n, o), _maybe(d, n, o)],
        "scatter_log_sum_exp": lambda: scatter_arguments(d),
        "scatter_log_sum_exp_backward": lambda: _scatter_backward(d),
        "monotonic_step": lambda: list(d.rng.random((2, n, i))),
        "monotonic_step_backward": lambda: [r(n, i), *d.rng.random((2, n, i))],
        "gru_step": lambda: [*r(2, n, 3 * i), r(n, i)],
        "gru_step_backward": lambda: [r(n, i), *r(2, n, 3 * i), r(n, i)],
        "orthogonalize": lambda: [r(i, o)],
        "nesterov": lambda: [*r(2, n, i), scale, 0.9],
        "descend": lambda: [*r(2, n, i), scale, 0.01, 0.1],
        "clip_scale": lambda: [np.array([d.choice([0.0, 0.5, 3.0])]), d.choice([0.0, 1.0])],
        "muon": lambda: [*r(3, 3 * i * o), scale, matrices, 0.01, 0.1, 0.95],
        "sum_of_squares": lambda: [r(n * i)],
        "adamw": lambda: [*r(3, n * i), r(n * i) ** 2, scale, 0.01, 0.1, 0.9, 0.98, 1e-8, d.size()],
    }
    table["relu_linear_backward"] = table["linear_backward"]
    table["rotate_backward"] = table["rotate"]
    table["layer_norm_relu"] = table["layer_norm"]
    for activation in ("relu", "gelu", "erf_gelu", "silu", "tanh", "sigmoid"):
        table[activation] = lambda: [4 * r(n, i)]
        table[f"{activation}_backward"] = lambda: list(4 * r(2, n, i))
    return table[name]()


def _results(function: Callable[..., Any], values: list[Any], xp: Any, dtype: Any) -> list[Array]:
    """What a function returns, and what it leaves in its arguments."""
    arrays: list[Array] = []

    def convert(value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(convert, value))
        if not (isinstance(value, np.ndarray) and value.dtype.kind == "f"):
            return value
        arrays.append(xp.asarray(value.astype(np.float32).astype(dtype)))
        return arrays[-1]

    returned = function(*map(convert, values))
    outputs = returned if isinstance(returned, tuple) else [] if returned is None else [returned]
    return [to_host(x) for x in (*outputs, *arrays)]


def check_kernel(name: str, d: Draw) -> Check:
    """The float32 kernel on the device, against its op in float64 on the host."""
    xp, values = load_device(d.device), arguments(name, d)
    found = _results(kernels_for(xp)[name], values, xp, np.float32)
    with use_kernels(False):
        wanted = _results(OPS[name], values, np, np.float64)
    if name == "adamw" and not values[4][0]:  # a skipped step promises only the weights
        found, wanted = found[:1], wanted[:1]
    errors = [
        np.abs(a - b).max(initial=0) / np.abs(b).max(initial=1)
        if a.shape == b.shape and a.dtype in (np.float32, np.int64)
        else np.inf
        for a, b in zip(found, wanted, strict=True)
    ]
    worst = int(np.argmax(errors))
    return Check(f"{name} kernel", float(errors[worst]), "kernel", f"result {worst + 1}")
