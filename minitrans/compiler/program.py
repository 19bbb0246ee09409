"""From a record of a model's whole pass to steps that the CPU runs, a few tokens at a time.

The calls on the source's rows run once. Of the rest, causal attention and convolution keep their
inputs for later tokens, and the last matrix product is taken for each sequence's last token alone.
"""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from minitrans_kernels.cpu.program_steps import ACTIVATIONS, STEP, Do, Function, Room

from ..backend import Array
from .halves import Halves
from .record import ELEMENTWISE, Call, Record, Value, expect
from .tables import PositionTables

_BY_PLACE = "attention", "convolve", "gather_rows"
_INDEXES = "ids", "aligned_rows"  # the steps that gather by them work them out


@dataclass(eq=False)
class Place:
    """Where an array lies. Its column in the work space is chosen when all the steps are known."""

    room: Room
    width: int
    column: int = -1
    rows: int = 0  # of a constant
    last_use: int = -1


class Program:
    """The steps of the `encoder` and the `decoder`, and the sizes that running them takes.

    A record of one layer has no source. Its program finds the input in the source's room, and gives
    an output for every token.
    """

    def __init__(self, record: Record) -> None:
        (output,) = record.outputs
        expect(output.rows == "target" and output.dtype == np.float32, "not float32 logits")
        self.record = record
        self.of_layer = any(call.op == "input" for call in record.calls)
        self.logits = output.width
        self.most_positions = record.most_positions
        self.tables = PositionTables(record)
        self.kept: list[Place] = []
        self.reach: float = 0  # how far back a step reads
        self.heads = 0
        self.constants: list[Array] = []  # the steps hold only their addresses
        self.encoder = Listing()
        self.decoder = Listing()
        self._calls = {call.result: call for call in record.calls}
        self._places: dict[tuple[Value, Room], Place] = {}

        calls = [c for c in record.calls if c.op not in _INDEXES and c.result not in self.tables]
        self._last = {call.result for call in _tail(calls)} if not self.of_layer else set()
        for call in calls:
            expect(call.result.rows != "sequences" and call.result.dtype != float, call)
            self._lower(call, call.result is output)
        y = self._place(output, Room.WORK if self.of_layer else Room.LAST)
        if y.room != Room.OUT:
            self.decoder.add(Do.PLACE, Place(Room.OUT, y.width, 0), y)
        self.encoder.finish()
        self.decoder.finish()
        self.halves = Halves(self.decoder.array, self.constants)

    def _lower(self, call: Call, final: bool) -> None:
        op, arguments, result = call
        room = Room.LAST if result in self._last else Room.WORK
        if op == "cast":  # the steps hold truths and whole numbers as float32 too
            expect(np.can_cast(arguments[0].dtype, result.dtype, "same_kind"), call)
            self._places[result, room] = self._place(arguments[0], room)
            return
        y = Place(room, result.width)
        if final and (room == Room.LAST or self.of_layer):
            y = Place(Room.OUT, result.width, 0)
        self._places[result, room] = y
        steps = self._steps(result)

        def step(do: Do, *inputs: Any, **fields: Any) -> None:
            steps.add(do, y, *(self._place(x, room) for x in inputs), **fields)

        spelt: list[Any] = [op, *arguments]
        match spelt:
            case ["input"]:
                step(Do.BY_ID, None, Place(Room.SOURCE, result.width, 0))
            case "linear", x, weight, bias:
                step(Do.LINEAR, x, weight, bias)
            case "dot_rows", x, table:
                step(Do.DOT_ROWS, x, table)
            case "layer_norm" | "rms_norm", *arrays, eps:
                step(Do.NORM, *arrays, number=eps)
            case "rotate", x, cos, sin:
                step(Do.ROTATE, x, cos, sin)
            case "sum" | "max", x, size:
                step(Do[op.upper()], x, size=size)
            case "columns", x, index:
                step(Do.COLUMNS, x, index)
            case "repeat_heads", x, head_width, times:
                index = np.arange(x.width).reshape(-1, head_width).repeat(times, axis=0)
                step(Do.COLUMNS, x, index.ravel())
            case "concatenate" | "constant", *parts:
                first = 0
                for part in (self._place(part, room) for part in parts):
                    step(Do.PLACE, part, first=first)
                    first += part.width
            case "gather_rows", table, index:
                self._gather(table, self._calls[index].op, step)
            case "attention", q, k, v, queries, keys, heads, causal:
                expect(k.rows == v.rows == keys and q.rows == queries, call)
                self._attend(q, k, v, heads, causal, step)
            case "convolve", x, weight, bias, _, window:
                step(Do.LINEAR, self._taps(x, window), weight.reshape(-1, result.width), bias)
            case _ if op in ACTIVATIONS:
                step(Do.ACTIVATE, *arguments, size=ACTIVATIONS[op])
            case _:
                expect(op in ELEMENTWISE, call)
                step(Do.ELEMENTWISE, *arguments, size=Function[op])

    def _gather(self, table: Any, by: str, step: Any) -> None:
        expect(by in ("ids", "positions", "aligned_rows"), f"gather_rows by {by}")
        if by == "aligned_rows":
            step(Do.ALIGNED, None, self._of_source(table))
        else:
            step(Do.BY_ID if by == "ids" else Do.BY_POSITION, None, table)

    def _attend(self, q: Value, k: Value, v: Value, heads: int, causal: bool, step: Any) -> None:
        self.heads = max(self.heads, heads)
        if k.rows != q.rows:
            expect(k.rows == "source", "a source that reads the target")
            step(Do.ATTEND_SOURCE, q, self._of_source(k), self._of_source(v), size=heads)
            return
        if q.rows == "target":
            expect(causal, "attention to later tokens")
            kept = (self._keep(x, np.inf) for x in self._before_repeats(k, v, heads))
            step(Do.ATTEND_KEPT, q, *kept, size=heads)
        step(Do.ATTEND, q, k, v, size=heads, first=causal)

    def _before_repeats(self, k: Value, v: Value, heads: int) -> list[Value]:
        """Where groups of heads share their keys and values, one of each is kept."""
        calls = self._calls[k], self._calls[v]
        layouts = [call.arguments[1:] for call in calls if call.op == "repeat_heads"]
        grouped = (
            len(layouts) == 2 and layouts[0] == layouts[1] and layouts[0][0] * heads == k.width
        )
        return [call.arguments[0] for call in calls] if grouped else [k, v]

    def _taps(self, x: Value, window: Any) -> Place:
        """The inputs of each output, side by side."""
        if not window.reach:
            return self._place(x)
        decodes = x.rows == "target"
        expect(window.padding == "causal" or not decodes, "a convolution over later tokens")
        taps = Place(Room.WORK, window.kernel * x.width)
        kept = self._keep(x, window.reach) if decodes else self._place(None)
        spacing = {"first": window.offsets[0], "size": window.dilation}
        self._steps(x).add(Do.TAPS, taps, self._place(x), kept, **spacing)
        return taps

    def _keep(self, x: Value, reach: float) -> Place:
        self.reach = max(self.reach, reach)
        if (x, Room.KEPT) not in self._places:
            kept = Place(Room.KEPT, x.width, sum(place.width for place in self.kept))
            self.decoder.add(Do.KEEP, kept, self._place(x))
            self.kept.append(kept)
            self._places[x, Room.KEPT] = kept
        return self._places[x, Room.KEPT]

    def _of_source(self, x: Value) -> Place:
        place = self._place(x)
        place.room = Room.SOURCE  # the encoder's work space too, but never used again
        return place

    def _steps(self, x: Value) -> "Listing":
        return self.encoder if x.rows == "source" else self.decoder

    def _place(self, x: Any, room: Room = Room.WORK) -> Place:
        """Where a step finds this argument."""
        if isinstance(x, Place):
            return x
        if not isinstance(x, Value):
            constant = np.ascontiguousarray(np.empty((0, 0)) if x is None else x, np.float32)
            self.constants.append(constant)
            rows, width = np.atleast_2d(constant).shape
            return Place(Room.FIXED, width, constant.ctypes.data, rows)
        if (x, room) not in self._places:
            y = Place(room, x.width)
            if room == Room.LAST:
                self.decoder.add(Do.LAST, y, self._place(x))
            else:
                expect(x in self.tables, "arithmetic on an index")
                table = Place(Room.TABLE, x.width, self.tables.column(x))
                self._steps(x).add(Do.BY_POSITION, y, self._place(None), table)
            self._places[x, room] = y
        return self._places[x, room]


def _tail(calls: list[Call]) -> list[Call]:
    """The calls from the last matrix product on, if they treat each token on its own."""
    tail = []
    for call in reversed([call for call in calls if call.result.rows == "target"]):
        if call.op in _BY_PLACE:
            break
        tail.append(call)
        if call.op in ("linear", "dot_rows"):
            break
    return tail


class Listing:
    """An `array` of steps, which need so many `columns` of work space."""

    def __init__(self) -> None:
        self.array = np.zeros(0, STEP)
        self.columns = 0
        self.largest = 0  # the weights of any one product
        self._written: list[tuple[dict[str, Place], dict[str, Any]]] = []

    def add(self, do: Do, y: Place, *inputs: Place, **fields: Any) -> None:
        places = dict(zip("xab", inputs, strict=False), y=y)
        for place in places.values():
            place.last_use = len(self._written)
        if do in (Do.LINEAR, Do.DOT_ROWS):
            self.largest = max(self.largest, inputs[1].rows * inputs[1].width)
        self._written.append((places, fields | {"do": do}))

    def finish(self) -> None:
        """Give each array its columns. They are used again after its last step."""
        self.array = np.zeros(len(self._written), STEP)
        free: dict[int, list[int]] = defaultdict(list)  # columns, by width
        for i, (places, fields) in enumerate(self._written):
            y = places["y"]
            if y.column < 0 and free[y.width]:
                y.column = free[y.width].pop()
            elif y.column < 0:
                y.column = self.columns
                self.columns += y.width
            for place in dict.fromkeys(places.values()):
                if place.last_use == i and place.room in (Room.WORK, Room.LAST):
                    free[place.width].append(place.column)
            fields |= {name: (p.room, p.column, p.rows, p.width) for name, p in places.items()}
            for name, field in fields.items():
                self.array[name][i] = field
        self._written.clear()
