"""LayerNorm and RMSNorm. RMSNorm is the case with no centring and no bias."""

import numpy as np

from .jit import BOOL, FLOAT, NOTHING, ROWS, ROWS_OUT, Array, helper, kernel
from .simd import LANES, below, lane_sum, load, maximum, prefetch, splat, store
from .views import on_stack

GROUP = 16  # statistics come for this many rows first, so that their square roots overlap
_stats_on_stack = on_stack(GROUP * 4)


@helper(ROWS, BOOL, FLOAT, ROWS_OUT)
def _statistics(x: Array, centre: bool, eps: float, out: Array) -> None:
    """out[i] = (mean, 1 / deviation) of row i."""
    width = x.shape[1]
    share = np.float32(1 / width)
    for i in range(len(x)):
        total = splat(0.0)
        if centre:
            for j in range(0, width, LANES):
                total += load(x, i, j)
        out[i, 0] = lane_sum(total) * share
    for i in range(len(x)):
        mean, squares = out[i, 0], splat(0.0)
        for j in range(0, width, LANES):
            centred = load(x, i, j, mean) - mean
            squares += centred * centred
        out[i, 1] = np.float32(1) / np.sqrt(lane_sum(squares) * share + eps)


@helper(ROWS, ROWS, ROWS, FLOAT, FLOAT, ROWS_OUT)
def _normalise(x: Array, gain: Array, bias: Array, eps: float, floor: float, y: Array) -> None:
    """A floor of 0 is a ReLU."""
    centre, stats = len(bias) > 0, _stats_on_stack(GROUP, 4)
    for top in range(0, len(x), GROUP):
        _statistics(x[top : top + GROUP], centre, eps, stats)
        for i in range(top, min(top + GROUP, len(x))):
            mean, scale = stats[i - top, 0], stats[i - top, 1]
            for j in range(0, x.shape[1], LANES):
                scaled = (load(x, i, j) - mean) * scale * load(gain, 0, j)
                store(y, i, j, maximum(scaled + load(bias, 0, j) if centre else scaled, floor))


@helper()
def normalise(x: Array, gain: Array, bias: Array, eps: float, y: Array) -> None:
    _normalise(x, gain, bias, eps, np.float32(-np.inf), y)


@kernel(ROWS, ROWS, ROWS, FLOAT, FLOAT, ROWS_OUT)
def _forward(x: Array, gain: Array, bias: Array, eps: float, floor: float, y: Array) -> None:
    _normalise(x, gain, bias, eps, floor, y)


@kernel(ROWS, ROWS, ROWS, FLOAT, ROWS, ROWS, ROWS_OUT, ROWS_OUT, ROWS_OUT)
def _backward(
    dy: Array, x: Array, gain: Array, eps: float, skip: Array, y: Array,
    dx: Array, dgain: Array, dbias: Array,
) -> None:  # fmt: skip
    """`skip`, `y` and `dbias` have no rows if they are not given."""
    stats = _stats_on_stack(GROUP, 4)
    centre, width = len(dbias) > 0, x.shape[1]
    share = np.float32(1 / width)
    for top in range(0, len(x), GROUP):
        _statistics(x[top : top + GROUP], centre, eps, stats)
        rows = range(top, min(top + GROUP, len(x)))
        for i in rows:
            mean, sum_g, sum_gx = stats[i - top, 0], splat(0.0), splat(0.0)
            for j in range(0, width, 16):  # x and y have left the cache since the forward pass
                prefetch(x, i + GROUP, j)
                prefetch(y, i + GROUP, j)
                prefetch(skip, i, j)
            for j in range(0, width, LANES):
                d = below(0.0, load(y, i, j), load(dy, i, j), 0.0) if len(y) else load(dy, i, j)
                store(dx, i, j, d)
                g = d * load(gain, 0, j)
                sum_g += g
                sum_gx += g * (load(x, i, j) - mean)
            stats[i - top, 2] = lane_sum(sum_g) * share if centre else np.float32(0)
            stats[i - top, 3] = lane_sum(sum_gx) * share * stats[i - top, 1]
        for j in range(0, width, LANES):
            gains, sum_d, sum_dz = load(gain, 0, j), splat(0.0), splat(0.0)
            for i in rows:
                mean, scale = stats[i - top, 0], stats[i - top, 1]
                mean_g, mean_gz = stats[i - top, 2], stats[i - top, 3]
                d, z = load(dx, i, j), (load(x, i, j) - mean) * scale
                through = (d * gains - mean_g - z * mean_gz) * scale
                store(dx, i, j, through + load(skip, i, j) if len(skip) else through)
                sum_d += d
                sum_dz += d * z
            store(dgain, 0, j, load(dgain, 0, j) + sum_dz)
            if centre:
                store(dbias, 0, j, load(dbias, 0, j) + sum_d)


def layer_norm(
    x: Array, gain: Array, bias: Array | None, eps: float, floor: float = -np.inf
) -> Array:
    y = np.empty_like(x)
    _forward(x, gain[None], NOTHING if bias is None else bias[None], eps, floor, y)
    return y


def layer_norm_relu(x: Array, gain: Array, bias: Array, eps: float) -> Array:
    return layer_norm(x, gain, bias, eps, floor=0.0)


def layer_norm_backward(
    dy: Array, x: Array, gain: Array, dgain: Array, dbias: Array | None, eps: float,
    skip: Array = None, y: Array = None,
) -> Array:  # fmt: skip
    dx = np.empty_like(x)
    skip = NOTHING if skip is None else skip
    y = NOTHING if y is None else y
    dbias = NOTHING if dbias is None else dbias[None]
    _backward(dy, x, gain[None], eps, skip, y, dx, dgain[None], dbias)
    return dx


def rms_norm(x: Array, gain: Array, eps: float) -> Array:
    return layer_norm(x, gain, None, eps)


def rms_norm_backward(
    dy: Array, x: Array, gain: Array, dgain: Array, eps: float, skip: Array = None
) -> Array:
    return layer_norm_backward(dy, x, gain, dgain, None, eps, skip)
