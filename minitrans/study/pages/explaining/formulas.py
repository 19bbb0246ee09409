"""Labelled arrays, and formulas that say which numbers each number of an array came from.

A formula is one line of Python. An array's indices may be written out, as in `sum(i, x[t,i])`.
Where they are left out, a matrix has [t,i] and a vector [i], and `@` and `.T` act as in NumPy. An
index may be shifted, as in `x[t-1]`, or looked up, as in `E[id[t],i]`. Outside an array lie zeros.

The page spells a formula out for the number under the pointer. It is not given a whole large
array, so the terms of a sum that it cannot see are added up here, as that sum's "rest".
"""

import ast
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Literal

import numpy as np

from .... import ops
from ....backend import Array, Ids

WHOLE, WINDOW = 12, 8  # an axis is shown whole up to the first size, and past it cut to the second
SAMPLE = 16  # rows to show of n-grams or of pairs of tokens, which are too many to read
_LOWERED = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")
_CHUNK = 1024  # terms of a sum at a time

_SIGNS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "^"}
_OPERATORS = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "^": np.power}
_FUNCTIONS: dict[str, Any] = {
    "exp": np.exp,
    "log": np.log,
    "sqrt": np.sqrt,
    "sigmoid": ops.sigmoid,
    "tanh": np.tanh,
    "relu": lambda x: np.maximum(x, 0),
    "positive": lambda x: (x > 0).astype(float),
}

type Role = Literal["value", "weight", "gradient"]
type Tree = list[Any]  # an expression as nested lists, each led by its kind, as the page reads it


@dataclass(frozen=True)
class Axis:
    size: int
    shown: tuple[int, ...]
    labels: tuple[str, ...]  # of those that are shown
    words: bool = False  # whether the labels are tokens

    @classmethod
    def numbered(cls, size: int, shown: Iterable[int] | None = None, first: int = 0) -> "Axis":
        kept = tuple(range(size if size <= WHOLE else WINDOW) if shown is None else shown)
        return cls(size, kept, tuple(str(first + i) for i in kept))

    @classmethod
    def of_tokens(cls, names: list[str], most: int | None = None) -> "Axis":
        """A repeated token is told apart by its position. Of over `most`, an even sample shows."""
        count = min(len(names), most or len(names))
        shown = tuple(i * len(names) // count for i in range(count))
        labels = (
            names[i] + str(i).translate(_LOWERED) if names.count(names[i]) > 1 else names[i]
            for i in shown
        )
        return cls(len(names), shown, tuple(labels), words=True)

    @classmethod
    def of_pairs(cls, outer: "Axis", inner: "Axis") -> "Axis":
        """A row for each pair. The left-to-right mark keeps Hebrew or Arabic pairs in order."""
        rows = (i * inner.size + j for i, j in product(outer.shown, inner.shown))
        labels = (f"{a},\u200e\xa0{b}" for a, b in product(outer.labels, inner.labels))
        return cls(outer.size * inner.size, tuple(rows)[:SAMPLE], tuple(labels)[:SAMPLE], True)


@dataclass(frozen=True, eq=False)
class Grid:
    """An array of up to two axes."""

    values: Array
    axes: tuple[Axis, ...]
    role: Role = "value"
    about: str = ""

    def columns(self, first: int, width: int, shown: Iterable[int]) -> "Grid":
        """One head's columns, under the numbers that they have in the whole."""
        axes = self.axes[0], Axis.numbered(width, shown, first)
        return replace(self, values=self.values[:, first : first + width], axes=axes)

    def window(self) -> Array:
        return np.asarray(self.values)[np.ix_(*(axis.shown for axis in self.axes))]


class Formula:
    """One line, over named grids. If it defines a new name, that grid is worked out and added."""

    def __init__(self, line: str, grids: dict[str, Grid]) -> None:
        left, right = line.replace("+=", "=").split(" = ")
        self.grids, self.name = grids, left.partition("[")[0]
        if f"{self.name}_before" in grids:  # gradients accumulate
            right = f"{left.replace(self.name, f'{self.name}_before', 1)} + {right}"
        target, expression = (ast.parse(side, mode="eval").body for side in (left, right))
        self.axes: dict[str, Axis] = {}  # by letter
        self._sums: list[Tree] = []
        if self.name in grids:
            self.letters = [letter for letter, _ in self._cell(target, "ti")[2]]
        else:
            self.letters = [index.id for index in _indices(target)] or ["t", "i"]
        self.tree = self._parsed(expression, "ti")
        self.own_axes = tuple(self.axes[letter] for letter in self.letters)
        for node in self._sums:
            node.append(self._rest(*node[1:]))
        self._value(self.tree, self._places([[0]] * len(self.letters)))  # a faulty one raises
        if self.name not in grids:
            grids[self.name] = Grid(self.evaluate(), self.own_axes)

    def evaluate(self) -> Array:
        everywhere = self._places([range(axis.size) for axis in self.own_axes])
        return self._value(self.tree, everywhere)[..., 0]

    def _parsed(self, node: Any, at: str) -> Tree:
        """`at` has the letters that t and i stand for, which `@` and `.T` change."""
        match node:
            case ast.Constant(value):
                return ["number", value]
            case ast.UnaryOp(ast.USub(), operand):
                return ["negative", self._parsed(operand, at)]
            case ast.Attribute(matrix, "T"):
                return self._parsed(matrix, at[::-1])
            case ast.BinOp(left, ast.MatMult(), right) if "j" not in at:
                return self._summed("j", (left, at[0] + "j"), (right, "j" + at[1]))
            case ast.BinOp(left, sign, right):
                return [_SIGNS[type(sign)], self._parsed(left, at), self._parsed(right, at)]
            case ast.Call(ast.Name("sum" | "mean" as kind), [ast.Name(letter), term]):
                total = self._summed(letter, (term, at))
                return total if kind == "sum" else ["/", total, ["number", total[2].size]]
            case ast.Call(ast.Name("max"), [argument, ast.Constant(0)]):
                return ["call", "relu", self._parsed(argument, at)]
            case ast.Compare(argument, [ast.Gt()], [ast.Constant(0)]):
                return ["call", "positive", self._parsed(argument, at)]
            case ast.Call(ast.Name(function), [argument]):
                return ["call", function, self._parsed(argument, at)]
        return self._cell(node, at)

    def _summed(self, letter: str, *factors: tuple[Any, str]) -> Tree:
        outer, self.axes = self.axes, {}
        terms = [self._parsed(*factor) for factor in factors]
        term = ["*", *terms] if len(terms) > 1 else terms[0]
        self._sums.append(["sum", letter, self.axes.pop(letter), term])
        self.axes |= outer
        return self._sums[-1]

    def _cell(self, node: Any, at: str) -> Tree:
        """Each index is [its letter, the offset to add to that or the list to look it up in]."""
        axes = self.grids[_name(node)].axes
        indices: list[list[Any]] = list(map(self._index, _indices(node)))
        if not indices:
            indices = [[letter, 0] for letter in "ti"[2 - len(axes) :]]
        elif len(indices) < len(axes) and indices[0][0] == "t":  # a whole row
            indices.append(["i", 0])
        indices = [[{"t": at[0], "i": at[1]}.get(letter, letter), by] for letter, by in indices]
        for (letter, by), axis in zip(indices, axes, strict=True):
            if not isinstance(by, list):
                self.axes.setdefault(letter, axis)
        return ["cell", _name(node), indices]

    def _index(self, index: Any) -> list[Any]:
        if isinstance(index, ast.Subscript):
            return [_name(index.slice), self.grids[_name(index)].values.tolist()]
        if isinstance(index, ast.BinOp):
            offset = ast.literal_eval(index.right)
            return [_name(index.left), offset if isinstance(index.op, ast.Add) else -offset]
        return [index.id, 0]

    def _rest(self, letter: str, axis: Axis, term: Tree) -> Array | None:
        hidden = np.setdiff1d(np.arange(axis.size), axis.shown)
        if not len(hidden):
            return None
        shown = [axis.shown for axis in self.own_axes]
        rest = self._sum(letter, hidden, term, self._places(shown))[..., 0]
        return np.broadcast_to(rest, [len(places) for places in shown])

    def _places(self, ranges: list[Any]) -> dict[str, Ids]:
        """Each letter's places along an axis of its own. One more axis is left for a sum."""
        return dict(zip(self.letters, np.ix_(*ranges, [0]), strict=False))

    def _sum(self, letter: str, over: Ids, term: Any, places: Mapping[str, Ids]) -> Array:
        chunks = (over[first : first + _CHUNK] for first in range(0, len(over), _CHUNK))
        terms = (self._value(term, {**places, letter: chunk}) for chunk in chunks)
        return sum(values.sum(axis=-1, keepdims=True) for values in terms)

    def _value(self, node: Any, places: Mapping[str, Ids]) -> Array:
        match node:
            case ["number", value]:
                return value
            case ["negative", operand]:
                return -self._value(operand, places)
            case ["sum", letter, axis, term, _]:
                return self._sum(letter, np.arange(axis.size), term, places)
            case ["call", function, argument]:
                return _FUNCTIONS[function](self._value(argument, places))
            case [sign, left, right] if sign in _OPERATORS:
                return _OPERATORS[sign](self._value(left, places), self._value(right, places))
        _, name, indices = node
        values, nearest, inside = self.grids[name].values, [], True
        for (letter, by), size in zip(indices, values.shape, strict=True):
            place = np.take(by, places[letter]) if isinstance(by, list) else places[letter] + by
            nearest.append(place.clip(0, size - 1))
            inside = inside & (place == nearest[-1])
        return np.where(inside, values[tuple(nearest)].astype(np.float64), 0)


def _name(node: Any) -> str:
    return str(getattr(node, "value", node).id)


def _indices(node: Any) -> list[Any]:
    if not isinstance(node, ast.Subscript):
        return []
    return list(node.slice.elts) if isinstance(node.slice, ast.Tuple) else [node.slice]
