"""A forward pass as a list of calls on symbolic values."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

# What a value has a row for. In a call, this word also stands for the packing of those tokens.
Rows = Literal["source", "target", "sequences", "last"]


class UnrecordableError(Exception):
    """The pass does something that a record cannot express."""


def expect(condition: object, what: object) -> None:
    if not condition:
        raise UnrecordableError(what)


@dataclass(frozen=True, eq=False)
class Value:
    """A (rows, width) array: the result of call `number`."""

    number: int
    rows: Rows
    width: int
    dtype: np.dtype[Any]

    def __repr__(self) -> str:
        return f"v{self.number}"


class Call(NamedTuple):
    """An argument is a `Value`, a constant array, or a plain setting. The calls are:

    ids(rows), positions(rows), owners(rows), aligned_rows(rows, other), stretched_rows(rows, other)
        (rows, 1) integers: the token ids, and what `Packing` gives under those names.
    input(*values)
        what a layer that is recorded alone is given: its x, or an inner layer's y of those values
    Each op in `WHOLE_OPS`
        with the op's own arguments. Any other op is recorded as the calls that its body makes.
    Each NumPy function in `ELEMENTWISE`
        of values, numbers and constant vectors, each as wide as the result or one wide.
    cast(x)                  x in the result's dtype
    constant(vector)         that vector in every row
    columns(x, index)        x[:, index]
    concatenate(*values)     side by side
    sum(x, n), max(x, n)     of each n neighbouring columns
    """

    op: str
    arguments: tuple[Any, ...]
    result: Value

    @property
    def inputs(self) -> list[Value]:
        return [argument for argument in self.arguments if isinstance(argument, Value)]

    def __repr__(self) -> str:
        shown = (f"array{a.shape}" if hasattr(a, "shape") else repr(a) for a in self.arguments)
        result = self.result
        return f"{result} = {self.op}({', '.join(shown)})  # ({result.rows}, {result.width})"


WHOLE_OPS = {
    "gather_rows", "sinusoids", "linear", "dot_rows", "convolve", "attention", "sequence_mean",
    "layer_norm", "rms_norm", "relu", "gelu", "silu", "tanh", "sigmoid", "rotate", "repeat_heads",
}  # fmt: skip
ELEMENTWISE = {
    "add", "subtract", "multiply", "divide", "power", "maximum", "minimum", "less", "less_equal",
    "equal", "where", "sqrt", "exp", "log", "log1p", "sin", "cos", "floor",
}  # fmt: skip


@dataclass(eq=False)
class Record:
    """The calls that the `outputs` depend on, in order.

    Only attention, convolve, sequence_mean and a gather_rows from a value read other rows than
    their own. The constants are the model's own arrays, not copies.
    """

    calls: list[Call] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)
    most_positions: dict[Rows, int] = field(default_factory=dict)  # where they are learned

    def add(self, op: str, arguments: Any, rows: Rows, width: int, dtype: Any) -> Value:
        result = Value(len(self.calls), rows, int(width), np.dtype(dtype))
        self.calls.append(Call(op, tuple(arguments), result))
        return result

    def finish(self, outputs: list[Value]) -> None:
        needed = set(outputs)
        for call in reversed(self.calls):
            if call.result in needed:
                needed.update(call.inputs)
        self.calls = [call for call in self.calls if call.result in needed]
        self.outputs = outputs

    def constants(self) -> Iterator[Any]:
        """The constant arrays of real numbers."""
        for call in self.calls:
            yield from (a for a in call.arguments if hasattr(a, "shape") and call.op != "columns")

    def same_as(self, other: "Record") -> bool:
        ours, theirs = (
            [part for call in record.calls for part in (call.op, *call.arguments)] + record.outputs
            for record in (self, other)
        )
        alike = len(ours) == len(theirs) and self.most_positions == other.most_positions
        return alike and all(map(_same, ours, theirs))

    def __repr__(self) -> str:
        return "\n".join(map(repr, self.calls))


def _same(a: Any, b: Any) -> bool:
    if a is b or type(a) is not type(b):
        return a is b
    if isinstance(a, Value):
        return bool(a.number == b.number)
    return bool(a.shape == b.shape and (a == b).all() if hasattr(a, "shape") else a == b)
