"""How fast this machine trains, in GFLOP/s, where a token costs 6 operations for each weight."""

import time

import numpy as np

from ...backend import to_host, use_precision
from ...models import ModelConfig, Vocabulary, build_model
from ...packing import Batch, Packing, Sequences
from ...training.step import learn

NOMINAL = 80.0  # two modest cores
_SIZES = [(96, 8), (192, 64), (384, 256)]  # (width, sequences of 64 tokens)
_BUSY_SECONDS = 0.02  # a card's pass that is shorter may have waited for Python


def measured_speed(device: str, threads: int) -> float:
    """On a small language model: one core's times the cores that a step can use, or the card's."""
    for width, sequences in _SIZES:
        operations, seconds = _timed_pass(width, sequences, device)
        if device == "cpu" or seconds > _BUSY_SECONDS:
            break
    cores = min(threads, 8) if device == "cpu" else 1
    return float(f"{cores * operations / seconds / 1e9:.2g}")


def _timed_pass(width: int, sequences: int, device: str) -> tuple[int, float]:
    config = ModelConfig(width=width, layers=2, heads=width // 32)
    model = build_model(config, Vocabulary(64)).initialize(device=device)
    batch = Batch.of_text(Sequences(np.arange(65 * sequences) % 64, Packing([65] * sequences)))
    grads, seconds = model.zero_grads(), []
    with use_precision("tf32", grads.flat):
        for _ in range(6):  # the first also loads the kernels
            start = time.perf_counter()
            to_host(learn(model, model.objective(), batch, grads, 1.0, key=0))
            seconds.append(time.perf_counter() - start)
    return 6 * model.parameter_count() * len(batch.targets), min(seconds)
