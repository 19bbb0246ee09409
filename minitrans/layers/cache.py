"""What layers remember between the steps of decoding."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from ..backend import Array, Ids, array_module
from ..errors import InputError
from ..packing import Packing


def incremental[Forward: Callable[..., Any]](forward: Forward) -> Forward:
    """Promise that this `forward` needs only the newest tokens of each sequence in decoding.

    It takes their places from `packing.positions`, and keeps what it needs of the past in
    `run.cache`. Any other `forward` that reads the packing is given the whole prefix at each step.
    """
    vars(forward)["incremental"] = forward  # itself, as a wrapper may copy these attributes
    return forward


class Cache:
    """Every sequence of a decoding batch advances by the same number of tokens at a time."""

    def __init__(self) -> None:
        self.states: dict[Hashable, Array] = {}  # (sequences, ...), so they follow the beams
        self.fixed: dict[Hashable, Array] = {}  # computed once from the source
        self._lengths: dict[Hashable, int] = {}  # how much of each history is filled
        self._uses: dict[Hashable, tuple[int, int]] = {}  # (position, count) of each key

    def call(self, layer: Any, x: Any, run: Any) -> Any:
        """Every layer is called through here, so that a decoder can choose what it is given."""
        return layer.forward(x, run)

    def numbered(self, key: Hashable, packing: Packing) -> Hashable:
        """A key for this call of a step: a layer that stands at two places has a past for each."""
        position, count = self._uses.get(key, (-1, 0))
        count = count + 1 if position == packing.first_position else 0
        self._uses[key] = packing.first_position, count
        return key, count

    def append(self, key: Hashable, x: Array, packing: Packing) -> tuple[Array, Packing]:
        """Add x to a growing history. Returns all of its rows, and where each sequence lies."""
        xp, new = array_module(x), by_sequence(x, packing)
        key = self.numbered(key, packing)
        past, length = packing.first_position, packing.first_position + new.shape[1]
        history = self.states.get(key)
        if history is None or history.shape[1] < length:
            grown = xp.empty((len(new), length + max(8, past // 2), x.shape[1]), x.dtype)
            if history is not None:
                grown[:, :past] = history[:, :past]
            history = self.states[key] = grown
        history[:, past:length] = new
        capacity, self._lengths[key] = history.shape[1], length

        def spans() -> Packing:
            return Packing(np.full(len(new), length), starts=np.arange(len(new)) * capacity)

        return history.reshape(-1, x.shape[1]), packing.remember(("history", capacity), spans)

    def enqueue(self, key: Hashable, x: Array, packing: Packing, size: int) -> Array:
        """(sequences, size + new, width): the last `size` rows, zeros at first, and then x."""
        xp, new = array_module(x), by_sequence(x, packing)
        key = self.numbered(key, packing)
        if key not in self.states:
            self.states[key] = xp.zeros((len(new), size, x.shape[1]), x.dtype)
        joined = xp.concatenate([self.states[key], new], axis=1)
        self.states[key] = joined[:, new.shape[1] :]
        return joined

    def select(self, sequences: Ids) -> None:
        """Keep these sequences, in this order. One may be kept more than once."""
        moved = np.flatnonzero(sequences != np.arange(len(sequences)))
        for key, state in self.states.items():
            xp, used = array_module(state), slice(self._lengths.get(key))
            if len(state) == len(sequences):
                state[xp.asarray(moved), used] = state[xp.asarray(sequences[moved]), used]
            else:
                self.states[key] = state[xp.asarray(sequences)]


def by_sequence(x: Array, packing: Packing) -> Array:
    """(sequences * n, width) -> (sequences, n, width)"""
    if packing.longest * len(packing) != len(x):
        raise InputError("with a cache, every sequence must advance by the same number of tokens")
    return x.reshape(len(packing), packing.longest, x.shape[1])
