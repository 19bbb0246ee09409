"""Run the real layers on symbols, and keep the list of op calls that they make.

    found = record(lambda source, inputs: [model(Batch(source, inputs, inputs.ids), Run())[0]])

A record is of the whole pass, for any batch, and belongs to no device. Decoding turns one into
steps for a CPU kernel, and export into a graph.
"""

from collections.abc import Callable, Sequence

from ..backend import Array
from ..packing import Sequences
from . import arithmetic  # noqa: F401  it fills in the rules of symbols
from .record import ELEMENTWISE, WHOLE_OPS, Call, Record, Rows, UnrecordableError, Value, expect
from .symbols import Symbol, SymbolicPacking

__all__ = [
    "ELEMENTWISE",
    "WHOLE_OPS",
    "Call",
    "Record",
    "Rows",
    "UnrecordableError",
    "Value",
    "expect",
    "record",
]

Pass = Callable[[Sequences, Sequences], Sequence[Array]]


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
    place, trace = "", error.__traceback__
    while trace:
        code = trace.tb_frame.f_code
        if code.co_name == "forward":
            place = f", in {code.co_qualname} ({code.co_filename}, line {trace.tb_lineno})"
        trace = trace.tb_next
    return place
