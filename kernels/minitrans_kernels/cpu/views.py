"""Arrays over memory that a kernel already has, made in a few instructions."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .jit import ROWS_OUT
from .simd import I64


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
