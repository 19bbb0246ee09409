"""A lowered record's calls as ONNX nodes. Each method that has an op's name gives that op's nodes.

A recorded (rows, width) value becomes (batch, length, width). The sequences of a batch have one
length, so nothing is padded or masked. What the decoder reads of the encoder is a `memory.N`, and
what it keeps between steps is a `past.N` that comes back as `present.N`.
"""

import math
from typing import Any

import numpy as np

from ...backend import Array
from ...compiler.lowering import lower
from ...compiler.record import ELEMENTWISE, Call, Record, Rows, Value, expect
from ...ops.convolution import Window
from ...ops.positions import BASE
from .graph import Dims, Graph

_RENAMED = {
    "subtract": "Sub", "multiply": "Mul", "divide": "Div", "power": "Pow", "maximum": "Max",
    "minimum": "Min", "less_equal": "LessOrEqual",
}  # fmt: skip
_COMPARISONS = "less", "less_equal", "equal"


def held_as(dtype: Any) -> Any:
    """Booleans are held as 0.0 and 1.0, as ONNX has no arithmetic on them."""
    dtype = np.dtype(dtype)
    return np.int64 if dtype.kind in "iu" else np.float64 if dtype == np.float64 else np.float32


class Calls:
    """If `stepwise`, the decoder takes some tokens at a time, and `position` came before them."""

    def __init__(self, graph: Graph, source_ids: str | None, stepwise: bool) -> None:
        self.g = graph
        self.stepwise = stepwise
        self.tensors: dict[Value, str] = {}
        self.memories: list[str] = []
        self.presents: list[str] = []
        self.weights: dict[Value, str] = {}  # of each attention: (batch, groups, queries, keys)
        self._carried: dict[Value, str] = {}
        self._ids = {"target": graph.declare("ids", np.int64, ["batch", "target"])}
        if source_ids:
            self._ids["source"] = source_ids
            self.source = self.remember(source_ids, np.int64, ["batch", "source"])
        self.position = graph.declare("position", np.int64, []) if stepwise else graph.tensor(0)

    def add(self, record: Record, last_only: bool = False) -> list[str]:
        """The record's outputs. A value that is in `tensors` already is not computed again.

        With `last_only`, the one output is of the last token.
        """
        record = lower(record, self.stepwise, last_only)
        for call in record.calls:
            if call.result not in self.tensors:
                self.tensors[call.result] = self._nodes(call)
        return [self.tensors[value] for value in record.outputs]

    def last(self, x: str) -> str:
        return self.g.part(x, -1, None, axis=1)

    def remember(self, x: str, dtype: Any, dims: Dims) -> str:
        self.memories.append(self.g.declare(f"memory.{len(self.memories)}", dtype, dims, x))
        return self.memories[-1]

    def carried(self, value: Value) -> str:
        """A value as the decoder reads it."""
        if value.rows == "target":
            return self.tensors[value]
        if value not in self._carried:
            dims: Dims = ["batch", "source" if value.rows == "source" else 1, value.width]
            self._carried[value] = self.remember(self.tensors[value], held_as(value.dtype), dims)
        return self._carried[value]

    def past(self, dims: Dims) -> str:
        """Call `present` with the same state after this step, before the next `past`."""
        return self.g.declare(f"past.{len(self.presents)}", np.float32, dims)

    def present(self, x: str, dims: Dims) -> str:
        self.presents.append(self.g.declare(f"present.{len(self.presents)}", np.float32, dims, x))
        return x

    def _nodes(self, call: Call) -> str:
        op, arguments, result = call
        if op in ELEMENTWISE or op in ("relu", "tanh"):
            return self._elementwise(call)
        if op in ("attention", "taps", "gather_rows", "sinusoids", "cast", "constant"):
            return str(getattr(self, op)(result, *arguments))
        expect(hasattr(self, op), f"the op {op}")
        tensors = (self.tensors[x] if isinstance(x, Value) else x for x in arguments)
        return str(getattr(self, op)(*tensors))

    # Where each token is

    def _length(self, rows: Rows) -> str:
        return self.g.size(self._ids[rows], 1)

    def _places(self, rows: Rows) -> str:
        """(length,) counted from the start of decoding"""
        places = self.g.Range(0, self._length(rows), 1)
        return self.g.Add(places, self.position) if rows == "target" else places

    def _for_each(self, x: Any, rows: Rows) -> str:
        """x, broadcast to every token"""
        ids = self.ids("source" if rows == "sequences" else rows)
        return self.g.Expand(x, self.g.Shape(self.last(ids) if rows == "sequences" else ids))

    def ids(self, rows: Rows) -> str:
        return self.g.Unsqueeze(self._ids[rows], [2])

    def positions(self, rows: Rows) -> str:
        return self._for_each(self.g.Unsqueeze(self._places(rows), [1]), rows)

    def owners(self, rows: Rows) -> str:
        return self._for_each(0, rows)

    def aligned_rows(self, rows: Rows, other: Rows) -> str:
        g, positions = self.g, self.positions(rows)
        expect((rows, other) == ("target", "source"), f"aligning the {rows} with the {other}")
        return g.Where(g.Less(positions, g.size(self.source, 1)), positions, -1)

    def stretched_rows(self, rows: Rows, other: Rows) -> str:
        g = self.g
        expect((rows, other) == ("target", "source"), f"stretching the {other} over the {rows}")
        scaled = g.Mul(self.positions(rows), g.Sub(g.size(self.source, 1), 1))
        gaps = g.Max(g.Sub(self._length(rows), 1), 1)
        places = g.Div(g.cast(scaled, np.float64), g.cast(gaps, np.float64))
        return g.cast(g.Round(places), np.int64)

    def sinusoids(self, y: Value, positions: Value, width: int, _: None, base: float = BASE) -> str:
        """A cosine is the sine a quarter turn on. Angles are large, so they are in float64."""
        g, feature = self.g, np.arange(width)
        frequencies = base ** (-2 * (feature // 2) / width)
        angles = g.Mul(g.cast(self.tensors[positions], np.float64), frequencies)
        return g.cast(g.Sin(g.Add(angles, feature % 2 * np.pi / 2)), held_as(y.dtype))

    # Ops that read other rows

    def gather_rows(self, y: Value, table: Any, index: Value, by: str) -> str:
        g, rows = self.g, self.tensors[index]
        if not isinstance(table, Value):
            found = g.Gather(table, g.Squeeze(rows, [2]))
        else:  # every sequence reads the same places
            states = self.carried(table) if y.rows == "target" else self.tensors[table]
            found = g.Gather(states, g.Squeeze(g.Gather(rows, 0), [1]), axis=1)
        if by in ("ids", "positions", "owners", "stretched_rows"):
            return found
        return g.Where(g.Less(rows, 0), np.zeros((), held_as(y.dtype)), found)

    def attention(
        self, y: Value, q: Value, k: Value, v: Value, shared: Any, heads: int, causal: bool
    ) -> str:
        """The queries of the heads that share a key head lie one after another."""
        g, width = self.g, q.width // heads
        k, v = shared
        cached = self.stepwise and k.rows == "target"
        groups = k.width // width

        def split(x: Value, count: int) -> str:
            """(batch, count, length, width)"""
            return g.Transpose(g.Reshape(self.tensors[x], [0, 0, count, width]), perm=[0, 2, 1, 3])

        def history(x: Value) -> str:
            new = split(x, groups)
            if cached:
                grown = g.Concat(self.past(["batch", groups, "past", width]), new, axis=2)
                return self.present(grown, ["batch", groups, "present", width])
            if q.rows != k.rows:
                return self.remember(new, np.float32, ["batch", groups, "source", width])
            return new

        queries = g.Reshape(split(q, heads), [0, groups, -1, width])
        all_keys = history(k)
        scores = g.MatMul(g.Mul(queries, width**-0.5), g.Transpose(all_keys, perm=[0, 1, 3, 2]))
        if causal:
            places = g.Unsqueeze(g.Tile(self._places(q.rows), [heads // groups]), [1])
            future = g.Less(places, g.Range(0, g.size(all_keys, 2), 1))
            scores = g.Add(scores, g.Where(future, -math.inf, 0.0))
        self.weights[y] = g.Softmax(scores)
        mixed = g.Reshape(g.MatMul(self.weights[y], history(v)), [0, heads, -1, width])
        return g.Reshape(g.Transpose(mixed, perm=[0, 2, 1, 3]), [0, 0, q.width])

    def taps(self, _: Value, x: Value, window: Window) -> str:
        g, reach, left = self.g, window.reach, -int(window.offsets[0])
        if self.stepwise and x.rows == "target":
            dims: Dims = ["batch", reach, x.width]
            padded = g.Concat(self.past(dims), self.tensors[x], axis=1)
            self.present(g.part(padded, -reach, None, axis=1), dims)
        else:
            padded = g.Pad(self.tensors[x], [0, left, 0, 0, reach - left, 0])
        places = g.Unsqueeze(g.Range(0, self._length(x.rows), 1), [1])
        return g.Reshape(g.Gather(padded, g.Add(places, window.offsets + left), axis=1), [0, 0, -1])

    def sequence_mean(self, x: str, _: Rows) -> str:
        return self.g.ReduceMean(x, [1])

    # Ops on each token's own features

    def linear(self, x: str, weight: Array, bias: Array) -> str:
        y = self.g.MatMul(x, weight)
        return y if bias is None else self.g.Add(y, bias)

    def dot_rows(self, x: str, table: Array) -> str:
        return self.g.MatMul(x, self.g.Transpose(table))

    def layer_norm(self, x: str, gain: Array, bias: Array, eps: float) -> str:
        return self.g.LayerNormalization(x, gain, bias, epsilon=float(eps))

    def rms_norm(self, x: str, gain: Array, eps: float) -> str:
        g = self.g
        return g.Mul(g.Div(x, g.Sqrt(g.Add(g.ReduceMean(g.Mul(x, x), [2]), float(eps)))), gain)

    def sigmoid(self, x: str) -> str:
        """ONNX Runtime's own is too coarse near 0 for a gate whose logarithm counts."""
        return self.g.Reciprocal(self.g.Add(self.g.Exp(self.g.Neg(x)), 1.0))

    def silu(self, x: str) -> str:
        return self.g.Mul(x, self.g.Sigmoid(x))

    def gelu(self, x: str) -> str:
        g, slope = self.g, math.sqrt(8 / math.pi)
        return g.Mul(x, g.Sigmoid(g.Mul(x, g.Add(g.Mul(g.Mul(x, x), 0.044715 * slope), slope))))

    def rotate(self, x: str, cos: str, sin: str) -> str:
        g = self.g
        cos, sin = g.Unsqueeze(cos, [2]), g.Unsqueeze(sin, [2])  # the same for every head
        halves = g.Reshape(x, g.vector(0, 0, -1, 2, g.size(cos, 3)))
        a, b = g.Gather(halves, 0, axis=3), g.Gather(halves, 1, axis=3)
        turned = g.Sub(g.Mul(a, cos), g.Mul(b, sin)), g.Add(g.Mul(a, sin), g.Mul(b, cos))
        return g.Reshape(g.Concat(*turned, axis=3), [0, 0, -1])

    def columns(self, x: str, index: Array) -> str:
        return self.g.Gather(x, index, axis=2)

    def concatenate(self, *parts: str) -> str:
        return self.g.Concat(*parts, axis=2)

    def sum(self, x: str, n: int) -> str:
        return self.g.ReduceSum(self.g.Reshape(x, [0, 0, -1, n]), [3], keepdims=0)

    def max(self, x: str, n: int) -> str:
        return self.g.ReduceMax(self.g.Reshape(x, [0, 0, -1, n]), [3], keepdims=0)

    def constant(self, y: Value, vector: Array) -> str:
        return self._for_each(vector.astype(held_as(y.dtype)), y.rows)

    def cast(self, y: Value, x: Value) -> str:
        return self.g.cast(self._truth(x) if y.dtype == bool else self.tensors[x], held_as(y.dtype))

    def _truth(self, x: Any) -> str:
        return self.g.cast(self._operand(x, np.float32), bool)

    def _operand(self, x: Any, dtype: Any) -> Any:
        if not isinstance(x, Value):
            return np.asarray(x, dtype)
        return self.tensors[x] if held_as(x.dtype) == dtype else self.g.cast(self.tensors[x], dtype)

    def _elementwise(self, call: Call) -> str:
        g, (op, arguments, result) = self.g, call
        dtype = held_as(result.dtype)
        node = getattr(g, _RENAMED.get(op, op.title()))
        if op in _COMPARISONS:
            common = held_as(np.result_type(*(getattr(x, "dtype", x) for x in arguments)))
            return g.cast(node(*(self._operand(x, common) for x in arguments)), dtype)
        if op == "where":
            condition, *choices = arguments
            return g.Where(self._truth(condition), *(self._operand(x, dtype) for x in choices))
        x, *rest = (self._operand(x, dtype) for x in arguments)
        if op == "log1p":
            return g.Log(g.Add(x, np.ones((), dtype)))
        return str(x if op == "floor" and dtype == np.int64 else node(x, *rest))
