"""How fast this machine trains."""

import time

import numpy as np

from ...layers import Run
from ...models import ModelConfig, Vocabulary, build_model
from ...packing import Batch, Packing, Sequences

# In GFLOP/s, where a token costs 6 operations for each weight.
NOMINAL = 80.0  # two modest cores
_CUDA = 20_000.0  # a card that replays its step
_CUDA_OP_BY_OP = 1000.0


def measured_speed(config: ModelConfig, device: str, threads: int) -> float:
    """One core's speed on a small language model, times the cores that a step can use."""
    if device == "cuda":
        replays = config.arch in ("transformer", "bytenet") and not config.copy
        return _CUDA if replays else _CUDA_OP_BY_OP
    model = build_model(ModelConfig(width=96, layers=2, heads=3), Vocabulary(64)).initialize()
    batch = Batch.of_text(Sequences(np.arange(520) % 64, Packing([65] * 8)))
    run = Run(model.zero_grads(), training=True)
    seconds = []
    for _ in range(6):  # the first also loads the kernels
        start = time.perf_counter()
        _, backward = model.objective()(model, batch, run)
        backward(1.0)
        seconds.append(time.perf_counter() - start)
    one_core = 6 * model.parameter_count() * len(batch.targets) / min(seconds) / 1e9
    return float(f"{one_core * min(threads, 8):.2g}")
