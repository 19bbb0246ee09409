"""A model, run a token at a time."""

import numpy as np

from ..backend import Array, Ids
from ..layers import Backward, Cache, Layer, Run
from ..models import Model
from ..ops.dropout import mix_keys
from ..packing import Batch, Sequences
from .steps import Fuse, Steps

_USUAL_FORWARD = Model.forward


class Feeder:
    """Gives the logits that follow what it has been fed.

    `window` is for a language model that was trained on that many positions: when they are used
    up, it starts again from the latest half, or three quarters of a longer prompt. A prompt goes in
    `part` tokens at a time.
    """

    def __init__(self, window: int | None, part: int = 512) -> None:
        self.window, self.part, self.position = window, part, 0
        self.recent: Ids = None  # (rows, position), kept only with a window

    def feed(self, tokens: Ids) -> Array:
        """(rows, count) ids -> (rows, vocabulary) logits for the token after them"""
        if self.window is not None:
            self.recent = (
                tokens if self.recent is None else np.concatenate([self.recent, tokens], 1)
            )
            if self.recent.shape[1] > self.window:
                keep = max(min(tokens.shape[1], self.window * 3 // 4), self.window // 2, 1)
                tokens = self.recent = self.recent[:, -keep:]
                self.position = 0
                self._restart()
        for first in range(0, tokens.shape[1], self.part):
            part = tokens[:, first : first + self.part]
            logits = self._advance(part)
            self.position += part.shape[1]
        return logits

    def select(self, rows: Ids) -> None:
        """Go on with these rows, in this order. A row may be taken more than once."""
        if self.recent is not None:
            self.recent = self.recent[rows]

    def _restart(self) -> None:
        """Forget the tokens so far."""
        raise NotImplementedError

    def _advance(self, tokens: Ids) -> Array:
        """The logits after these tokens, which start at `position`."""
        raise NotImplementedError


class _Decoder(Layer):
    """A model's way from ids to logits, as a layer."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.own_forward = getattr(model.forward, "__func__", None) is not _USUAL_FORWARD

    def forward(self, ids: Ids, run: Run) -> tuple[Array, Backward]:
        inputs, memory = Sequences(ids, run.packing_of(ids)), run.memory
        if not self.own_forward:
            return self.model.decode(inputs, memory, run)
        source = Sequences(memory.ids, memory.packing, unfolded=True) if memory else None
        return self.model(Batch(source, inputs, ids), run)


class Stepper(Feeder):
    """Runs any model's layers, which keep the past in a cache.

    With `noise`, a key, dropout stays on. With `whole`, every step is a pass over the whole prefix.
    """

    def __init__(
        self,
        model: Model,
        source: Sequences | None = None,
        window: int | None = None,
        noise: int | None = None,
        whole: bool = False,
        fuse: Fuse | None = None,
    ) -> None:
        super().__init__(window)
        self.noise = noise
        self.fuse = fuse
        self.memory, _ = model.encode(source, self._run())
        self.decoder = _Decoder(model)
        self.whole: set[Layer] = {self.decoder} if whole or self.decoder.own_forward else set()
        self._restart()

    @property
    def cache(self) -> Cache:
        return self.steps.cache

    def _run(self) -> Run:
        if self.noise is None:
            return Run()
        self.noise = mix_keys(self.noise, 0)
        return Run(training=True, key=self.noise)

    def _restart(self) -> None:
        self.steps = Steps(self.decoder, self.memory, self._run, self.whole, self.fuse)

    def _advance(self, tokens: Ids) -> Array:
        logits, count = self.steps.feed(tokens), tokens.shape[1]
        return logits if count == 1 else logits[count - 1 :: count].copy()

    def select(self, rows: Ids) -> None:
        super().select(rows)
        self.steps.select(rows)
