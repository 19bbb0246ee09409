"""Launchers of rows.cu."""

import numpy as np

from .launch import Array, empty, launch


def gather_rows(x: Array, index: Array) -> Array:
    y = empty(len(index), x.shape[1])
    launch("gather_rows", x, index, y, x.shape[1], y.size)
    return y


def gather_rows_backward(dy: Array, index: Array, dx: Array) -> None:
    order = np.argsort(index, kind="stable")[np.count_nonzero(index < 0) :]
    targets, firsts = np.unique(index[order], return_index=True)
    bounds, width = np.append(firsts, len(order)), dx.shape[1]
    launch("collect_rows", dy, order, bounds, targets, dx, width, len(targets) * width)
