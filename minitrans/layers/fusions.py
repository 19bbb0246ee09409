"""Calls of several layers that become one wider op, where those layers are plain.

If one has been replaced, subclassed, patched, hooked or is being traced, each is called as itself.
"""

from collections.abc import Callable, Sequence
from typing import Any

from ..backend import Array
from .base import Backward, Layer
from .basic import GELU, Dropout, Linear, ReLU
from .norm import LayerNorm, RMSNorm
from .run import Run
from .sequential import Sequential, in_turn


def activated(layer: Any, activation: Layer, x: Array, run: Run) -> tuple[Array, Backward]:
    """y = activation(layer(x))"""
    result: tuple[Array, Backward]
    relu = activation.is_plain(ReLU, run)
    if layer.is_plain(Linear, run) and (relu or activation.is_plain(GELU, run)):
        result = layer.forward(x, run, activation="relu" if relu else "gelu")
    elif layer.is_plain(LayerNorm, run) and relu:
        result = layer.forward(x, run, relu=True)
    else:
        result = in_turn([layer, activation], x, run)
    return result


def add_dropped(dropout: Any, skip: Array, x: Array, run: Run) -> tuple[Array, Backward]:
    """y = skip + dropout(x). The backward pass gives x's gradient; skip's is dy itself."""
    if dropout.is_plain(Dropout, run):
        return Dropout.forward(dropout, x, run, skip)
    dropped, backward = dropout(x, run)
    return skip + dropped, backward


def forked(norm: Layer, x: Array, run: Run) -> tuple[Array, Callable[[Array, Array], Array]]:
    """y = norm(x), where x also goes round it: `backward(dy, dskip)` = dskip + the norm's dx"""
    backward: Any
    y, backward = norm(x, run)
    if norm.is_plain(LayerNorm, run) or norm.is_plain(RMSNorm, run):
        return y, backward
    return y, lambda dy, dskip: dskip + backward(dy)


def side_by_side(
    layers: Sequence[Any], x: Array, run: Run
) -> tuple[list[Array], Callable[[Sequence[Array]], Array]]:
    """Each layer on the same x. The backward pass takes each one's dy, and adds up their dx."""
    chains = [list(layer) if layer.is_plain(Sequential, run) else [layer] for layer in layers]
    if all(chain and chain[0].is_plain(Linear, run) for chain in chains):
        xs, fork_backward = Linear.together([chain.pop(0) for chain in chains], x, run)
    else:
        xs, fork_backward = [x] * len(chains), lambda dxs: sum(dxs[1:], dxs[0])
    results = [in_turn(chain, own, run) for chain, own in zip(chains, xs, strict=True)]
    backwards = [chain_backward for _, chain_backward in results]

    def backward(dys: Sequence[Array]) -> Array:
        return fork_backward([back(dy) for back, dy in zip(backwards, dys, strict=True)])

    return [y for y, _ in results], backward
