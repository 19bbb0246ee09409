"""When training is stopped from outside, or goes wrong."""

import signal
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..backend import Array, to_host
from ..errors import DivergenceError
from ..layers import Backward, Layer, Run
from .step import Shardable
from .trainer import Trainer


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Ctrl-C and SIGTERM go into the list, and take effect at the end. A second one cannot wait."""
    caught: list[int] = []
    main = threading.current_thread() is threading.main_thread()

    def note(number: int, _: Any) -> None:
        if caught:
            raise KeyboardInterrupt
        caught.append(number)

    before = {n: signal.signal(n, note) for n in (signal.SIGINT, signal.SIGTERM) if main}
    try:
        yield caught
    finally:
        for number, handler in before.items():
            signal.signal(number, handler or signal.SIG_DFL)
    if caught:
        raise KeyboardInterrupt if caught[0] == signal.SIGINT else SystemExit(128 + caught[0])


def _bad(x: Array) -> bool:
    return x is not None and not np.isfinite(to_host(x)).all()


def first_bad(tensors: Mapping[str, Array]) -> str | None:
    return next((name for name, x in tensors.items() if _bad(x)), None)


def diverged(step: int, tensor: str) -> DivergenceError:
    return DivergenceError(
        f"training diverged at step {step}: {tensor} is not finite. "
        "The saved weights are sound; try a new run with a lower lr"
    )


def diagnose(trainer: Trainer, step: int, batch: Shardable, progress: float) -> str:
    """Take the step again, watching each layer, and name the first tensor that is not finite."""
    if name := first_bad(trainer.model.weights):
        return f"the weight {name}"
    found: list[str] = []

    def watch(layer: Layer, x: Any, run: Run) -> tuple[Array, Backward]:
        y, backward = layer.forward(x, run)
        if not found and _bad(y):
            found.append(f"the output of {layer.path}")

        def watched_backward(dy: Array) -> Array:
            if not found and _bad(dy):
                found.append(f"the gradient of the output of {layer.path or 'the model'}")
            return backward(dy)

        return y, watched_backward

    if trainer.optimizer.steps > step:  # later steps have left their own gradients
        trainer.optimizer.steps = step - 1
        trainer.gradients(batch, progress)
    name = first_bad(trainer.grads)
    trainer.optimizer.steps = step - 1  # the same dropout
    trainer.gradients(batch, progress, trace=watch)
    return found[0] if found else f"the gradient of {name}" if name else "the loss or gradient norm"
