"""Record a forward pass by running it on symbolic arrays in place of a batch."""

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from traceback import walk_tb
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np

from ..backend import Array
from ..layers import Layer, Run
from ..packing import Batch, Packing, Sequences
from .arithmetic import SymbolicArray
from .record import Record, Rows, UnrecordableError, expect
from .symbols import Storage, Symbol

Pass = Callable[[Sequences, Sequences], Sequence[Array]]


def record_model(model: Any, known: Record | None = None) -> Record:
    """From the ids to the logits of every position. Raises `UnrecordableError` with the cause."""

    def forward(source: Sequences, inputs: Sequences) -> list[Array]:
        batch = Batch(None if model.encoder is None else source, inputs, inputs.ids)
        return [model(batch, Run())[0]]

    return record(forward, known)


def record_layer(layer: Layer, x: Array, known: Record | None = None) -> Record:
    """From an `input` with the features of x to the layer's output."""

    def forward(_: Sequences, inputs: Sequences) -> list[Array]:
        given = inputs.ids.call("input", [], x.shape[1:], x.dtype)
        return [layer(given, Run(packing=inputs.packing))[0]]

    return record(forward, known)


def record(forward: Pass, known: Record | None = None) -> Record:
    """The calls behind the arrays that `forward(source, inputs)` returns.

    The source counts as unfolded. `len` must give a number, so the pass is taken at two sizes, and
    refused if they differ. If the first gives the calls of `known`, that is returned.
    """
    found = _record(forward, 3, 59, 61)
    if known is not None and found.same_as(known):
        return known
    again = _record(forward, 1009, 1_000_003, 1_000_033)
    expect(found.same_as(again), "a pass that depends on the batch's size, or on chance")
    return found


def _record(forward: Pass, sequences: int, source_tokens: int, target_tokens: int) -> Record:
    found = Record()
    source = SymbolicPacking(found, "source", source_tokens, sequences)
    target = SymbolicPacking(found, "target", target_tokens, sequences)
    try:
        outputs = forward(
            Sequences(source.index("ids"), source, unfolded=True),
            Sequences(target.index("ids"), target),
        )
    except UnrecordableError as error:
        raise UnrecordableError(f"{error}{_place(error)}") from error
    except Exception as error:  # code that wants a real array can fail in any way
        raise UnrecordableError(f"{type(error).__name__}: {error}{_place(error)}") from error
    expect(all(isinstance(y, Symbol) for y in outputs), "an output that ignores the input")
    found.finish([y.value for y in outputs])
    return found


def _place(error: Exception) -> str:
    """The innermost `forward` that the error came through."""
    place = ""
    for frame, line in walk_tb(error.__traceback__):
        if frame.f_code.co_name == "forward":
            place = f", in {frame.f_code.co_qualname} ({frame.f_code.co_filename}, line {line})"
    return place


class SymbolicPacking(Packing):
    """A packing whose positions and other indexes are symbols, and whose lengths are hidden."""

    end_to_end = True

    def __init__(self, record: Record, rows: Rows, tokens: int, sequences: int) -> None:
        self.record = record
        self.rows = rows
        self.tokens = tokens
        self.lengths = SimpleNamespace(size=sequences)  # how many, but not what they are
        self._remembered: dict[Hashable, Any] = {}

    def index(self, name: str, *others: "SymbolicPacking") -> Symbol:
        arguments = [packing.rows for packing in (self, *others)]
        value = self.record.add(name, arguments, self.rows, 1, np.int64)
        return SymbolicArray(Storage(self.record, value, self.tokens), ())

    @cached_property
    def positions(self) -> Symbol:
        return self.index("positions")

    @cached_property
    def places(self) -> Symbol:
        return self.positions  # a record is of the whole pass

    @cached_property
    def owners(self) -> Symbol:
        return self.index("owners")

    def positions_below(self, size: int) -> Symbol:
        most = self.record.most_positions
        most[self.rows] = min(size, most.get(self.rows, size))
        return self.positions

    def aligned_rows(self, source: Any) -> Symbol:
        return self.index("aligned_rows", source)

    def stretched_rows(self, source: Any) -> Symbol:
        return self.index("stretched_rows", source)

    def __len__(self) -> int:
        return int(self.lengths.size)

    def __repr__(self) -> str:
        return f"<the packing of the {self.rows}>"

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):
            raise AttributeError(name)
        raise UnrecordableError(f"a packing's {name}")
