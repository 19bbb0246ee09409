"""The learning rate as a function of progress, so that one schedule fits steps and minutes."""

import math

from .config import TrainConfig


def learning_rate(config: TrainConfig, progress: float) -> float:
    """A straight rise to `lr` over the warm-up, and then the decay. Progress runs from 0 to 1."""
    warmup = config.warmup
    if progress < warmup:
        return config.lr * progress / warmup
    if config.schedule == "inverse_sqrt":
        return config.lr * math.sqrt(warmup / progress)
    if config.schedule == "constant":
        return config.lr
    spent = min(1.0, (progress - warmup) / max(1 - warmup, 1e-12))
    left = 1 - spent if config.schedule == "linear" else (1 + math.cos(math.pi * spent)) / 2
    return config.lr * left
