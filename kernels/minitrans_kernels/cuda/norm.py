"""Launchers of norm.cu."""

from .launch import Array, empty, launch

_GROUP = 32  # rows that one thread sums for the gradients of the gain and the bias


def layer_norm(x: Array, gain: Array, bias: Array | None, eps: float) -> Array:
    y = empty(*x.shape)
    launch("norm_forward", x, gain, bias, y, float(eps), len(gain), len(x), warps=True)
    return y


def layer_norm_backward(
    dy: Array, x: Array, gain: Array, dgain: Array, dbias: Array | None, eps: float
) -> Array:
    (rows, width), groups = x.shape, -(-len(x) // _GROUP)
    dx, saved, partial = empty(rows, width), empty(rows, 2), empty(groups, 2, width)
    launch(
        "norm_backward",
        dy,
        x,
        gain,
        dx,
        saved,
        dbias is not None,
        float(eps),
        width,
        rows,
        warps=True,
    )
    launch("norm_parameters", dy, x, saved, partial, _GROUP, rows, width, groups * width)
    sums = partial.sum(axis=0)
    dgain += sums[0]
    if dbias is not None:
        dbias += sums[1]
    return dx


def rms_norm(x: Array, gain: Array, eps: float) -> Array:
    return layer_norm(x, gain, None, eps)


def rms_norm_backward(dy: Array, x: Array, gain: Array, dgain: Array, eps: float) -> Array:
    return layer_norm_backward(dy, x, gain, dgain, None, eps)
