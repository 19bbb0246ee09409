"""Cases for the transducer's ops, and arguments for their kernels."""

from collections.abc import Callable
from typing import Any

from ...backend import Array, like
from ...ops import lattice, logs
from ...packing import Packing
from .draw import Draw


def _alignments_arguments(d: Draw, shortest: int = 0) -> list[Any]:
    tokens = d.packing()
    cells = Packing(d.packing(len(tokens), shortest).lengths[tokens.owners])
    before = -abs(d.normal(len(tokens), cells.grid.shape[1])) if d.flag() else None
    return [3 * d.normal(cells.tokens, 4), 3 * d.normal(cells.tokens), before, tokens, cells]


def _alignments_backward_arguments(d: Draw) -> list[Any]:
    arguments = _alignments_arguments(d)
    a, shares = lattice.alignments(*arguments)
    return [d.normal(len(a)), shares, *arguments[3:]]


def _scatter_arguments(d: Draw) -> list[Any]:
    count, rows = d.size(1, 20), d.size()
    return [5 * d.normal(count, d.choice([1, 3, 16, 33])), d.ids(count, rows), rows, -7.0]


def _scatter_backward_arguments(d: Draw) -> list[Any]:
    x, index, *rest = _scatter_arguments(d)
    y = logs.scatter_log_sum_exp(x, index, *rest)
    return [d.normal(*y.shape), y, x, index]


def alignments(d: Draw) -> Any:
    moves, emitted, before, *packings = _alignments_arguments(d, shortest=1)

    def function(moves: Array, emitted: Array) -> Any:
        start = None if before is None else like(before, moves)
        a, shares = lattice.alignments(moves, emitted, start, *packings)
        return a, lambda da: lattice.alignments_backward(da, shares, *packings)

    return function, [moves, emitted]


def scatter_log_sum_exp(d: Draw) -> Any:
    x, index, *rest = _scatter_arguments(d)

    def function(x: Array) -> Any:
        y = logs.scatter_log_sum_exp(x, index, *rest)
        return y, lambda dy: logs.scatter_log_sum_exp_backward(dy, y, x, index)

    return function, [x]


KERNEL_ARGUMENTS: dict[str, Callable[[Draw], list[Any]]] = {
    "alignments": _alignments_arguments,
    "alignments_backward": _alignments_backward_arguments,
    "scatter_log_sum_exp": _scatter_arguments,
    "scatter_log_sum_exp_backward": _scatter_backward_arguments,
}
