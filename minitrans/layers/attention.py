"""Multi-head attention layers."""

from collections.abc import Callable

from .. import ops
from ..backend import Array
from ..ops.attention import check_attention
from ..ops.contract import require
from ..packing import Packing
from .base import Backward, Layer, Sequential
from .basic import Linear
from .embedding import RotaryPositions
from .run import Run


class Attention(Layer):
    """y = concat(softmax(q k^T / sqrt(head_width)) v for each head) Wo

    heads * head_width need not equal the width.
    """

    query: Layer
    key: Layer
    causal = False

    def __init__(self, width: int, heads: int, head_width: int | None, out_gain: float) -> None:
        require(heads > 0, "attention needs at least one head")
        require(head_width or width % heads == 0, "heads must divide the width, or set head_width")
        self.heads, self.head_width = heads, head_width or width // heads
        inner = heads * self.head_width
        self.query, self.key = Linear(width, inner), Linear(width, inner)
        self.value, self.out = Linear(width, inner), Linear(inner, width, out_gain)

    def attend(
        self, q: Array, k: Array, v: Array, queries: Packing, keys: Packing, run: Run
    ) -> tuple[Array, Callable[[Array], tuple[Array, Array, Array]]]:
        """One op; or its three steps apart, if a trace or a loss wants to see the weights."""
        layout = queries, keys, self.heads, self.causal
        if run.trace is None and self not in run.maps:
            y = ops.attention(q, k, v, *layout)
            return y, lambda dy: ops.attention_backward(dy, q, k, v, *layout)

        check_attention(q, k, v, *layout)
        seen = run.watch(self)
        seen.queries, seen.keys = queries, keys
        seen.scores = ops.attention_scores(q, k, *layout)
        seen.weights = weights = ops.softmax(seen.scores)

        def backward(dy: Array) -> tuple[Array, Array, Array]:
            dweights, dv = ops.attention_mix_backward(dy, weights, v, queries, keys)
            seen.dweights = dweights + seen.take_extra()
            seen.dscores = ops.softmax_backward(seen.dweights, weights)
            return *ops.attention_scores_backward(seen.dscores, q, k, queries, keys), dv

        return ops.attention_mix(weights, v, queries, keys), backward


class SelfAttention(Attention):
    """Queries, keys and values all come from x. If causal, no token sees a later one."""

    def __init__(
        self,
        width: int,
        heads: int,
        head_width: int | None = None,
        causal: bool = False,
        rotary: bool = False,
        out_gain: float = 1.0,
    ) -> None:
        super().__init__(width, heads, head_width, out_gain)
        self.causal = causal
        if rotary:
            self.query = Sequential(linear=self.query, rotary=RotaryPositions(self.head_width))
            self.key = Sequential(linear=self.key, rotary=RotaryPositions(self.head_width))

    def forward(self, x: Array, run: Run) -> tuple[Array, Backward]:
        queries = keys = run.packing_of(x)
        q, query_backward = self.query(x, run)  # (tokens, heads * head_width)
        k, key_backward = self.key(x, run)
        v, value_backward = self.value(x, run)
        if run.cache is not None:
            k, keys = run.cache.append(self.key, k, queries)
            v, keys = run.cache.append(self.value, v, queries)
        mixed, attend_backward = self.attend(q, k, v, queries, keys, run)
        y, out_backward = self.out(mixed, run)

        def backward(dy: Array) -> Array:
            dq, dk, dv = attend_backward(out_backward(dy))
            dx = query_backward(dq) + key_backward(dk)
            dx += value_backward(dv)
            return dx

        return y, backward


class CrossAttention(Attention):
    """Queries come from x; keys and values from one view of `run.memory`."""

    def __init__(
        self,
        width: int,
        heads: int,
        head_width: int | None = None,
        view: int = 0,
        out_gain: float = 1.0,
    ) -> None:
        super().__init__(width, heads, head_width, out_gain)
        self.view = view

    def forward(self, x: Array, run: Run) -> tuple[Array, Backward]:
        memory = run.require_memory()
        q, query_backward = self.query(x, run)  # (tokens, heads * head_width)
        source = memory.views[self.view]  # (source tokens, width)
        k, key_backward = run.once(self.key, source)
        v, value_backward = run.once(self.value, source)
        mixed, attend_backward = self.attend(q, k, v, run.packing_of(x), memory.packing, run)
        y, out_backward = self.out(mixed, run)

        def backward(dy: Array) -> Array:
            dq, dk, dv = attend_backward(out_backward(dy))
            dsource = memory.grad(self.view)
            dsource += key_backward(dk)
            dsource += value_backward(dv)
            return query_backward(dq)

        return y, backward
