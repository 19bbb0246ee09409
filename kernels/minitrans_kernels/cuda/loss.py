"""Launchers of loss.cu."""

from typing import Any

import numpy as np

from .device import Array, empty, queue
from .launch import launch
from .sums import total


def _launch(
    logits: Array, targets: Any, shares: Array, losses: Array, dlogits: Array, smoothing: float
) -> None:
    rows, size = logits.shape
    ids = None if targets is None else queue().upload(targets, np.int32)
    arguments = logits, ids, shares, losses, dlogits, float(smoothing), size
    launch("loss.cross_entropy", rows, 512 if size > 1024 else 32, *arguments)


def cross_entropy(logits: Array, targets: Any, smoothing: float) -> Array:
    losses = empty(len(logits))
    _launch(logits, targets, None, losses, None, smoothing)
    return losses


def log_sum_exp(logits: Array) -> Array:
    return cross_entropy(logits, None, 0.0)


def cross_entropy_backward(dlosses: Array, logits: Array, targets: Any, smoothing: float) -> Array:
    dlogits = empty(*logits.shape)
    _launch(logits, targets, dlosses, None, dlogits, smoothing)
    return dlogits


def cross_entropy_with_gradient(
    logits: Array, targets: Any, shares: Any, smoothing: float
) -> tuple[Array, Array]:
    losses = empty(len(logits))
    dlogits = empty(*logits.shape)
    _launch(logits, targets, queue().upload(shares, np.float32), losses, dlogits, smoothing)
    return total(losses), dlogits
