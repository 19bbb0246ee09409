"""Launchers of loss.cu."""

from .launch import Array, empty, launch


def cross_entropy(logits: Array, targets: Array | None, smoothing: float) -> Array:
    losses, (rows, size) = empty(len(logits)), logits.shape
    launch("cross_entropy", logits, targets, losses, float(smoothing), size, rows, warps=True)
    return losses


def log_sum_exp(logits: Array) -> Array:
    return cross_entropy(logits, None, 0.0)


def cross_entropy_backward(
    dlosses: Array, logits: Array, targets: Array, smoothing: float
) -> Array:
    dlogits, (rows, size) = empty(*logits.shape), logits.shape
    arrays = dlosses, logits, targets, dlogits
    launch("cross_entropy_backward", *arrays, float(smoothing), size, rows, warps=True)
    return dlogits
