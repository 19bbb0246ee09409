"""Multi-head attention layers. The mathematics of one head opens `ops/attention.py`."""

from collections.abc import Callable

from .. import ops
from ..backend import Array
from ..ops.attention import check_attention
from ..ops.contract import require
from ..ops.positions import BASE
from ..packing import Packing
from .base import Backward, Layer
from .basic import Linear, Softmax
from .cache import incremental
from .embedding import RotaryPositions
from .fusable import fusable
from .run import Run
from .sequential import Sequential


class RepeatHeads(Layer):
    """Each key or value head, once for every query head of its group (Ainslie et al. 2023)."""

    def __init__(self, head_width: int, times: int) -> None:
        self.head_width = head_width
        self.times = times

    def forward(self, x: Array, run: Run) -> tuple[Array, Backward]:
        layout = self.head_width, self.times
        return ops.repeat_heads(x, *layout), lambda dy: ops.repeat_heads_backward(dy, *layout)


class Attention(Layer):
    """y = concat(softmax(q k^T / sqrt(head_width)) v for each head) Wo

    heads * head_width need not equal the width. With fewer `kv_heads`, groups of query heads share
    their keys and values. With a `rotary` base, queries and keys are turned by their positions.
    """

    causal = False

    def __init__(
        self,
        width: int,
        heads: int,
        head_width: int | None = None,
        out_gain: float = 1.0,
        kv_heads: int | None = None,
        bias: bool = True,
        rotary: float | None = None,
    ) -> None:
        require(heads > 0, "attention needs at least one head")
        require(head_width or width % heads == 0, "heads must divide the width, or set head_width")
        require(heads % (kv_heads or heads) == 0, f"kv_heads={kv_heads} must divide heads={heads}")
        self.heads = heads
        self.head_width = w = head_width or width // heads

        def projection(count: int, base: float | None) -> Layer:
            linear = Linear(width, count * w, bias=bias)
            turn = RotaryPositions(w, base) if base else None
            repeat = RepeatHeads(w, heads // count) if count < heads else None
            return (
                Sequential(linear=linear, rotary=turn, repeat=repeat) if turn or repeat else linear
            )

        self.query = projection(heads, rotary)
        self.key = projection(kv_heads or heads, rotary)
        self.value = projection(kv_heads or heads, None)
        self.pattern: Layer = Softmax()  # from scores to weights
        self.out: Layer = Linear(heads * w, width, out_gain, bias)

    @fusable
    def attend(
        self, q: Array, k: Array, v: Array, queries: Packing, keys: Packing, run: Run
    ) -> tuple[Array, Callable[[Array], tuple[Array, Array, Array]]]:
        """y = pattern(q k^T / sqrt(head_width)) v, for every head of every sequence"""
        layout = queries, keys, self.heads, self.causal
        check_attention(q, k, v, *layout)
        scores = ops.attention_scores(q, k, *layout)  # (sequences, heads, queries, keys)
        weights, pattern_backward = self.pattern(scores, run)  # the same shape
        y = ops.attention_mix(weights, v, queries, keys)  # (query tokens, heads * head_width)

        def backward(dy: Array) -> tuple[Array, Array, Array]:
            dweights, dv = ops.attention_mix_backward(dy, weights, v, queries, keys)
            dscores = pattern_backward(dweights)
            dq, dk = ops.attention_scores_backward(dscores, q, k, queries, keys)
            return dq, dk, dv

        return y, backward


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
        kv_heads: int | None = None,
        bias: bool = True,
        rotary_base: float = BASE,
    ) -> None:
        base = rotary_base if rotary else None
        super().__init__(width, heads, head_width, out_gain, kv_heads, bias, base)
        self.causal = causal

    @incremental
    @fusable
    def forward(self, x: Array, run: Run) -> tuple[Array, Backward]:
        queries = keys = run.packing_of(x)
        q, query_backward = self.query(x, run)  # (tokens, heads * w)
        k, key_backward = self.key(x, run)
        v, value_backward = self.value(x, run)
        if run.cache is not None:
            k, keys = run.cache.append(self.key, k, queries)
            v, keys = run.cache.append(self.value, v, queries)
        mixed, attend_backward = self.attend(q, k, v, queries, keys, run)  # (tokens, heads * w)
        y, out_backward = self.out(mixed, run)  # (tokens, width)

        def backward(dy: Array) -> Array:
            dmixed = out_backward(dy)
            dq, dk, dv = attend_backward(dmixed)
            return query_backward(dq) + key_backward(dk) + value_backward(dv)

        return y, backward


class CrossAttention(Attention):
    """Queries come from x; keys and values from the encoder's states, in `run.memory`."""

    @incremental
    @fusable
    def forward(self, x: Array, run: Run) -> tuple[Array, Backward]:
        memory = run.require_memory()
        q, query_backward = self.query(x, run)  # (tokens, heads * w)
        k, key_backward = run.once(self.key, memory.states)  # (source tokens, heads * w)
        v, value_backward = run.once(self.value, memory.states)
        mixed, attend_backward = self.attend(q, k, v, run.packing_of(x), memory.packing, run)
        y, out_backward = self.out(mixed, run)  # (tokens, width)

        def backward(dy: Array) -> Array:
            dmixed = out_backward(dy)
            dq, dk, dv = attend_backward(dmixed)
            dstates = memory.grad()  # (source tokens, width)
            dstates += key_backward(dk) + value_backward(dv)
            return query_backward(dq)

        return y, backward
