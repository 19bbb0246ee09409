"""Lowering: simplify a record's calls for both back ends, the CPU program and ONNX.

A lowered record has no `convolve` or `repeat_heads`, and has these:

    taps(x, window)                 the inputs of each output of a convolution, side by side
    gather_rows(table, index, by)   `by` names the call that made the index
    attention(q, k, v, shared, heads, causal)
                                    `shared` is k and v before groups of heads repeated them
    last(x)                         each sequence's last row
"""

from dataclasses import replace
from typing import Any

import numpy as np

from .record import Call, Record, Value, expect

_READS_OTHER_ROWS = "attention", "taps", "gather_rows", "sequence_mean"


def lower(record: Record, stepwise: bool = True, last_only: bool = False) -> Record:
    """If `stepwise`, the target comes some tokens at a time, so none may read a later one.

    With `last_only`, the one output is of each sequence's last token.
    """
    made_by = {call.result: call for call in record.calls}
    calls = []
    for call in record.calls:
        rows = call.result.rows
        leaks = rows != "target" and any(x.rows == "target" for x in call.inputs)
        expect(not leaks, f"{call.op} from the target's tokens to the {rows}")
        calls += _lowered(call, made_by, stepwise and rows == "target")
    lowered = replace(record, calls=calls)
    return _of_last_tokens(lowered) if last_only else lowered


def _lowered(call: Call, made_by: dict[Value, Call], decodes: bool) -> list[Call]:
    y = call.result
    spelt: list[Any] = [call.op, *call.arguments]
    match spelt:
        case "gather_rows", table, index:
            return [Call("gather_rows", (table, index, made_by[index].op), y)]
        case "repeat_heads", x, head_width, times:
            index = np.arange(x.width).reshape(-1, head_width).repeat(times, axis=0)
            return [Call("columns", (x, index.ravel()), y)]
        case "convolve", x, weight, bias, _, window:
            ahead = window.offsets[-1] > 0
            expect(not (decodes and ahead), "a convolution over the target's later tokens")
            taps = replace(x, width=window.kernel * x.width) if window.reach else x
            product = Call("linear", (taps, weight.reshape(-1, y.width), bias), y)
            return [Call("taps", (x, window), taps), product] if window.reach else [product]
        case "attention", q, k, v, queries, keys, heads, causal:
            expect((q.rows, k.rows, v.rows) == (queries, keys, keys), "another array's packing")
            expect(queries == keys or not causal, "causal attention from the target to the source")
            ahead = queries == keys and not causal
            expect(not (decodes and ahead), "attention to the target's later tokens")
            shared = [_unrepeated(made_by[x], q.width // heads) for x in (k, v)]
            shared = shared if shared[0].width == shared[1].width else [k, v]
            return [Call("attention", (q, k, v, shared, heads, causal), y)]
        case "stretched_rows", *_:
            expect(not decodes, "stretched_rows, which needs the length of the whole target")
    return [call]


def _unrepeated(call: Call, head_width: int) -> Value:
    op, arguments, result = call
    return arguments[0] if op == "repeat_heads" and arguments[1] == head_width else result


def _of_last_tokens(record: Record) -> Record:
    """Compute the last matrix product, and what follows it, only for each last token."""
    calls: list[Call] = []
    last: dict[Value, Value] = {}

    def of_last(x: Any) -> Any:
        if isinstance(x, Value) and x not in last:
            last[x] = replace(x, rows="last")
            calls.append(Call("last", (x,), last[x]))
        return last[x] if isinstance(x, Value) else x

    tail = _tail(record.calls)
    for call in record.calls:
        if call.result in tail:
            last[call.result] = replace(call.result, rows="last")
            call = Call(call.op, tuple(map(of_last, call.arguments)), last[call.result])
        calls.append(call)
    return replace(record, calls=calls, outputs=[*map(of_last, record.outputs)])


def _tail(calls: list[Call]) -> set[Value]:
    """The last matrix product and what follows from it, if all that takes each row on its own."""
    tail: set[Value] = set()
    for call in calls:
        if call.op in ("linear", "dot_rows") and call.result.rows == "target":
            tail = {call.result}
        elif not tail.isdisjoint(call.inputs):
            tail = set() if call.op in _READS_OTHER_ROWS else tail | {call.result}
    return tail
