"""Looking up rows, which is all that an embedding, a padding or a convolution's window does."""

import numpy as np

from ..backend import Array, Ids, array_module, like
from ..packing import Packing
from .contract import check_ids, op, require


@op(lambda x, index: check_ids(index, len(x), lowest=-1), x="m d")
def gather_rows(x: Array, index: Ids) -> Array:
    """y[i] = x[index[i]], and a row of zeros where the index is -1."""
    xp, found = array_module(x), np.flatnonzero(index >= 0)
    y = xp.zeros((len(index), x.shape[1]), x.dtype)
    y[xp.asarray(found)] = x[xp.asarray(index[found])]
    return y


@op(lambda dy, index, dx: check_ids(index, len(dx), len(dy), lowest=-1), dy="n d", dx="m d")
def gather_rows_backward(dy: Array, index: Ids, dx: Array) -> None:
    """dx[index[i]] += dy[i]: a row that was read twice gets both gradients.

    `dx[index] += dy` would keep only one of them.
    """
    xp, found = array_module(dy), np.flatnonzero(index >= 0)
    rows, dy = xp.asarray(index[found]), dy[xp.asarray(found)]
    xp.add.at(dx.real, rows, dy.real)
    if dx.dtype.kind == "c":  # in a gradient check; CuPy adds only real numbers this way
        xp.add.at(dx.imag, rows, dy.imag)


def _check_mix(x: Array, reads: Ids, weights: Array, writes: Ids, y: Array) -> None:
    check_ids(reads, len(x), len(weights), lowest=-1)
    check_ids(writes, len(y), len(weights), lowest=-1)


@op(_check_mix, x="m d", weights="n", y="r d")
def mix_rows(x: Array, reads: Ids, weights: Array, writes: Ids, y: Array) -> None:
    """y[writes[i]] += weights[i] x[reads[i]]: a sparse matrix times x. An index of -1 adds nothing.

    With the two indexes swapped, it is its own backward pass.
    """
    gather_rows_backward(weights[:, None] * gather_rows(x, reads), writes, y)


def token_rows(packing: Packing) -> Ids:
    """(tokens,) the row of each token, also where the sequences lie apart"""
    return packing.starts[packing.owners] + packing.places


@op(lambda x, packing: require(packing.extent <= len(x), "the packing does not fit x"), x="n d")
def sequence_mean(x: Array, packing: Packing) -> Array:
    """(sequences, width) the mean of each sequence's rows, and zeros for an empty one"""
    rows = x[: packing.tokens] if packing.end_to_end else gather_rows(x, token_rows(packing))
    sums = scatter_rows(rows, packing.owners, len(packing))
    return sums / like(np.maximum(packing.lengths, 1), x)[:, None]


@op(dy="s d")
def sequence_mean_backward(dy: Array, packing: Packing) -> Array:
    """(tokens, width) dx[t] = dy[the sequence of t] / its length"""
    return gather_rows(dy / like(np.maximum(packing.lengths, 1), dy)[:, None], packing.owners)


def scatter_rows(dy: Array, index: Ids, rows: int) -> Array:
    """The gradient of `gather_rows` as a new array of that many rows."""
    dx = array_module(dy).zeros((rows, dy.shape[1]), dy.dtype)
    gather_rows_backward(dy, index, dx)
    return dx
