"""A SIMD register as a Numba value, so that a kernel can say `load(x, i, j) * 2`.

Loads and stores stop at the end of their row, so no kernel needs a loop for the remainder.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
AVX512 = "+avx512f" in FEATURES
AVX2 = "+avx2" in FEATURES
LANES = 16 if AVX512 else 8

I32, I64 = ir.IntType(32), ir.IntType(64)
FLOATS, INTS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(I32, LANES)
_MASK = ir.VectorType(ir.IntType(1), LANES)


class Vector(types.Type):  # type: ignore[misc]
    """LANES float32 values."""


VECTOR = Vector("Vector")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: Any) -> None:
        super().__init__(manager, vector, FLOATS)


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    """Emit a call to one of LLVM's own functions."""
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}")
    return builder.call(function, arguments)


def broadcast(builder: Any, scalar: Any) -> Any:
    empty = ir.Constant(ir.VectorType(scalar.type, LANES), ir.Undefined)
    return builder.shuffle_vector(builder.insert_element(empty, scalar, I32(0)), empty, INTS(None))


def multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return call(builder, f"fmuladd.v{LANES}f32", FLOATS, a, b, c)


def shuffle(builder: Any, a: Any, b: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(a, b, INTS(lanes))


def neighbours(level: int, odd: int) -> list[int]:
    """The even or odd lanes of two registers, in an order that is one instruction everywhere.

    The first two levels stay within groups of four lanes. The later ones move whole groups.
    """
    if level < 2:
        return [g + odd + lane for g in range(0, LANES, 4) for lane in (0, 2, LANES, LANES + 2)]
    return [g + lane for g in range(4 * odd, 2 * LANES, 8) for lane in range(4)]


def least(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.icmp_signed("<", a, b), a, b)


def counted(builder: Any, first: Any, count: int, stop: Any) -> list[Any]:
    """first, first + 1, ..., where the last one below `stop` repeats."""
    last = builder.sub(stop, I64(1))
    return [least(builder, builder.add(first, I64(r)), last) for r in range(count)]


class Matrix:
    """Emits the memory accesses to a two-dimensional array."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        array = context.make_array(kind)(context, builder, value)
        self.context, self.builder, self.data = context, builder, array.data
        self.rows, self.columns = cgutils.unpack_tuple(builder, array.shape)
        self.row_stride, self.column_stride = cgutils.unpack_tuple(builder, array.strides)

    def pointer(self, i: Any, j: Any, to: Any, adjacent: bool = True) -> Any:
        if self.context.enable_boundscheck:
            cgutils.do_boundscheck(self.context, self.builder, i, self.rows, 0)
        return self._address(i, j, to, adjacent)

    def prefetch(self, i: Any, j: Any) -> None:
        """A hint to the cache. It reads nothing, so it may point past the array."""
        address = self._address(i, j, ir.IntType(8), adjacent=False)
        call(self.builder, "prefetch.p0", ir.VoidType(), address, I32(0), I32(2), I32(1))

    def _address(self, i: Any, j: Any, to: Any, adjacent: bool) -> Any:
        builder = self.builder
        stride = I64(4) if adjacent else self.column_stride
        offset = builder.add(builder.mul(i, self.row_stride), builder.mul(j, stride))
        start = builder.bitcast(self.data, ir.IntType(8).as_pointer())
        return builder.bitcast(builder.gep(start, [offset]), to.as_pointer())

    def _check_column(self, j: Any) -> None:
        if self.context.enable_boundscheck:
            cgutils.do_boundscheck(self.context, self.builder, j, self.columns, 1)

    def element(self, i: Any, j: Any) -> Any:
        self._check_column(j)
        return self.builder.load(self.pointer(i, j, ir.FloatType(), adjacent=False))

    def load_whole(self, i: Any, j: Any) -> Any:
        self._check_column(self.builder.add(j, I64(LANES - 1)))
        return self.builder.load(self.pointer(i, j, FLOATS), align=4)

    def store_whole(self, i: Any, j: Any, value: Any) -> None:
        self._check_column(self.builder.add(j, I64(LANES - 1)))
        self.builder.store(value, self.pointer(i, j, FLOATS), align=4)

    def _inside(self, j: Any) -> tuple[Any, Any]:
        """Whether every lane from column j on lies in the row, and which ones do."""
        builder = self.builder
        count = least(builder, builder.sub(self.columns, j), I64(LANES))
        limit = broadcast(builder, builder.trunc(count, I32))
        mask = builder.icmp_signed("<", INTS(list(range(LANES))), limit)
        return builder.icmp_signed("==", count, I64(LANES)), mask

    def load_masked(self, i: Any, j: Any, fill: Any = None) -> Any:
        arguments = self.pointer(i, j, FLOATS), I32(4), self._inside(j)[1], fill or FLOATS(None)
        return call(self.builder, f"masked.load.v{LANES}f32.p0", FLOATS, *arguments)

    def load(self, i: Any, j: Any, fill: Any = None) -> Any:
        builder, pointer = self.builder, self.pointer(i, j, FLOATS)
        whole, _ = self._inside(j)
        result = cgutils.alloca_once(builder, FLOATS)
        with builder.if_else(whole, likely=True) as (then, otherwise):
            with then:
                builder.store(builder.load(pointer, align=4), result)
            with otherwise:
                builder.store(self.load_masked(i, j, fill), result)
        return builder.load(result)

    def store(self, i: Any, j: Any, value: Any) -> None:
        builder, pointer = self.builder, self.pointer(i, j, FLOATS)
        whole, mask = self._inside(j)
        with builder.if_else(whole, likely=True) as (then, otherwise):
            with then:
                builder.store(value, pointer, align=4)
            with otherwise:
                name = f"masked.store.v{LANES}f32.p0"
                call(builder, name, ir.VoidType(), value, pointer, I32(4), mask)


def along_row(builder: Any, columns: Any, emit: Callable[[Any, Any, Any], None]) -> None:
    """`emit(j, load, store)` for each register of a row. Only a ragged last one is masked."""
    whole = builder.and_(columns, I64(-LANES))
    with cgutils.for_range_slice(builder, I64(0), whole, I64(LANES)) as (j, _):
        emit(j, Matrix.load_whole, Matrix.store_whole)
    with builder.if_then(builder.icmp_signed("<", whole, columns), likely=False):
        emit(whole, Matrix.load_masked, Matrix.store)


def primitive(result: Any) -> Callable[[Callable[..., Any]], Any]:
    """Make a Numba function from `emit(builder, *arguments)`, which writes its LLVM code.

    Arrays arrive as `Matrix`, integers as 64 bits, and floats broadcast to every lane.
    """

    def decorate(emit: Callable[..., Any]) -> Any:
        def typer(_: Any, *kinds: Any) -> Any:
            def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
                values = cgutils.unpack_tuple(builder, packed[0])
                pairs = zip(kinds, values, strict=True)
                value = emit(builder, *(_unbox(context, builder, *pair) for pair in pairs))
                return context.get_dummy_value() if value is None else value

            return result(types.StarArgTuple(kinds)), generate

        typer.__name__ = typer.__qualname__ = emit.__name__
        return intrinsic(typer)

    return decorate


def _unbox(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if isinstance(kind, types.Array):
        return Matrix(context, builder, kind, value)
    if isinstance(kind, types.Integer):
        return context.cast(builder, value, kind, types.int64)
    if isinstance(kind, types.Float):
        return broadcast(builder, context.cast(builder, value, kind, types.float32))
    return value


def _define_operator(function: Any, instruction: str) -> None:
    def typer(a: Any, b: Any) -> Any:
        others = [kind for kind in (a, b) if kind != VECTOR]
        fits = len(others) < 2 and all(isinstance(kind, types.Float) for kind in others)
        return VECTOR if fits else None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        a, b = (_unbox(context, builder, *p) for p in zip(signature.args, values, strict=True))
        return getattr(builder, instruction)(a, b, flags=["contract"])

    type_callable(function)(lambda context: typer)
    for kinds in [(Vector, Vector), (Vector, types.Float), (types.Float, Vector)]:
        lower_builtin(function, *kinds)(generate)


for _function, _instruction in [
    (operator.add, "fadd"),
    (operator.iadd, "fadd"),
    (operator.sub, "fsub"),
    (operator.mul, "fmul"),
    (operator.truediv, "fdiv"),
]:
    _define_operator(_function, _instruction)


@primitive(VECTOR)
def load(builder: Any, x: Matrix, i: Any, j: Any, fill: Any = None) -> Any:
    """x[i, j : j + LANES], with `fill` (or zero) past the end of the row."""
    return x.load(i, j, fill)


@primitive(types.none)
def store(builder: Any, x: Matrix, i: Any, j: Any, value: Any) -> None:
    x.store(i, j, value)


@primitive(types.none)
def prefetch(builder: Any, x: Matrix, i: Any, j: Any) -> None:
    x.prefetch(i, j)


@primitive(VECTOR)
def splat(builder: Any, value: Any) -> Any:
    return value


@primitive(VECTOR)
def lane_numbers(builder: Any) -> Any:
    return FLOATS([float(lane) for lane in range(LANES)])


def _below(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`then` where a < b, and `otherwise` elsewhere, which includes NaN."""
    return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)


def _maximum(builder: Any, a: Any, b: Any) -> Any:
    return _below(builder, a, b, b, a)


below, maximum = primitive(VECTOR)(_below), primitive(VECTOR)(_maximum)


@primitive(types.boolean)
def any_reaches(builder: Any, value: Any, floor: Any) -> Any:
    """Whether some lane is at least `floor`, or is NaN."""
    lanes = builder.bitcast(builder.fcmp_unordered(">=", value, floor), ir.IntType(LANES))
    return builder.icmp_unsigned("!=", lanes, lanes.type(0))


def _reduce(builder: Any, value: Any, combine: Callable[[Any, Any], Any]) -> Any:
    distance = LANES // 2
    while distance:
        swapped = shuffle(builder, value, value, [lane ^ distance for lane in range(LANES)])
        value, distance = combine(value, swapped), distance // 2
    return builder.extract_element(value, I32(0))


@primitive(types.float32)
def lane_sum(builder: Any, value: Any) -> Any:
    return _reduce(builder, value, builder.fadd)


@primitive(types.float32)
def lane_max(builder: Any, value: Any) -> Any:
    return _reduce(builder, value, lambda a, b: _maximum(builder, a, b))


@primitive(VECTOR)
def exp(builder: Any, x: Any) -> Any:
    """e^x = 2^n e^r with |r| <= ln(2) / 2. It is 0 below -60, e^60 above 60, and keeps NaN."""

    def constant(value: float) -> Any:
        return FLOATS([value] * LANES)

    x = _below(builder, constant(60.0), x, constant(60.0), x)
    rounder = constant(1.5 * 2**23 + 127)  # adding it leaves n + 127 in the low bits
    biased = multiply_add(builder, x, constant(1.4426950408889634), rounder)
    n = builder.fsub(biased, rounder)
    r = multiply_add(builder, n, constant(-0.693359375), x)  # ln(2) in two pieces
    r = multiply_add(builder, n, constant(2.12194440e-4), r)
    series = constant(1 / 720)
    for factorial in (120, 24, 6, 2, 1, 1):
        series = multiply_add(builder, series, r, constant(1 / factorial))
    power = builder.shl(builder.bitcast(biased, INTS), INTS([23] * LANES))
    result = builder.fmul(series, builder.bitcast(power, FLOATS))
    return _below(builder, x, constant(-60.0), constant(0.0), result)
