"""Run a model one token at a time."""

import numpy as np

from ..backend import Array, Ids, kernels_for, kernels_on
from ..compiler.compiled import Compiled, compiled
from ..layers import Backward, Layer, Run
from ..layers.run import Edits
from ..models import Model
from ..ops.dropout import mix_keys
from ..packing import Batch, Sequences
from .feeder import Feeder
from .steps import Steps

_USUAL_FORWARD = Model.forward


class _Decoder(Layer):
    """The part of a model from target ids to logits, as a layer."""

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

    With a key as `noise`, dropout stays on. Given the model's `programs`, each block that can be
    recorded takes one call.
    """

    def __init__(
        self,
        model: Model,
        source: Sequences | None = None,
        window: int | None = None,
        noise: int | None = None,
        programs: Compiled | None = None,
        hooks: Edits = None,
    ) -> None:
        super().__init__(window)
        self.noise = noise
        self.hooks = Run().with_hooks(hooks).hooks
        self.fuse = programs is not None
        self.memory, _ = model.encode(source, self._run())
        self.decoder = _Decoder(model)
        self.known = programs or compiled(model)
        self._restart()

    def _run(self) -> Run:
        if self.noise is None:
            return Run(hooks=self.hooks)
        self.noise = mix_keys(self.noise, 0)
        return Run(training=True, key=self.noise, hooks=self.hooks)

    def _restart(self) -> None:
        self.cache = Steps(self.decoder, self.memory, self.known, self.fuse)
        self.cache.root_is_whole = self.decoder.own_forward  # it runs the encoder too

    def _advance(self, tokens: Ids) -> Array:
        logits, count = self.cache.feed(tokens, self._run()), tokens.shape[1]
        return logits if count == 1 else logits[count - 1 :: count].copy()

    def select(self, rows: Ids) -> None:
        super().select(rows)
        self.cache.select(rows)


def stepper_for(
    model: Model,
    source: Sequences | None,
    window: int | None = None,
    noise: int | None = None,
    hooks: Edits = None,
) -> Feeder:
    """The fastest stepper: one call per token if the kernels apply and the model is recordable."""
    flat = model.weights.flat if hasattr(model, "weights") else None
    on_cpu = isinstance(flat, np.ndarray) and flat.dtype == np.float32
    fits = bool(source) == (model.encoder is not None)  # otherwise the layers say what is wrong
    if hooks or not (fits and on_cpu and noise is None and kernels_on.get() and kernels_for(np)):
        return Stepper(model, source, window, noise, hooks=hooks)
    from .fused import FusedStepper  # this loads Numba

    known = compiled(model)
    if program := known.program(model):
        source = model.unfold(source) if source and not source.unfolded else source
        return FusedStepper(program, source, window)
    return Stepper(model, source, window, programs=known)
