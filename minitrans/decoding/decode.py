"""Decoding a batch of ids with whichever method the model and the options call for."""

import numpy as np

from ..backend import Ids, kernels_on
from ..models import NAT, Model
from ..packing import Sequences
from ..workers import Workers
from .beam import beam_search
from .parallel import decode_parallel, refuse_stepwise_options
from .sampling import sample
from .search import Hypothesis, Rules
from .stepper import Feeder, Stepper


def decode(
    model: Model,
    source: Sequences | None,
    start: Ids,
    rules: Rules,
    keys: list[int] | None = None,
    window: int | None = None,
    idle: Workers | None = None,
) -> list[list[Hypothesis]]:
    """Each sentence's hypotheses, best first.

    `start` is (sentences, count): start symbols, or prompts. `keys` seed each sentence's sampling.
    `idle` threads share the matrix products of a large model.
    """
    if isinstance(model, NAT) and source is not None:
        refuse_stepwise_options(model, rules.search, rules.prefixes is not None)
        return decode_parallel(model, source, rules)
    keys = keys or list(range(len(start)))
    stepper = stepper_for(model, source, window, keys[0] if rules.search.noise else None, idle)
    if rules.search.beam > 1:
        return beam_search(stepper, start, rules)
    return sample(stepper, start, rules, keys)


def stepper_for(
    model: Model,
    source: Sequences | None,
    window: int | None = None,
    noise: int | None = None,
    idle: Workers | None = None,
) -> Feeder:
    """The fused stepper wherever the CPU kernels apply and every layer has its steps."""
    flat = model.weights.flat if hasattr(model, "weights") else None
    on_cpu = isinstance(flat, np.ndarray) and flat.dtype == np.float32 and flat.flags.c_contiguous
    sound = bool(source) == (model.encoder is not None)  # otherwise the layers say what is wrong
    if on_cpu and sound and noise is None and kernels_on.get():
        from .fused import FusedStepper  # these load Numba
        from .program_cache import programs

        if found := programs(model):
            return FusedStepper(model, *found, source, window, idle)
    return Stepper(model, source, window, noise)
