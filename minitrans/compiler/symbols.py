"""Symbols: placeholders for arrays, which record every operation on them.

Axis 0 of a symbol counts tokens. Nothing may index it, sum along it or read a number out of it, so
a layer that accepts symbols mixes tokens only through the ops that are given a packing.
"""

import math
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np

from ..backend import Ids
from ..ops.contract import OPS
from ..packing import Packing
from .record import WHOLE_OPS, Record, UnrecordableError, Value, expect

_APART = 1 << 40  # between the rows of a layout


@dataclass(eq=False)
class Storage:
    """What an array and its views share. Writing to one of them replaces the value."""

    record: Record
    value: Value
    count: int  # what `len` gives


class Symbol(np.lib.mixins.NDArrayOperatorsMixin):
    """Slicing and reshaping record nothing. They are done to `layout`: two rows of an integer
    array that says which column of the storage each element is."""

    flags = SimpleNamespace(c_contiguous=True)

    def __init__(self, storage: Storage, features: tuple[int, ...], layout: Ids = None) -> None:
        self.storage = storage
        self.shape = (storage.count, *features)
        self.ndim = len(self.shape)
        self.dtype = storage.value.dtype
        self.rows = storage.value.rows
        self._layout = layout
        self._taken: dict[Value, Value] = {}  # these columns of each value that was stored

    @property
    def layout(self) -> Ids:
        if self._layout is None:
            self._layout = layout_of(self.shape[1:])
        return self._layout

    @property
    def value(self) -> Value:
        """This array as it now is, with its features in one row."""
        stored = self.storage.value
        if self._layout is None:
            return stored
        index = self._layout[0].ravel()
        if np.array_equal(index, np.arange(stored.width)):
            return stored
        if stored not in self._taken:
            self._taken[stored] = self.call("columns", [stored, index], index.shape).value
        return self._taken[stored]

    def call(self, op: str, arguments: Any, features: Any = None, dtype: Any = None) -> "Symbol":
        """The result of a call, with these rows and, unless they are given, features and dtype."""
        features = self.shape[1:] if features is None else tuple(features)
        record, plain = self.storage.record, [_plain(argument) for argument in arguments]
        value = record.add(op, plain, self.rows, math.prod(features), dtype or self.dtype)
        expect(value.width, "an array with no features")
        return type(self)(Storage(record, value, len(self)), features)

    def arranged(self, layout: Ids) -> "Symbol":
        """A view or a copy, whichever NumPy made of this symbol's layout."""
        expect(
            layout.ndim and len(layout) == 2 and (layout[1] - layout[0] == _APART).all(),
            "moving numbers from one token to another",
        )
        whole = self if np.may_share_memory(layout, self.layout) else self.copy()
        return type(self)(whole.storage, layout.shape[1:], layout)

    def copy(self) -> "Symbol":
        storage = Storage(self.storage.record, self.storage.value, len(self))
        layout = None if self._layout is None else self._layout.copy()
        return type(self)(storage, self.shape[1:], layout)

    def reshape(self, *shape: Any) -> "Symbol":
        count, *features = shape[0] if np.ndim(shape[0]) else shape
        expect(count in (len(self), -1), "a reshape that changes the number of rows")
        return self.arranged(self.layout.reshape(-1 if count == -1 else 2, *features))

    def __getitem__(self, key: Any) -> "Symbol":
        parts = key if isinstance(key, tuple) else (key,)
        indexed = sum(part is not None and part is not ... for part in parts)
        whole = isinstance(parts[0], slice) and parts[0] == slice(None)
        expect(whole or (parts[0] is ... and indexed < self.ndim), "indexing the tokens")
        return self.arranged(self.layout[key])

    def astype(self, dtype: Any, copy: bool = True) -> "Symbol":
        if dtype == self.dtype:
            return self.copy() if copy else self
        return self.call("cast", [self], dtype=np.dtype(dtype))

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def real(self) -> "Symbol":
        expect(self.dtype.kind != "c", "complex numbers")
        return self

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise UnrecordableError("reading an array's numbers")

    __bool__ = __float__ = __index__ = __iter__ = __array__

    @staticmethod
    def record_op(name: str, *arguments: Any) -> Any:
        """`@op` calls this in the op's place."""
        x = arguments[0]
        if name not in WHOLE_OPS:
            return OPS[name].__wrapped__(*arguments)  # type: ignore[attr-defined]
        if name == "gather_rows":
            return _gather_rows(*arguments)
        expect(isinstance(x, Symbol), f"{name} of a constant")
        if name == "sinusoids":
            _, width, like, *settings = arguments
            return x.call(name, [x, width, None, *settings], [width], like.dtype)
        return _whole_op(name, x, *arguments[1:])


def layout_of(features: tuple[int, ...], first: int = 0) -> Ids:
    columns = np.arange(first, first + math.prod(features))
    return (columns + np.array([[0], [_APART]])).reshape(2, *features)


def _plain(argument: Any) -> Any:
    if isinstance(argument, Packing):
        return vars(argument)["rows"]
    return argument.value if isinstance(argument, Symbol) else argument


def _gather_rows(table: Any, index: Any) -> Symbol:
    expect(isinstance(index, Symbol) and index.ndim == 1, "gather_rows by an index of one's own")
    if isinstance(table, Symbol):
        made_by = index.storage.record.calls[index.value.number]
        into = {"owners": "sequences", "aligned_rows": "source", "stretched_rows": "source"}
        expect(into.get(made_by.op) == table.rows, "gather_rows from other tokens")
    result: Symbol = index.call("gather_rows", [table, index], table.shape[1:], table.dtype)
    return result


def _whole_op(name: str, x: Symbol, *rest: Any) -> Symbol:
    arrays = {"attention": 2, "rotate": 2}.get(name, 0)  # how many more of them have rows
    packings = [a for a in rest if isinstance(a, Packing)]
    symbolic = [isinstance(a, Symbol) for a in rest]
    expect(all(symbolic[:arrays]) and sum(symbolic) == arrays, f"{name} with computed weights")
    expect(all(hasattr(p, "record") for p in packings), f"{name} over a new packing")
    features = list(x.shape[1:])
    if name in ("linear", "convolve", "dot_rows"):
        features = [rest[0].shape[0 if name == "dot_rows" else -1]]
        expect(name != "convolve" or rest[-1].padding != "none", "an unpadded convolution")
    elif name == "attention":
        rest = rest[:6]  # the logsumexp serves only a backward pass
    elif name == "repeat_heads":
        features = [x.shape[1] * rest[1]]
    elif name == "sequence_mean":
        record = x.storage.record
        value = record.add(name, [x.value, x.rows], "sequences", x.shape[1], x.dtype)
        return type(x)(Storage(record, value, len(packings[0])), x.shape[1:])
    return x.call(name, [x, *rest], features)
