"""From ids to vectors with positions, and from vectors back to a score for each id."""

from .. import ops
from ..backend import Array, Ids
from ..errors import InputError
from ..ops.contract import check_ids
from ..ops.positions import BASE
from .base import Backward, Layer
from .cache import incremental
from .parameters import Parameter
from .run import Run


class Embedding(Layer):
    """y = scale E[id]. Ids have no gradient, so the backward pass returns None.

    With `tied_to`, the table is that layer's, and the gradients of both add up in it.
    """

    table: Parameter

    def __init__(
        self,
        size: int,
        width: int,
        scale: float = 1.0,
        tied_to: "Embedding | None" = None,
        std: float | None = None,
    ) -> None:
        std = 1 / scale if std is None else std
        self.table = tied_to.table if tied_to else Parameter((size, width), "table", std=std)
        self.scale = float(scale)

    def forward(self, ids: Ids, run: Run) -> tuple[Array, Backward]:
        check_ids(ids, self.table.shape[0])

        def backward(dy: Array) -> None:
            if (dtable := run.wanted(self.table)) is not None:
                ops.gather_rows_backward(dy * self.scale, ids, dtable)

        return ops.gather_rows(self.table.value, ids) * self.scale, backward


class Unembedding(Layer):
    """logits = x E^T, with a table of its own or tied to an embedding's"""

    def __init__(self, size: int, width: int, tied_to: Embedding | None = None) -> None:
        own = Parameter((size, width), "table", std=width**-0.5)
        self.table = tied_to.table if tied_to else own

    def forward(self, x: Array, run: Run) -> tuple[Array, Backward]:
        def backward(dlogits: Array) -> Array:
            return ops.dot_rows_backward(dlogits, x, self.table.value, run.wanted(self.table))

        return ops.dot_rows(x, self.table.value), backward


class SinusoidalPositions(Layer):
    """y = x + PE[position]"""

    @incremental
    def forward(self, x: Array, run: Run) -> tuple[Array, Backward]:
        return x + ops.sinusoids(run.packing_of(x).positions, x.shape[1], x), lambda dy: dy


class LearnedPositions(Layer):
    """y = x + P[position]"""

    def __init__(self, size: int, width: int) -> None:
        self.table = Parameter((size, width), "table", std=0.5)

    @incremental
    def forward(self, x: Array, run: Run) -> tuple[Array, Backward]:
        positions = run.packing_of(x).positions_below(self.table.shape[0])

        def backward(dy: Array) -> Array:
            if (dtable := run.wanted(self.table)) is not None:
                ops.gather_rows_backward(dy, positions, dtable)
            return dy

        return x + ops.gather_rows(self.table.value, positions), backward


class RotaryPositions(Layer):
    """Turn each head of a query or key by its position. Scores then depend on distance alone."""

    def __init__(self, head_width: int, base: float = BASE) -> None:
        if head_width % 2:
            raise InputError(f"rotary positions need an even head width, not {head_width}")
        self.head_width = head_width
        self.base = base

    @incremental
    def forward(self, x: Array, run: Run) -> tuple[Array, Backward]:
        packing = run.packing_of(x)
        cos, sin = packing.remember(
            ("rotary", self.head_width, self.base, x.dtype, type(x).__module__),
            lambda: ops.rotary_angles(packing.positions, self.head_width, x, self.base),
        )
        return ops.rotate(x, cos, sin), lambda dy: ops.rotate_backward(dy, cos, sin)
