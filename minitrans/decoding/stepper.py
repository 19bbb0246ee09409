"""A model, run a token at a time."""

import numpy as np

from ..backend import Array, Ids
from ..layers import Cache, Run
from ..models import Model
from ..ops.dropout import mix_keys
from ..packing import Packing, Sequences


class Stepper:
    """Gives the logits that follow what it has been fed. Layers keep the past in a cache.

    `window` is for a language model that was trained on that many positions: when they are used
    up, it starts again from the latest half. With `noise`, a key, dropout stays on.
    """

    def __init__(
        self,
        model: Model,
        source: Sequences | None = None,
        window: int | None = None,
        noise: int | None = None,
    ) -> None:
        self.model, self.window, self.noise = model, window, noise
        self.memory, _ = model.encode(source, self._run(None))
        self.cache, self.position = Cache(), 0
        self.recent: Ids = None  # (rows, position), kept only with a window

    def _run(self, cache: Cache | None) -> Run:
        if self.noise is None:
            return Run(cache=cache)
        self.noise = mix_keys(self.noise, 0)
        return Run(cache=cache, training=True, key=self.noise)

    def feed(self, tokens: Ids) -> Array:
        """(rows, count) ids -> (rows, vocabulary) logits for the token after them"""
        if self.window is not None:
            self.recent = tokens if self.recent is None else np.hstack([self.recent, tokens])
            if self.recent.shape[1] > self.window:
                keep = max(min(tokens.shape[1], self.window), self.window // 2)
                tokens = self.recent = self.recent[:, -keep:]
                self.cache, self.position = Cache(), 0
        for first in range(0, tokens.shape[1], 512):  # a long prompt in parts, to bound memory
            part = tokens[:, first : first + 512]
            rows, count = part.shape
            packing = Packing(np.full(rows, count), first_position=self.position)
            inputs = Sequences(part.ravel(), packing)
            logits, _ = self.model.decode(inputs, self.memory, self._run(self.cache))
            self.position += count
        return logits if count == 1 else logits[count - 1 :: count].copy()

    def select(self, rows: Ids) -> None:
        """Go on with these rows, in this order. A row may be taken more than once."""
        self.cache.select(rows)
        if self.memory is not None:
            self.memory.packing = self.memory.packing.select(rows)
        if self.recent is not None:
            self.recent = self.recent[rows]
