"""The gated recurrent unit, with backpropagation through time."""

from itertools import pairwise

import numpy as np

from .. import ops
from ..backend import Array, array_module
from ..packing import Packing
from .base import Backward, Layer
from .basic import Linear
from .cache import incremental
from .run import Run


class Timeline:
    """A packed batch in the order of time, longest sequence first, so that the sequences which
    are still going at a step are the first ones of the step before."""

    def __init__(self, packing: Packing, reverse: bool = False) -> None:
        self.order = np.argsort(-packing.lengths, kind="stable")
        lengths, t = packing.lengths[self.order], np.arange(packing.longest)[:, None]
        going = t < lengths  # (steps, sequences)
        self.rows = (packing.starts[self.order] + (lengths - 1 - t if reverse else t))[going]
        self.back = np.argsort(self.rows)
        self.steps = [slice(*ends) for ends in pairwise([0, *going.sum(axis=1).cumsum().tolist()])]


class GRU(Layer):
    """y[t] = gru_step(x[t] W + b, y[t - 1] U + c, y[t - 1]). The state y starts as zeros."""

    def __init__(self, inputs: int, width: int, reverse: bool = False) -> None:
        self.width, self.reverse = width, reverse
        self.from_x, self.from_h = Linear(inputs, 3 * width), Linear(width, 3 * width)

    @incremental
    def forward(self, x: Array, run: Run) -> tuple[Array, Backward]:
        xp = array_module(x)
        packing = run.packing_of(x)
        time = packing.remember(("time", self.reverse), lambda: Timeline(packing, self.reverse))
        from_x, from_x_backward = self.from_x(ops.gather_rows(x, time.rows), run)
        h = xp.zeros((len(packing), self.width), x.dtype)
        if run.cache is not None:
            key = run.cache.numbered(self, packing)
            h = run.cache.states.get(key, h)
        states = xp.empty((len(x), self.width), x.dtype)  # in the order of time
        steps = []
        for step in time.steps:
            h = h[: step.stop - step.start]
            from_h, from_h_backward = self.from_h(h, run)
            steps.append((step, from_h, from_h_backward, h))
            states[step] = h = ops.gru_step(from_x[step], from_h, h)
        if run.cache is not None:
            run.cache.states[key] = h

        def backward(dy: Array) -> Array:
            dstates = ops.gather_rows(dy, time.rows)
            dfrom_x = xp.empty_like(from_x)
            dlater = dstates[:0]  # what the next step sends back
            for step, from_h, from_h_backward, before in reversed(steps):
                dh = dstates[step]
                dh[: len(dlater)] += dlater
                dfrom_x[step], dfrom_h, dlater = ops.gru_step_backward(
                    dh, from_x[step], from_h, before
                )
                dlater += from_h_backward(dfrom_h)
            return ops.gather_rows(from_x_backward(dfrom_x), time.back)

        return ops.gather_rows(states, time.back), backward


class BidirectionalGRU(Layer):
    """y = y_rightward + y_leftward. Two GRUs read x, one in each direction."""

    def __init__(self, inputs: int, width: int) -> None:
        self.rightward, self.leftward = GRU(inputs, width), GRU(inputs, width, reverse=True)

    def forward(self, x: Array, run: Run) -> tuple[Array, Backward]:
        right, right_backward = self.rightward(x, run)
        left, left_backward = self.leftward(x, run)
        return right + left, lambda dy: right_backward(dy) + left_backward(dy)
