"""A model, run a token at a time."""

from collections.abc import Callable
from typing import Any

from ..backend import Array, Ids
from ..compiler.compiled import Compiled, compiled
from ..layers import Backward, Layer, Run
from ..models import Model
from ..ops.dropout import mix_keys
from ..packing import Batch, Sequences
from .feeder import Feeder
from .steps import Steps

_USUAL_FORWARD = Model.forward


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
        return self.model.forward(Batch(source, inputs, ids), run)


class Stepper(Feeder):
    """Runs any model's layers, which keep the past in a cache.

    With `noise`, a key, dropout stays on. `known` and `fuse` are as in `Steps`.
    """

    def __init__(
        self,
        model: Model,
        source: Sequences | None = None,
        window: int | None = None,
        noise: int | None = None,
        known: Compiled | None = None,
        fuse: Callable[[Any], Any] | None = None,
    ) -> None:
        super().__init__(window)
        self.noise = noise
        self.fuse = fuse
        self.memory, _ = model.encode(source, self._run())
        self.decoder = _Decoder(model)
        self.known = known or compiled(model)
        self._restart()

    def _run(self) -> Run:
        if self.noise is None:
            return Run()
        self.noise = mix_keys(self.noise, 0)
        return Run(training=True, key=self.noise)

    def _restart(self) -> None:
        whole = self.decoder.own_forward  # it runs the encoder too
        self.cache = Steps(self.decoder, self.memory, self._run, self.known, self.fuse, whole)

    def _advance(self, tokens: Ids) -> Array:
        logits, count = self.cache.feed(tokens), tokens.shape[1]
        return logits if count == 1 else logits[count - 1 :: count].copy()

    def select(self, rows: Ids) -> None:
        super().select(rows)
        self.cache.select(rows)
