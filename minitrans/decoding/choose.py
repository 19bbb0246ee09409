"""The quickest stepper that gives what a model's `forward` gives."""

from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import ops
from ..backend import Array, kernels_for, kernels_on, like, to_host
from ..compiler import Record, UnrecordableError, expect, record
from ..layers import Layer, Run
from ..models import Model
from ..packing import Batch, Sequences
from .feeder import Feeder
from .snapshot import Snapshot, snapshot
from .stepper import Stepper

if TYPE_CHECKING:
    from ..compiler.program import Program
    from .fused import FusedLayer

PROBE_TOKENS = 300


def record_model(model: Model, known: Record | None = None) -> Record:
    """From the ids to the logits of every position. Raises `UnrecordableError` with the cause."""

    def forward(source: Sequences, inputs: Sequences) -> list[object]:
        batch = Batch(None if model.encoder is None else source, inputs, inputs.ids)
        return [model(batch, Run())[0]]

    return record(forward, known)


def stepper_for(
    model: Model, source: Sequences | None, window: int | None = None, noise: int | None = None
) -> Feeder:
    """One call a token wherever the CPU kernels apply and the model can be recorded."""
    flat = model.weights.flat if hasattr(model, "weights") else None
    if flat is None or bool(source) != (model.encoder is not None):
        return Stepper(model, source, window, noise)  # the layers say what is wrong
    known = snapshot(model)
    on_cpu = isinstance(flat, np.ndarray) and flat.dtype == np.float32
    fuse = None
    if on_cpu and noise is None and kernels_on.get() and kernels_for(np):
        from .fused import FusedStepper  # this loads Numba

        if program := _program(model, known):
            source = model.unfold(source) if source and not source.unfolded else source
            return FusedStepper(program, source, window)
        fuse = partial(_fused_layer, flat, known)
    if known.steps_differ is None:
        known.steps_differ = known.foreign and _steps_differ(model)
    return Stepper(model, source, window, noise, known.steps_differ, fuse)


def _program(model: Model, known: Snapshot) -> "Program | None":
    """A program reads the weights in place. If it may hold numbers that were worked out from them,
    or from anything else, the model is recorded again to see whether they have changed."""
    from ..compiler.program import Program

    if known.settled:
        return known.program
    program = known.program
    try:
        found = record_model(model, program.record if program else None)
        if program is None or found is not program.record:
            program = Program(found)
    except UnrecordableError:
        known.program, known.settled = None, True
        return None
    program.tables.forget()
    if all(x.flags.c_contiguous and x.dtype == np.float32 for x in found.constants()):  # uncopied
        known.program = program
        known.settled = not known.foreign and _holds_only(found, model.weights.flat)
    return program


def _holds_only(found: Record, *arrays: Array) -> bool:
    """Whether every constant is a plain view of one of these."""
    return all(
        x.flags.c_contiguous and any(np.may_share_memory(x, array) for array in arrays)
        for x in found.constants()
    )


def _fused_layer(flat: Array, known: Snapshot, layer: Layer, x: Any) -> "FusedLayer | None":
    """A block of the package's own layers takes one call, even if the rest of the model cannot."""
    from ..compiler.program import Program
    from .fused import FusedLayer

    if not (isinstance(x, np.ndarray) and x.ndim == 2 and x.dtype == np.float32):
        return None
    key = layer, x.shape[1]
    if key not in known.parts:
        given, program = np.zeros((1, x.shape[1]), np.float32), None

        def forward(_: Sequences, inputs: Sequences) -> list[Array]:
            return [layer(ops.gather_rows(given, inputs.ids), Run(packing=inputs.packing))[0]]

        with suppress(UnrecordableError):
            expect(len(layer.layers()) > 2 and not Snapshot(layer).foreign, "not worth a call")
            found = record(forward)
            program = Program(found, given) if _holds_only(found, flat, given) else None
        known.parts[key] = program
    program = known.parts[key]
    return FusedLayer(program) if program else None


def _steps_differ(model: Model) -> bool:
    """Whether a trial shows steps that differ from the whole pass.

    They do if a layer mixes rows without a look at the packing, as `x.cumsum(axis=0)` does, or
    breaks the promise of `@incremental`.
    """
    length = min(PROBE_TOKENS, model.config.position_limit or PROBE_TOKENS)
    while length > 2:
        with suppress(Exception):  # a layer may have a limit of its own, such as a mask's size
            return _trial_differs(model.copy(), length)
        length //= 2
    return True


def _trial_differs(twin: Model, length: int) -> bool:
    rng = np.random.default_rng(0)
    for value in twin.weights.values():
        if abs(to_host(value)).max(initial=0) < 0.1:  # a gate that is still shut would hide it
            value += like(0.05 * rng.standard_normal(value.shape, np.float32), value)
    ids = rng.integers(twin.vocabulary.target, size=(2, length))
    source = None
    if twin.encoder is not None:
        source = Sequences.of(rng.integers(twin.vocabulary.source or 1, size=n) for n in (3, 2))

    stepper = Stepper(twin, source)
    stepper.feed(ids[:, :1])
    stepper.feed(ids[:, 1:-1])
    stepper.select(np.array([1, 0]))
    stepped = to_host(stepper.feed(ids[::-1, -1:]))[0]

    inputs = Sequences.of(ids[1:])
    batch = Batch(source and source.take(np.array([1])), inputs, inputs.ids)
    wanted = to_host(twin(batch, Run())[0])[-1]
    scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
    return not np.allclose(stepped[: len(wanted)], wanted, rtol=0, atol=3e-5 * scale)
