"""The forward algorithm of a transducer, in logarithms.

A cell (t, j) is target token t with the reader at source token j. `tokens` packs the targets, and
`cells` packs the source places of each target token. Three chances belong to a cell:

    b[j]: that the token before t was written at j
    r[j]: that the reader, on its way right, reaches j
    a[j]: that token t is written at j

After writing, the reader stays or leaves. At each place that it reaches, it stops or passes.

    r[j + 1] = b[j] leave[j] + r[j] pass[j]
    a[j] = b[j] stay[j] + r[j] stop[j]
    the next b = a e / sum(a e), with e[j] the chance that what is written at j is token t
"""

from typing import Any

import numpy as np

from ..backend import Array, Ids, array_module
from ..packing import Packing
from .contract import op, require
from .logs import NEVER, log_add
from .loss import log_softmax
from .rows import gather_rows


def _check(x: Array, columns: int, tokens: Packing, cells: Packing) -> None:
    require(x.shape == (cells.tokens, columns), f"each cell needs a row of {columns}")
    sizes = cells.lengths[tokens.starts[tokens.owners]] if len(cells) == tokens.tokens else -1
    require(tokens.end_to_end and (cells.lengths == sizes).all(), "each target needs one source")


def _check_moves(moves: Array, _: Array, before: Any, tokens: Packing, cells: Packing) -> None:
    _check(moves, 4, tokens, cells)
    fits = before is None or (len(before) == len(tokens) and before.shape[1] >= cells.grid.shape[1])
    require(fits, "the earlier places do not fit the sources")


@op(_check_moves, moves="c m", emitted="c", before="n s?")
def alignments(
    moves: Array, emitted: Array, before: Array | None, tokens: Packing, cells: Packing
) -> tuple[Array, Array]:
    """log a, from the logarithms of the moves, of e, and of the first b (None at a target's start).

    The moves are leave, stop, stay and pass. The second result is (cells, 5), for the backward
    pass: each move's share of its sum, and b.
    """
    xp, size = array_module(moves), cells.grid.shape[1]
    moves, emitted = padded(moves, cells.grid), padded(emitted[:, None], cells.grid)[..., 0]
    a = xp.empty_like(emitted)  # (tokens, S)
    shares = xp.empty((*a.shape, 5), a.dtype)
    for t in range(tokens.longest):
        going = np.flatnonzero(tokens.lengths > t)
        rows = xp.asarray(tokens.starts[going] + t)
        leave, stop, stay, passing = moves[rows].transpose(2, 0, 1)  # each (going, S)
        r = xp.full((len(going), size + 1), NEVER, a.dtype)
        if t > 0:
            b = posterior(a[rows - 1], emitted[rows - 1])
        elif before is not None:
            b = before[xp.asarray(going), :size]
        else:  # nothing is written yet, and the reader is on its way to the first place
            b, r[:, 0] = xp.full(leave.shape, NEVER, a.dtype), 0
        for j in range(size):
            r[:, j + 1] = log_add(b[:, j] + leave[:, j], r[:, j] + passing[:, j])
        r, r_next = r[:, :-1], r[:, 1:]
        a[rows] = here = log_add(b + stay, r + stop)
        logs = [b + leave - r_next, r + stop - here, b + stay - here, r + passing - r_next, b]
        shares[rows] = xp.exp(xp.stack(logs, axis=2))
    return _packed(a, cells), _packed(shares, cells)


@op(lambda da, shares, *packings: _check(shares, 5, *packings), da="c", shares="c m")
def alignments_backward(
    da: Array, shares: Array, tokens: Packing, cells: Packing
) -> tuple[Array, Array]:
    """(dmoves, demitted), from the last token to the first, and from right to left.

    The gradient of each sum goes to its two terms by their shares.
    """
    xp, size = array_module(da), cells.grid.shape[1]
    da, shares = padded(da[:, None], cells.grid, 0)[..., 0], padded(shares, cells.grid, 0)
    dmoves = xp.empty((*da.shape, 4), da.dtype)  # (tokens, S, 4)
    demitted = xp.zeros_like(da)
    for t in reversed(range(tokens.longest)):
        rows = xp.asarray(tokens.starts[tokens.lengths > t] + t)
        left, stopped, stayed, passed, b = shares[rows].transpose(2, 0, 1)  # each (going, S)
        dhere = da[rows] + demitted[rows]  # a and e reach the next b only as their product
        dstop, dstay = dhere * stopped, dhere * stayed
        dr = xp.zeros((len(rows), size + 1), da.dtype)
        for j in reversed(range(size)):
            dr[:, j] = dstop[:, j] + dr[:, j + 1] * passed[:, j]
        dleave, dpass = dr[:, 1:] * left, dr[:, 1:] * passed
        dmoves[rows] = xp.stack([dleave, dstop, dstay, dpass], axis=2)
        if t > 0:
            db = dleave + dstay
            demitted[rows - 1] = db - b * db.sum(axis=1, keepdims=True)
    return _packed(dmoves, cells), _packed(demitted, cells)


def posterior(a: Array, emitted: Array) -> Array:
    """(sequences, S) log b. A token that no place can write says nothing of where the reader is."""
    joint = a + emitted
    possible = joint.real.max(axis=1, keepdims=True) > NEVER / 2
    return log_softmax(array_module(a).where(possible, joint, a))


def padded(x: Array, grid: Ids, fill: float = NEVER) -> Array:
    """(cells, d) -> (tokens, S, d), with `fill` past each source's end"""
    xp, rows = array_module(x), gather_rows(x, grid.ravel()).reshape(*grid.shape, x.shape[1])
    return xp.where(xp.asarray(grid >= 0)[:, :, None], rows, fill) if fill else rows


def _packed(x: Array, cells: Packing) -> Array:
    xp = array_module(x)
    return x[xp.asarray(cells.owners), xp.asarray(cells.places)]
