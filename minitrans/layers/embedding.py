"""From ids to vectors with positions, and from vectors back to a score for each id."""

import numpy as np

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
    """y = scale * E[id[t],i]. Each token looks up its row of the table, by `ops.gather_rows`.
    dE += scale * onehot.T @ dy. A row collects the gradient of every token that read it.

    Ids have no gradient, so the backward pass returns None.
    With `tied_to`, the table is that layer's, and the gradients of both add up in it.
    """

    table: Parameter
    symbols = {"table": "E"}  # noqa: RUF012
    array_axes = {"table": "vocabulary outputs", "id": "tokens", "onehot": "tokens vocabulary"}  # noqa: RUF012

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

    def token_maps(self, ids: Ids, run: Run) -> dict[str, Array]:
        """For the pages: the rows that were read."""
        ids = np.minimum(ids.ravel(), self.table.shape[0] - 1)
        return {"id": ids, "onehot": ids[:, None] == np.arange(self.table.shape[0])}


class Unembedding(Layer):
    """`ops.dot_rows`, with a table of its own or tied to an embedding's.

    logits = x @ E.T. Each position gives every token of the vocabulary a score for coming next.
    dx = dlogits @ E. Gradient descent moves x towards the correct token's row, away from the rest.
    dE += dlogits.T @ x
    """

    symbols = {"table": "E", "y": "logits"}  # noqa: RUF012
    array_axes = {"table": "outputs inputs"}  # noqa: RUF012

    def __init__(self, size: int, width: int, tied_to: Embedding | None = None) -> None:
        own = Parameter((size, width), "table", std=width**-0.5)
        self.table = tied_to.table if tied_to else own

    def forward(self, x: Array, run: Run) -> tuple[Array, Backward]:
        def backward(dlogits: Array) -> Array:
            return ops.dot_rows_backward(dlogits, x, self.table.value, run.wanted(self.table))

        return ops.dot_rows(x, self.table.value), backward


class SinusoidalPositions(Layer):
    """y = x + P. Attention ignores order, so each position adds its own sines and cosines.
    dx = dy. A sum hands its gradient on unchanged.
    """

    @incremental
    def forward(self, x: Array, run: Run) -> tuple[Array, Backward]:
        return x + ops.sinusoids(run.packing_of(x).positions, x.shape[1], x), lambda dy: dy

    def token_maps(self, x: Array, run: Run) -> dict[str, Array]:
        return {"P": self.forward(np.zeros_like(x), run)[0]}


class LearnedPositions(Layer):
    """y = x + P. Attention ignores order, so each position adds its own row of a table.
    dx = dy. A sum hands its gradient on unchanged.
    dP += dy
    """

    symbols = {"table": "P"}  # noqa: RUF012
    array_axes = {"table": "positions inputs"}  # noqa: RUF012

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
    """Turn each head of a query or key by its position. Scores then depend on distance alone.

    y = x * cos + x[t,pair[i]] * sin. Features pair up, and `ops.rotate` turns each pair.
    dx = dy * cos - dy[t,pair[i]] * sin. The transpose of a rotation turns by the opposite angle.
    """

    array_axes = {"pair": "inputs"}  # noqa: RUF012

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

    def token_maps(self, x: Array, run: Run) -> dict[str, Array]:
        """For the pages: each feature's partner, cosine and signed sine."""
        cos, sin = ops.rotary_angles(run.packing_of(x).positions, self.head_width, x, self.base)
        heads = np.arange(x.shape[1]).reshape(-1, 2, self.head_width // 2)  # (heads, halves, pairs)
        cos, sin = np.hstack([cos, cos] * len(heads)), np.hstack([-sin, sin] * len(heads))
        return {"pair": heads[:, ::-1].ravel(), "cos": cos, "sin": sin}
