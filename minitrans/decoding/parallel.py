"""Decoding for the non-autoregressive model."""

import numpy as np

from ..backend import Array
from ..errors import InputError
from ..layers import Run
from ..models.nat import NAT
from ..packing import Sequences
from .search import Hypothesis, Rules, Search
from .slots import fill_in, likely_lengths


def refuse_stepwise_options(model: NAT, search: Search, prefix: bool) -> None:
    names = ["temperature", "min_length", "max_length", "no_repeat", "noise"]
    given = next((name for name in names if getattr(search, name)), "prefix" if prefix else None)
    if given:
        raise InputError(f"{given} needs a model that writes token by token, not arch=nat")
    if search.beam > 1 and not model.config.predicts_length:
        raise InputError(f"beam has no meaning with nat_method={model.config.nat_method}")


def decode_parallel(model: NAT, source: Sequences, rules: Rules) -> list[list[Hypothesis]]:
    """The beam is the number of lengths to try."""
    c, (memory, _) = model.config, model.encode(source, Run())
    assert memory is not None
    if c.predicts_length:
        logits, _ = model.length_logits(memory, Run())
        slots, length_log_p = likely_lengths(logits, memory.packing.lengths, c.length_range, rules)
        tries = len(slots) // len(source)
        memory.packing = memory.packing.select(np.arange(len(source)).repeat(tries))
    else:
        slots, length_log_p = model.canvas(source.packing), 0

    def logits_of(inputs: Sequences) -> Array:
        return model.decode(inputs, memory, Run())[0]

    return fill_in(logits_of, slots, length_log_p, c.nat_method, rules)
