"""What a step of a program is, and where its arrays lie: each is a buffer in an arena."""

from enum import IntEnum
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from .jit import ROWS_OUT, Array, helper
from .views import rows_over


class Opcode(IntEnum):
    LINEAR = 0  # y = x a + b
    DOT_ROWS = 1  # y = x a^T
    NORM = 2  # y = a norm(x) + b, with an epsilon of `number`; RMSNorm if there is no b
    ACTIVATE = 3  # y = the activation number `size`
    ELEMENTWISE = 4  # y = the function number `size` of x, a and b, which may be one row or column
    ROTATE = 5  # y = x, turned by the cosines a and the sines b
    COLUMNS = 6  # y = x[:, a]
    COPY = 7  # y[:, first : first + the width of x] = x
    SUM = 8  # of each `size` neighbouring columns of x
    MAX = 9
    KEEP = 10  # x joins the rows that y keeps
    BY_ID = 11  # y = a[id]
    BY_POSITION = 12  # y = a[position]
    ALIGNED = 13  # y = the source's row of a at this position, and zeros past its end
    LAST = 14  # y = each sequence's last row of x
    TAPS = 15  # y = x at position + first, and then every `size`; a keeps the earlier ones
    ATTEND = 16  # x reads the keys a and values b with `size` heads, causally if `first`
    ATTEND_KEPT = 17  # the same past position 0, where a and b keep every key and value
    CROSS = 18  # cross-attention: the same, where a and b are the source's


class Arena(IntEnum):
    FIXED = 0  # a constant, at its own address
    WORK = 1  # a row for each token
    LAST = 2  # the same memory, with a row for each sequence
    SOURCE = 3  # the encoder's work
    KEPT = 4  # a row for each token so far
    TABLE = 5  # a row for each position
    OUT = 6


Function = IntEnum(
    "Function",
    "add multiply subtract divide "
    "maximum minimum power less less_equal equal where sqrt exp log log1p sin cos floor",
)

# x, a, b and y are (arena, column, rows, width). A constant has its address for a column.
# `halves` may be a product's weights in bfloat16.
STEP = np.dtype(
    [(name, np.int64, 4) for name in ("x", "a", "b", "y", "halves")]
    + [(name, np.int64) for name in ("opcode", "size", "first")]
    + [("number", np.float32)],
    align=True,
)


@helper()
def locate(buffer: Array, arenas: Array) -> tuple[int, int, int]:
    """arenas[arena] is (address, the rows that each array has space for, the rows that it has)."""
    arena, column, rows, width = buffer[0], buffer[1], buffer[2], buffer[3]
    if arena == Arena.FIXED:
        return column, rows, width
    return arenas[arena, 0] + 4 * column * arenas[arena, 1], arenas[arena, 2], width


@intrinsic  # type: ignore[untyped-decorator]
def array_at(_: Any, location: Any) -> Any:
    """The matrix at (address, rows, columns)."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address, rows, columns = cgutils.unpack_tuple(builder, values[0])
        data = builder.inttoptr(address, ir.FloatType().as_pointer())
        return rows_over(context, builder, data, rows, columns)

    return ROWS_OUT(location), generate
