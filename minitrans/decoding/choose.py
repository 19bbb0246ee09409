"""The quickest stepper that gives what a model's `forward` gives."""

import numpy as np

from ..backend import kernels_for, kernels_on
from ..compiler.compiled import compiled
from ..models import Model
from ..packing import Sequences
from .feeder import Feeder
from .stepper import Stepper


def stepper_for(
    model: Model, source: Sequences | None, window: int | None = None, noise: int | None = None
) -> Feeder:
    """One call a token wherever the CPU kernels apply and the model can be recorded."""
    flat = model.weights.flat if hasattr(model, "weights") else None
    on_cpu = isinstance(flat, np.ndarray) and flat.dtype == np.float32
    fits = bool(source) == (model.encoder is not None)  # otherwise the layers say what is wrong
    if not (fits and on_cpu and noise is None and kernels_on.get() and kernels_for(np)):
        return Stepper(model, source, window, noise)
    from .fused import FusedLayer, FusedStepper  # this loads Numba

    known = compiled(model)
    if program := known.program(model):
        source = model.unfold(source) if source and not source.unfolded else source
        return FusedStepper(program, source, window)
    return Stepper(model, source, window, known=known, fuse=FusedLayer)
