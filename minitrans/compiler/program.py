"""From a record of a model's whole pass to steps that the CPU runs on the newest tokens.

The calls on the source's rows run once. Of the rest, causal attention and convolution keep their
inputs for later tokens, and the last matrix product is taken for each sequence's last token alone.
"""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from minitrans_kernels.cpu.elementwise import ACTIVATIONS
from minitrans_kernels.cpu.program_halves import halve, halves_shape
from minitrans_kernels.cpu.program_steps import STEP, Arena, Function, Opcode

from ..backend import Array, aligned_empty
from ..limits import MAX_THREADS
from .lowering import lower
from .record import ELEMENTWISE, Call, Record, Value, expect
from .tables import PositionTables

_ABSENT = np.empty((0, 0))
_INDEXES = "ids", "aligned_rows"  # the steps that gather by them work them out


@dataclass(eq=False)
class Buffer:
    """Where an array lies. Its column in the work space is chosen when all the steps are known."""

    arena: Arena
    width: int
    column: int = -1
    constant: Array = ()  # a step holds only its address
    last_use: int = -1


class Program:
    """The steps of the `encoder` and the `decoder`, and the sizes that running them takes.

    A record of one layer has no source. Its program finds the input in the source's arena, and
    gives an output for every token.
    """

    def __init__(self, record: Record) -> None:
        self.record = record
        self.of_layer = any(call.op == "input" for call in record.calls)
        lowered = lower(record, last_only=not self.of_layer)
        (output,) = lowered.outputs
        of_target = record.outputs[0].rows == "target"
        expect(of_target and output.dtype == np.float32, "not float32 logits")
        self.logits = output.width
        self.tables = PositionTables(lowered)
        self.kept: dict[Value, Buffer] = {}  # what later tokens read
        self.reach: float = 0  # how far back a step reads
        self.heads = 0
        self.encoder = Listing()
        self.decoder = Listing()
        self._buffers: dict[Value, Buffer] = {}

        out = Buffer(Arena.OUT, output.width, 0)
        for call in lowered.calls:
            if call.op not in _INDEXES and call.result not in self.tables:
                arena = Arena.LAST if call.result.rows == "last" else Arena.WORK
                self._emit(call, out if call.result is output else Buffer(arena, call.result.width))
        if self._buffer(output) is not out:
            self.decoder.add(Opcode.COPY, out, self._buffer(output))
        self.encoder.finish()
        self.decoder.finish()

    def _emit(self, call: Call, y: Buffer) -> None:
        """Add the steps that write the call's result to y."""
        op, arguments, result = call
        expect(result.rows != "sequences" and result.dtype != float, call)
        self._buffers[result] = y

        def step(opcode: Opcode, *inputs: Any, **fields: Any) -> None:
            self._listing(result).add(opcode, y, *map(self._buffer, inputs), **fields)

        spelt: list[Any] = [op, *arguments]
        match spelt:
            case "cast", x:  # the steps hold truths and whole numbers as float32 too
                expect(np.can_cast(x.dtype, result.dtype, "same_kind"), call)
                self._buffers[result] = self._buffer(x)
            case "linear" | "dot_rows" | "rotate" | "columns" | "last", *arrays:
                step(Opcode[op.upper()], *arrays)
            case "layer_norm" | "rms_norm", *arrays, eps:
                step(Opcode.NORM, *arrays, number=eps)
            case "sum" | "max", x, size:
                step(Opcode[op.upper()], x, size=size)
            case "concatenate" | "constant", *parts:
                first = 0
                for part in map(self._buffer, parts):
                    step(Opcode.COPY, part, first=first)
                    first += part.width
            case ["input"]:
                step(Opcode.BY_ID, None, Buffer(Arena.SOURCE, result.width, 0))
            case "gather_rows", table, _, "ids" | "positions" as by:
                step(Opcode.BY_ID if by == "ids" else Opcode.BY_POSITION, None, table)
            case "gather_rows", table, _, "aligned_rows":
                step(Opcode.ALIGNED, None, self._of_source(table))
            case "attention", q, k, v, _, heads, _ if k.rows != q.rows:
                self.heads = max(self.heads, heads)
                step(Opcode.CROSS, q, self._of_source(k), self._of_source(v), size=heads)
            case "attention", q, k, v, shared, heads, causal:
                self.heads = max(self.heads, heads)
                if q.rows == "target":
                    step(Opcode.ATTEND_KEPT, q, *(self._keep(x) for x in shared), size=heads)
                step(Opcode.ATTEND, q, k, v, size=heads, first=causal)
            case "taps", x, window:
                kept = self._keep(x, window.reach) if x.rows == "target" else None
                step(Opcode.TAPS, x, kept, first=window.offsets[0], size=window.dilation)
            case _ if op in ACTIVATIONS:
                step(Opcode.ACTIVATE, *arguments, size=ACTIVATIONS[op])
            case _:
                expect(op in ELEMENTWISE, call)
                step(Opcode.ELEMENTWISE, *arguments, size=Function[op])

    def _keep(self, x: Value, reach: float = np.inf) -> Buffer:
        self.reach = max(self.reach, reach)
        if x not in self.kept:
            self.kept[x] = Buffer(Arena.KEPT, x.width, sum(kept.width for kept in self.kept))
            self.decoder.add(Opcode.KEEP, self.kept[x], self._buffer(x))
        return self.kept[x]

    def _of_source(self, x: Value) -> Buffer:
        buffer = self._buffer(x)
        buffer.arena = Arena.SOURCE  # the encoder's work space too, but never used again
        return buffer

    def _listing(self, x: Value) -> "Listing":
        return self.encoder if x.rows == "source" else self.decoder

    def _buffer(self, x: Any) -> Buffer:
        """Where a step finds this argument."""
        if isinstance(x, Buffer):
            return x
        if not isinstance(x, Value):
            constant = np.atleast_2d(np.ascontiguousarray(_ABSENT if x is None else x, np.float32))
            return Buffer(Arena.FIXED, constant.shape[1], constant.ctypes.data, constant)
        if x not in self._buffers:
            expect(x in self.tables, "arithmetic on an index")
            y = self._buffers[x] = Buffer(Arena.WORK, x.width)
            table = Buffer(Arena.TABLE, x.width, self.tables.column(x))
            self._listing(x).add(Opcode.BY_POSITION, y, self._buffer(None), table)
        return self._buffers[x]


class Listing:
    """An `array` of steps, and the number of `columns` of work space that they need."""

    def __init__(self) -> None:
        self.array = np.zeros(0, STEP)
        self.columns = 0
        self.weights = 0  # of all the products
        self.largest = 0  # of any one
        self._matrices: dict[int, Array] = {}  # of the products, by the number of the step
        self._halves: dict[int, Array] = {}  # their copies in bfloat16
        self._written: list[tuple[dict[str, Buffer], dict[str, Any]]] = []

    def add(self, opcode: Opcode, y: Buffer, *inputs: Buffer, **fields: Any) -> None:
        buffers = dict(zip("xab", inputs, strict=False), y=y)
        for buffer in buffers.values():
            buffer.last_use = len(self._written)
        if opcode in (Opcode.LINEAR, Opcode.DOT_ROWS):
            matrix = self._matrices[len(self._written)] = inputs[1].constant
            self.weights += matrix.size
            self.largest = max(self.largest, matrix.size)
        self._written.append((buffers, fields | {"opcode": opcode}))

    def finish(self) -> None:
        """Give each array its columns. They are reused after its last step."""
        self.array = np.zeros(len(self._written), STEP)
        free: dict[int, list[int]] = defaultdict(list)  # columns, by width
        for i, (buffers, fields) in enumerate(self._written):
            y = buffers["y"]
            if y.column < 0 and free[y.width]:
                y.column = free[y.width].pop()
            elif y.column < 0:
                y.column = self.columns
                self.columns += y.width
            for buffer in dict.fromkeys(buffers.values()):
                if buffer.last_use == i and buffer.arena in (Arena.WORK, Arena.LAST):
                    free[buffer.width].append(buffer.column)
            for name, b in buffers.items():
                self.array[name][i] = b.arena, b.column, len(b.constant), b.width
            for name, field in fields.items():
                self.array[name][i] = field

    def halved(self) -> Array:
        """Steps that read each matrix of bfloat16 numbers from a copy with two bytes for each.

        Weights may be edited in place, so this checks them all.
        """
        steps = self.array.copy()
        for i, matrix in self._matrices.items():
            if (matrix.ravel()[:64].view(np.uint32) << 16).any():
                continue
            in_panels = steps["opcode"][i] == Opcode.LINEAR
            if i not in self._halves:
                zeros = aligned_empty(halves_shape(len(matrix), matrix.shape[1], in_panels))
                zeros.fill(0)
                self._halves.setdefault(i, zeros)  # another thread may have been first
            copy, failed = self._halves[i], np.zeros((1, 1), np.int64)
            halve(MAX_THREADS, matrix, in_panels, copy, failed)
            if not failed.any():
                steps["halves"][i] = Arena.FIXED, copy.ctypes.data, *copy.shape
        return steps
