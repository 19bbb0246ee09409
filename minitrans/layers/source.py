"""Ways to read the encoder's output without attention."""

from .. import ops
from ..backend import Array
from ..ops.rows import token_rows
from .base import Backward, Layer
from .cache import incremental
from .run import Memory, Run


def source_mean(memory: Memory) -> tuple[Array, Backward]:
    """(sequences, width) the mean of each source's states. Its gradient goes to the memory."""
    packing = memory.packing

    def backward(dy: Array) -> None:
        dtokens = ops.sequence_mean_backward(dy, packing)
        ops.gather_rows_backward(dtokens, token_rows(packing), memory.grad())

    return ops.sequence_mean(memory.states, packing), backward


class AddSourceMean(Layer):
    """y[t] = x[t] + mean(memory). The memory is the encoder's output, a row per source token.
    dx = dy
    """

    @incremental
    def forward(self, x: Array, run: Run) -> tuple[Array, Backward]:
        owners = run.packing_of(x).owners
        mean, mean_backward = source_mean(run.require_memory())

        def backward(dy: Array) -> Array:
            mean_backward(ops.scatter_rows(dy, owners, len(mean)))
            return dy

        return x + ops.gather_rows(mean, owners), backward


class AddStretchedSource(Layer):
    """y[t] = x[t] + memory[round(t (S - 1) / (N - 1))]. S source states stretch over N slots.
    dx = dy
    """

    def forward(self, x: Array, run: Run) -> tuple[Array, Backward]:
        memory = run.require_memory()
        rows = run.packing_of(x).stretched_rows(memory.packing)

        def backward(dy: Array) -> Array:
            ops.gather_rows_backward(dy, rows, memory.grad())
            return dy

        return x + ops.gather_rows(memory.states, rows), backward
