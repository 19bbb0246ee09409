"""A model's layers, written out as a flat list of steps for the CPU to run in one call.

This is for decoding alone: it has no backward pass and no dropout. Each case mirrors a layer's
`forward`, and a test holds the two together.
"""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from minitrans_kernels.cpu.program import ACTIVATIONS, STEP, Do

from .. import layers as nn
from ..models import ByteNet, Model, Transformer, bytenet, transformer

_PRE_NORM = (nn.PreNormResidual,)
_ACTIVATIONS = nn.ReLU, nn.GELU, nn.Tanh, nn.Sigmoid


class _UnwritableError(Exception):
    """The model has something that only its layers can run."""


def _expect(condition: object) -> None:
    if not condition:
        raise _UnwritableError


@dataclass(eq=False)
class Value:
    """A (tokens, width) array that one step writes and later ones read."""

    width: int
    last_read: int = -1
    column: int = 0  # its place in the work space


class Program:
    """The steps of `root`, and the sizes that running them takes.

    An encoder is given what its decoder `wants` from the source, and keeps that. A decoder keeps
    its own past.
    """

    def __init__(self, model: Model, root: nn.Layer, wanted: list[nn.Layer] | None = None) -> None:
        self.weights, self.decodes = model.weights, wanted is None
        self.wants: list[nn.Layer] = []
        self.slots = self.kept_width = self.heads = self.sinusoid_width = self.symbols = 0
        self.reach: float = 0  # how far back a step reads
        self.most_positions: float = np.inf
        self.logits = self.wanted_width = 0
        self._written: list[tuple[dict[str, Value], dict[str, Any]]] = []
        self._angles: tuple[Value, ...] = ()
        y = self._write(root, Value(0))
        _expect(bool(self.logits) == self.decodes and y.width * self.decodes == 0)
        for layer in wanted or []:
            self._keep(self._write(layer, y))
        self.steps, self.columns = self._place_values()
        do, inputs = self.steps["do"], self.steps["x"][:, 1]
        outputs = np.select(
            [do == Do.LINEAR, do == Do.LOGITS], [self.steps["y"][:, 1], self.logits]
        )
        self.products = inputs * outputs  # the size of each step's matrix, or 0

    def _write(self, layer: Any, x: Value) -> Value:
        kind, write, step = type(layer), self._write, self._step
        _expect("forward" not in vars(layer))
        if kind in (nn.Sequential, nn.FeedForward, transformer.Block, bytenet.ReluBranch):
            for inner in [m for _, m in layer.members() if isinstance(m, nn.Layer)]:
                x = write(inner, x)
            return x
        if kind is nn.Embedding:
            _expect(not (x.width or self._written))
            self.symbols, width = layer.table.shape
            table = self._place(layer.table)
            return step(Do.EMBED, width, weight=table, size=self.symbols, number=layer.scale)
        _expect(x.width)
        if kind is nn.Dropout:
            return x
        if kind in _PRE_NORM:
            update = write(layer.branch, write(layer.norm, x))
            return self._pair(Do.ADD, x, write(layer.dropout, update))
        if kind is nn.PostNormResidual:
            update = write(layer.dropout, write(layer.branch, x))
            return write(layer.norm, self._pair(Do.ADD, x, update))
        if kind is nn.Linear:
            return self._linear(layer, x)
        if kind in _ACTIVATIONS:
            return step(Do.ACTIVATE, x.width, x, size=ACTIVATIONS[kind.__name__.lower()])
        if kind in (nn.LayerNorm, nn.RMSNorm):
            gain = self._place(layer.gain, x.width)
            bias = self._place(layer.bias, x.width) if kind is nn.LayerNorm else -1
            return step(Do.NORM, x.width, x, weight=gain, bias=bias, number=layer.eps)
        if kind in (nn.SelfAttention, nn.CrossAttention):
            return write(layer.out, self._attention(layer, x))
        if kind is nn.Convolution:
            return self._linear(layer, self._taps(layer.window, x))
        if kind is bytenet.MultiplicativeUnit:
            g1, g2, g3, u = (write(gate, x) for gate in layer.gates)
            terms = self._pair(Do.MULTIPLY, g2, x), self._pair(Do.MULTIPLY, g3, u)
            return self._pair(Do.MULTIPLY, g1, write(nn.Tanh(), self._pair(Do.ADD, *terms)))
        if kind is nn.Unembedding:
            self.logits, table = layer.table.shape[0], self._place(layer.table, x.width)
            return step(Do.LOGITS, 0, x, weight=table, size=self.logits)
        return self._by_position(layer, x)

    def _by_position(self, layer: Any, x: Value) -> Value:
        kind, step = type(layer), self._step
        if kind is bytenet.StackOnEncoder:
            return step(Do.STACK, 2 * x.width, x, slot=self._want(x.width, nn.Sequential()))
        if kind is nn.SinusoidalPositions:
            return self._pair(Do.ADD, x, self._sinusoids(x.width, 0, 1))
        if kind is nn.LearnedPositions:
            size, table = layer.table.shape[0], self._place(layer.table, x.width)
            self.most_positions = min(self.most_positions, size)
            return self._pair(Do.ADD, x, step(Do.POSITIONS, x.width, weight=table, size=size))
        _expect(kind is nn.RotaryPositions and x.width % layer.head_width == 0)
        _expect(layer.base == 10_000)
        self._angles = self._angles or tuple(
            self._sinusoids(layer.head_width, i, 2) for i in (1, 0)
        )
        _expect(self.sinusoid_width == layer.head_width)
        return step(Do.ROTATE, x.width, x, *self._angles)

    def _attention(self, layer: Any, x: Value) -> Value:
        q, heads = self._write(layer.query, x), layer.heads
        _expect(heads > 0 and q.width % heads == 0)
        self.heads = max(self.heads, heads)
        if type(layer) is nn.CrossAttention:
            _expect(not layer.causal)
            slot = self._want(q.width, layer.key, layer.value)
            return self._step(Do.ATTEND_SOURCE, q.width, q, slot=slot, size=heads)
        k, v, slot = self._write(layer.key, x), self._write(layer.value, x), self.slots
        _expect(q.width == k.width == v.width)
        if self.decodes:
            _expect(layer.causal)
            self._keep(k, v, reach=np.inf)
        return self._step(Do.ATTEND, q.width, q, k, v, slot=slot, size=heads, causal=layer.causal)

    def _taps(self, window: Any, x: Value) -> Value:
        _expect(window.padding == "causal" or (window.padding == "centred" and not self.decodes))
        if not window.reach:
            return x
        places = {"slot": self.slots, "first": window.offsets[0], "size": window.dilation}
        if self.decodes:
            self._keep(x, reach=window.reach)
        return self._step(Do.TAPS, window.kernel * x.width, x, **places)

    def _linear(self, layer: Any, x: Value) -> Value:
        width = layer.weight.shape[-1]
        _expect(layer.weight.size == x.width * width and layer.bias)
        weight, bias = self._place(layer.weight, width), self._place(layer.bias, width)
        return self._step(Do.LINEAR, width, x, weight=weight, bias=bias)

    def _pair(self, do: Do, x: Value, a: Value) -> Value:
        _expect(x.width == a.width)
        return self._step(do, x.width, x, a)

    def _sinusoids(self, width: int, first: int, every: int) -> Value:
        _expect(self.sinusoid_width in (0, width))
        self.sinusoid_width = width
        return self._step(Do.SINUSOIDS, width // every, first=first, size=every)

    def _keep(self, *values: Value, reach: float = 0) -> None:
        for x in values:
            _expect(self.kept_width in (0, x.width))
            self._step(Do.KEEP, 0, x, slot=self.slots)
            self.slots, self.kept_width = self.slots + 1, x.width
        self.reach = max(self.reach, reach)

    def _want(self, width: int, *layers: nn.Layer) -> int:
        """The slot where the encoder will keep the first of these layers' results."""
        _expect(self.decodes and self.wanted_width in (0, width))
        self.wants += layers
        self.wanted_width = width
        return len(self.wants) - len(layers)

    def _place(self, parameter: nn.Parameter, width: int | None = None) -> int:
        """Where a parameter starts in the flat weights."""
        _expect(parameter.value is self.weights.get(parameter.name, ()))
        _expect(width in (None, parameter.shape[-1]))
        return self.weights.spans[parameter.name].start  # type: ignore[no-any-return]

    def _step(self, do: Do, width: int, *inputs: Value, **fields: Any) -> Value:
        for value in inputs:
            value.last_read = len(self._written)
        y = Value(width)
        self._written.append((dict(zip("xab", inputs, strict=False), y=y), fields | {"do": do}))
        return y

    def _place_values(self) -> tuple[Any, int]:
        """The steps, and the columns of work space. A value's room is used again after it."""
        steps, columns = np.zeros(len(self._written), STEP), 0
        free: dict[int, list[int]] = defaultdict(list)  # columns, by width
        for i, (values, fields) in enumerate(self._written):
            y = values["y"]
            if not free[y.width]:
                free[y.width].append(columns)
                columns += y.width
            y.column = free[y.width].pop()
            for value in dict.fromkeys(values.values()):
                if value.last_read == i:
                    free[value.width].append(value.column)
            places = {name: (value.column, value.width) for name, value in values.items()}
            for name, field in (fields | places).items():
                steps[name][i] = field
        return steps, columns


def write_programs(model: Model) -> tuple[Program | None, Program] | None:
    """The encoder's and the decoder's, or None if some part of the model has no steps."""
    with suppress(_UnwritableError):
        _expect(type(model) in (Transformer, ByteNet))
        _expect(not vars(model).keys() & {"encode", "decode"})
        decoder = Program(model, model.decoder)
        encoder = Program(model, model.encoder, decoder.wants) if model.encoder else None
        _expect(decoder.wanted_width == (encoder.kept_width if encoder else 0))
        return encoder, decoder
    return None
