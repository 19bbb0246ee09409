"""Arrays over memory that a kernel already has, made in a few instructions."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .jit import ROWS_OUT
from .simd import FLOATS, I64, LANES


def rows_over(context: Any, builder: Any, data: Any, rows: Any, columns: Any) -> Any:
    """Emit a contiguous float32 matrix at the address `data`."""
    array = context.make_array(ROWS_OUT)(context, builder)
    context.populate_array(
        array,
        data=builder.bitcast(data, ir.FloatType().as_pointer()),
        shape=[rows, columns],
        strides=[builder.mul(columns, I64(4)), I64(4)],
        itemsize=4,
        meminfo=None,
    )
    return array._getvalue()


def on_stack(size: int) -> Any:
    """A function (rows, columns) that gives a matrix of up to `size` numbers, on the stack."""

    def room(_: Any, rows: Any, columns: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            with builder.goto_entry_block():
                memory = builder.alloca(FLOATS, -(-size // LANES))
            memory.align = 64
            if context.enable_boundscheck:
                cgutils.do_boundscheck(context, builder, builder.mul(*values), I64(size + 1))
            return rows_over(context, builder, memory, *values)

        return ROWS_OUT(types.int64, types.int64), generate

    return intrinsic(room)


@intrinsic  # type: ignore[untyped-decorator]
def matrix(_: Any, x: Any, start: Any, rows: Any, columns: Any) -> Any:
    """x.ravel()[start:][: rows * columns].reshape(rows, columns), for a contiguous x"""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        whole, (start, rows, columns) = (
            context.make_array(x)(context, builder, values[0]),
            values[1:],
        )
        if context.enable_boundscheck:
            stop = builder.add(start, builder.mul(rows, columns))
            cgutils.do_boundscheck(context, builder, stop, builder.add(whole.nitems, I64(1)))
        return rows_over(context, builder, builder.gep(whole.data, [start]), rows, columns)

    return ROWS_OUT(x, types.int64, types.int64, types.int64), generate
