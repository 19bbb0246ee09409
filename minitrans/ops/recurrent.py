"""One step of a recurrence: the GRU's gates, and monotonic attention."""

from ..backend import Array, array_module
from .activations import sigmoid, sigmoid_backward, tanh, tanh_backward
from .contract import op, require


def _check_gates(*arguments: Array) -> None:
    from_x, _, h = arguments[-3:]
    require(from_x.shape[1] == 3 * h.shape[1], "a GRU has three gates, each as wide as its state")


def _gates(from_x: Array, from_h: Array) -> tuple[Array, Array, Array]:
    width = from_x.shape[1] // 3
    both = sigmoid(from_x[:, : 2 * width] + from_h[:, : 2 * width])
    reset, keep = both[:, :width], both[:, width:]
    return reset, keep, tanh(from_x[:, 2 * width :] + reset * from_h[:, 2 * width :])


@op(_check_gates, from_x="n g", from_h="n g", h="n d")
def gru_step(from_x: Array, from_h: Array, h: Array) -> Array:
    """h' = z h + (1 - z) n, with r = sigmoid(xr + hr), z = sigmoid(xz + hz), n = tanh(xn + r hn)

    from_x = [xr, xz, xn] and from_h = [hr, hz, hn] are linear in the input and in the state.
    """
    _, keep, new = _gates(from_x, from_h)
    return new + keep * (h - new)


@op(_check_gates, dy="n d", from_x="n g", from_h="n g", h="n d")
def gru_step_backward(
    dy: Array, from_x: Array, from_h: Array, h: Array
) -> tuple[Array, Array, Array]:
    """(dfrom_x, dfrom_h, dh). dh = z dy is the road that lets gradients cross many steps."""
    xp, (reset, keep, new) = array_module(h), _gates(from_x, from_h)
    dnew = tanh_backward(dy * (1 - keep), new)
    dkeep = sigmoid_backward(dy * (h - new), keep)
    dreset = sigmoid_backward(dnew * from_h[:, 2 * h.shape[1] :], reset)
    dfrom_x = xp.concatenate([dreset, dkeep, dnew], axis=1)
    return dfrom_x, xp.concatenate([dreset, dkeep, dnew * reset], axis=1), dy * keep


def _reached(stop: Array, previous: Array) -> Array:
    """q[j] = (1 - p[j - 1]) q[j - 1] + a_previous[j]: the chance that the scan gets to j"""
    reached, passes = previous.copy(), 1 - stop
    for j in range(1, stop.shape[1]):
        reached[:, j] += passes[:, j - 1] * reached[:, j - 1]
    return reached


@op(stop="n s", previous="n s")
def monotonic_step(stop: Array, previous: Array) -> Array:
    """a = p q: where a scan stops, if it goes right from the last stop and stops with chance p."""
    return stop * _reached(stop, previous)


@op(da="n s", stop="n s", previous="n s")
def monotonic_step_backward(da: Array, stop: Array, previous: Array) -> tuple[Array, Array]:
    """(dp, da_previous), by dq[j] = p[j] da[j] + (1 - p[j]) dq[j + 1] from right to left"""
    dreached, passes, advantage = stop * da, 1 - stop, da.copy()
    for j in reversed(range(stop.shape[1] - 1)):
        dreached[:, j] += passes[:, j] * dreached[:, j + 1]
    advantage[:, :-1] -= dreached[:, 1:]  # of stopping here over going on
    return _reached(stop, previous) * advantage, dreached
