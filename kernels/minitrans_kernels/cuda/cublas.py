"""Row-major matrix products through cuBLASLt, which may be captured. CuPy's own refuse to be."""

import ctypes as C
import importlib
import threading
from contextlib import suppress
from functools import cache
from typing import Any

from .device import Array, cupy, empty, queue

# From cublas_api.h and cublasLt.h
_FLOAT32, _COMPUTE_FLOAT32, _COMPUTE_TF32 = 0, 68, 77
_TURN_A, _TURN_B, _EPILOGUE, _BIAS_POINTER = 3, 4, 7, 8
_PLAIN, _RELU, _BIAS = 1, 2, 4  # epilogues
_BATCH_COUNT, _BATCH_STRIDE = 5, 6
_MOST_WORKSPACE, _ALIGNMENTS = 1, (5, 6, 7, 8)
_REFUSALS = 7, 15  # the statuses INVALID_VALUE and NOT_SUPPORTED

_WORKSPACE_BYTES = 32 << 20
_in_turn = threading.Lock()  # a plan holds the bias of the product that is being launched


@cache
def library() -> Any:
    found = importlib.import_module("cuda.pathfinder").load_nvidia_dynamic_lib("cublasLt")
    return C.CDLL(found.abs_path)


def _call(name: str, *arguments: Any) -> None:
    if status := getattr(library(), f"cublasLt{name}")(*arguments):
        kind = NotImplementedError if status in _REFUSALS else RuntimeError
        raise kind(f"cublasLt{name} gave status {status}")


def _create(kind: str, *arguments: Any) -> Any:
    made = C.c_void_p()
    _call(f"{kind}Create", C.byref(made), *arguments)
    return made


def _set(kind: str, owner: Any, attribute: int, value: Any) -> None:
    _call(f"{kind}SetAttribute", owner, attribute, C.byref(value), C.c_size_t(C.sizeof(value)))


def _pointer(x: Array) -> Any:
    return C.c_void_p(None if x is None else x.data.ptr)


@cache
def _handle() -> Any:
    return _create("")


@cache
def _workspace(stream_pointer: int) -> Any:
    """Products that run side by side must not share one."""
    return cupy().cuda.Memory(_WORKSPACE_BYTES)


def _layout(shape: tuple[int, ...]) -> Any:
    *stack, rows, columns = shape  # row-major (rows, columns) is column-major (columns, rows)
    sizes = C.c_uint64(columns), C.c_uint64(rows), C.c_int64(columns)
    made = _create("MatrixLayout", _FLOAT32, *sizes)
    if stack:
        _set("MatrixLayout", made, _BATCH_COUNT, C.c_int32(stack[0]))
        _set("MatrixLayout", made, _BATCH_STRIDE, C.c_int64(rows * columns))
    return made


@cache
def _plan(
    shapes: tuple[Any, ...], turn_a: bool, turn_b: bool, epilogue: int, tf32: bool, alignment: int
) -> tuple[Any, list[Any], Any] | None:
    """The descriptors and an algorithm for out^T = b^T a^T. `shapes` are those of b, a and out."""
    operation = _create("MatmulDesc", _COMPUTE_TF32 if tf32 else _COMPUTE_FLOAT32, _FLOAT32)
    for attribute, value in {_TURN_A: turn_b, _TURN_B: turn_a, _EPILOGUE: epilogue}.items():
        _set("MatmulDesc", operation, attribute, C.c_int32(value))
    _set("MatmulDesc", operation, _BIAS_POINTER, C.c_void_p(256 + alignment))  # never read
    wishes = _create("MatmulPreference")
    _set("MatmulPreference", wishes, _MOST_WORKSPACE, C.c_uint64(_WORKSPACE_BYTES))
    for attribute in _ALIGNMENTS:
        _set("MatmulPreference", wishes, attribute, C.c_uint32(alignment))
    layouts = [_layout(shape) for shape in (*shapes, shapes[-1])]
    algorithm = (C.c_uint64 * 12)()
    found = C.c_int()
    arguments = _handle(), operation, *layouts, wishes, 1, algorithm, C.byref(found)
    with suppress(NotImplementedError):
        _call("MatmulAlgoGetHeuristic", *arguments)
    return (operation, layouts, algorithm) if found.value else None


def product(
    a: Array, b: Array, turn_a: bool = False, turn_b: bool = False, *,
    out: Array = None, add: Array = None, alpha: float = 1.0, beta: float = 1.0,
    bias: Array = None, relu: bool = False,
) -> Array:  # fmt: skip
    """alpha a b + beta add + bias, for contiguous matrices or stacks of them, none of them empty"""
    if out is None:
        out = empty(*a.shape[:-2], a.shape[-1 if turn_a else -2], b.shape[-2 if turn_b else -1])
    aligned = all(x is None or x.data.ptr % 16 == 0 for x in (a, b, out, add, bias))
    epilogue = _BIAS * (bias is not None) + _RELU * relu or _PLAIN
    shapes = b.shape, a.shape, out.shape
    if plan := _plan(shapes, turn_a, turn_b, epilogue, queue().tf32, 16 if aligned else 4):
        operation, (b_layout, a_layout, add_layout, out_layout), algorithm = plan
        stream = cupy().cuda.get_current_stream().ptr
        with _in_turn, suppress(NotImplementedError):
            _set("MatmulDesc", operation, _BIAS_POINTER, _pointer(bias))
            _call(
                "Matmul", _handle(), operation,
                C.byref(C.c_float(alpha)), _pointer(b), b_layout, _pointer(a), a_layout,
                C.byref(C.c_float(0 if add is None else beta)),
                _pointer(out if add is None else add), add_layout, _pointer(out), out_layout,
                algorithm, C.c_void_p(_workspace(stream).ptr), C.c_size_t(_WORKSPACE_BYTES),
                C.c_void_p(stream),
            )  # fmt: skip
            return out

    # CuPy's product takes what cuBLASLt refuses. During a capture it raises an error.
    y = alpha * ((a.swapaxes(-1, -2) if turn_a else a) @ (b.swapaxes(-1, -2) if turn_b else b))
    out[...] = unfused_epilogue(y if add is None else y + beta * add, bias, relu)
    return out


def unfused_epilogue(y: Array, bias: Array, relu: bool) -> Array:
    y = y if bias is None else y + bias
    return cupy().maximum(y, 0) if relu else y
