"""libcublasLt for the strict stand-in: its C interface, column-major, on host addresses."""

import ctypes as C

import numpy as np

from . import strict_streams as streams

NOT_SUPPORTED = 15
_objects = [None]  # a descriptor is its place here


def _create(made, **fields):
    made._obj.value = len(_objects)
    _objects.append(fields)


def _set(owner, attribute, value, size):
    assert size.value == C.sizeof(value._obj)
    _objects[owner.value][attribute] = value._obj.value


cublasLtCreate = cublasLtMatmulPreferenceCreate = _create
cublasLtMatrixLayoutSetAttribute = cublasLtMatmulDescSetAttribute = _set
cublasLtMatmulPreferenceSetAttribute = _set


def cublasLtMatmulDescCreate(made, compute, scale_type):
    assert scale_type == 0
    _create(made, tf32={68: False, 77: True}[compute])


def cublasLtMatrixLayoutCreate(made, kind, rows, columns, leading):
    assert (kind, leading.value) == (0, rows.value)
    assert min(rows.value, columns.value) > 0
    _create(made, rows=rows.value, columns=columns.value)


def cublasLtMatmulAlgoGetHeuristic(handle, operation, a, b, c, d, wishes, count, algorithm, found):
    """It refuses a bias for one row or column of weights, which PyTorch never asks of it."""
    weights = _objects[a.value]
    if _objects[operation.value][7] & 4 and 1 in (weights["rows"], weights["columns"]):
        return NOT_SUPPORTED
    algorithm[0] = _objects[wishes.value][5]  # the alignment that it may assume
    found._obj.value = 1
    return 0


def _numbers(address, count):
    return np.frombuffer((C.c_float * count).from_address(address), np.float32)


def _matrices(pointer, layout):
    layout = _objects[layout.value]
    count, rows, columns = layout.get(5, 1), layout["rows"], layout["columns"]
    assert layout.get(6, rows * columns) == rows * columns
    return _numbers(pointer.value, count * rows * columns).reshape(-1, columns, rows).swapaxes(1, 2)


def _tf32(x):
    return ((x.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32)


def cublasLtMatmul(
    handle, operation, alpha, a, la, b, lb, beta, c, lc, d, ld, algorithm, workspace, size, stream
):
    """D = epilogue(alpha op(A) op(B) + beta C)"""
    assert (stream.value or 0) == streams.get_current_stream().ptr
    assert all(pointer.value % algorithm[0] == 0 for pointer in (a, b, c, d))
    settings, alpha, beta = dict(_objects[operation.value]), alpha._obj.value, beta._obj.value
    a, b, c, d = map(_matrices, (a, b, c, d), (la, lb, lc, ld))
    a, b = (x.swapaxes(1, 2) if settings[turn] else x for x, turn in [(a, 3), (b, 4)])
    bias = _numbers(settings[8], d.shape[1])[:, None] if settings[7] & 4 else np.zeros(1, "f")

    def multiply():
        with np.errstate(all="ignore"):
            product = _tf32(a) @ _tf32(b) if settings["tf32"] else a @ b
            y = alpha * product + (beta * c if beta else 0) + bias
        d[...] = np.maximum(y, 0) if settings[7] & 2 else y

    reads = [a, b, bias, c] if beta else [a, b, bias]
    streams.submit("cublasLtMatmul", multiply, reads, [d, _numbers(workspace.value, 1)])
