"""The calls that a layer is checked on: the given one, and others that show what it would hide."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ...backend import to_host
from ...layers import Memory
from ...packing import Packing
from .subjects import Arguments, kind


def settings(call: Arguments, modes: list[bool]) -> Iterator[tuple[str, Arguments]]:
    """(what sets it apart, the call). The given call comes first."""
    variants = {"": call}
    if kind(call.x) in "fiu" and call.x.ndim and len(call.x):
        if ragged := _ragged(call):
            variants[f"for several sequences, {ragged.packing}"] = ragged
        if kind(call.x) != "f" and len(np.unique(call.x)) == call.x.size > 1:
            ids = call.x.copy()
            ids.flat[-1] = ids.flat[0]
            variants["with a repeated id"] = replace(call, x=ids)
    for training in modes:
        mode = "" if training == modes[0] else "outside training"
        for words, variant in variants.items():
            yield " and ".join(filter(None, [mode, words])), replace(variant, training=training)


def _ragged(call: Arguments) -> Arguments | None:
    """The rows as sequences of unequal lengths, unless they already are."""
    if call.packing is not None and len(set(call.packing.lengths)) > 1:
        return None
    count = max(len(call.packing or ()), 2)
    x, packing = _cut(call.x, count, 1)
    if (memory := call.memory) is not None:
        rows, sources = _cut(np.arange(len(memory.states)), count, -1)
        states = to_host(memory.states)[rows]
        ids = None if memory.ids is None else memory.ids[rows % len(memory.ids)]
        memory = Memory(states, sources, ids)
    return replace(call, x=x, packing=packing, memory=memory)


def _cut(x: np.ndarray, count: int, direction: int) -> tuple[np.ndarray, Packing]:
    """Rows are repeated if there are too few for two in each sequence."""
    tokens = max(len(x), 2 * count + 1)
    lengths = np.full(count, (tokens - 1) // count)
    lengths[-1] += tokens - lengths.sum()
    return to_host(x)[np.arange(tokens) % len(x)], Packing(lengths[::direction])
