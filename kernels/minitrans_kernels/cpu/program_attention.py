"""The attention steps of a program, shared among a team by sequences or by heads."""

from .attention import TILE, _attend_head
from .jit import BOOL, INDEX, INDEX_OUT, INT, ROWS, ROWS_OUT, Array
from .program_query import one_query
from .program_steps import Opcode
from .sharing import shared, span
from .views import matrix


@shared(INT, ROWS, ROWS, ROWS, INT, BOOL, ROWS_OUT, INDEX, INDEX_OUT, INDEX_OUT, INT, ROWS_OUT)
def attention_step(
    part: int, parts: int, opcode: int, q: Array, k: Array, v: Array, heads: int, causal: bool,
    y: Array, offsets: Array, spans: Array, history: Array, remembered: int, scratch: Array,
) -> None:  # fmt: skip
    """`scratch` has a row for each part."""
    p = matrix(scratch, part * scratch.shape[1], scratch.shape[1] // TILE, TILE)
    sequences = len(offsets) - 1
    by_heads = sequences < 4 * parts and heads >= parts
    some = span(sequences, 1, 0, 1) if by_heads else span(sequences, 1, part, parts)
    own = span(heads, 1, part, parts) if by_heads else span(heads, 1, 0, 1)
    for s in range(some.start, some.stop):
        first, stop = offsets[s], offsets[s + 1]
        if opcode == Opcode.ATTEND_KEPT.value:
            for t in range(first, stop):
                rows, one = history[s : s + 1, : remembered + t - first + 1], slice(t, t + 1)
                one_query(q[one], k, v, rows, heads, own.start, own.stop, y[one], p)
            continue
        keys = slice(spans[s, 0], spans[s, 1]) if opcode == Opcode.CROSS else slice(first, stop)
        qs, ks, vs, ys = q[first:stop], k[keys], v[keys], y[first:stop]
        if len(qs) == 1:
            one_query(qs, ks, vs, history[:0], heads, own.start, own.stop, ys, p)
        else:
            for h in range(own.start, own.stop):
                _attend_head(qs, ks, vs, h, heads, causal, ys, ys[:0], p)
