"""Faster twins of some passes, which join several layers into one wider op.

Nothing here is needed to understand a model. A twin gives what its `@fusable` function gives, up to
rounding, or returns None to let that run. It joins only layers that are plain: one that has been
replaced, subclassed, patched, hooked or is being traced is called as itself.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from .. import ops
from ..backend import Array, array_module
from ..ops.dropout import mix_keys
from ..packing import Packing
from .attention import Attention, CrossAttention, SelfAttention
from .base import Backward, Layer
from .basic import GELU, Dropout, Linear, ReLU, Softmax
from .embedding import Unembedding
from .feed_forward import FeedForward
from .fusable import fuses
from .norm import LayerNorm, RMSNorm
from .residual import PreNormResidual
from .run import Run
from .sequential import Sequential, in_turn

type Pass = tuple[Array, Backward]

_KINDS = Linear, ReLU, GELU, Softmax, Dropout, LayerNorm, RMSNorm, Sequential, Unembedding
_AS_WRITTEN: dict[type[Layer], Any] = {kind: kind.forward for kind in (*_KINDS, CrossAttention)}


def is_plain(layer: Layer, kind: type[Layer], run: Run) -> bool:
    """Whether the layer is just that kind, as it was written, and nobody is watching it."""
    if type(layer) is not kind or run.trace is not None or layer in run.hooks:
        return False
    return kind.forward is _AS_WRITTEN[kind] and "forward" not in vars(layer)


# A layer and the activation after it


@fuses(Sequential.forward)
def _sequential(stack: Sequential, x: Any, run: Run) -> Pass:
    return in_turn(_joined(stack.steps.values(), run), x, run)


@fuses(FeedForward.forward)
def _feed_forward(block: FeedForward, x: Array, run: Run) -> Pass:
    return in_turn(_joined([block.up, block.activation, block.down], run), x, run)


def _joined(layers: Iterable[Layer], run: Run) -> list[Any]:
    """The layers, with one step in the place of each pair that has an op."""
    steps: list[Any] = []
    for layer in layers:
        step = _PAIRS.get((type(steps[-1]), type(layer))) if steps else None
        if step and all(is_plain(each, type(each), run) for each in (steps[-1], layer)):
            steps[-1] = partial(step, steps[-1])
        else:
            steps.append(layer)
    return steps


def _linear_activation(activation: str, layer: Linear, x: Array, run: Run) -> Pass:
    weight, bias = layer.weight, layer.bias
    y, saved = ops.linear_activation(x, weight.value, bias and bias.value, activation)

    def backward(dy: Array) -> Array:
        dz = (ops.relu_backward if activation == "relu" else ops.gelu_backward)(dy, saved)
        return ops.linear_backward(dz, x, weight.value, run.wanted(weight), run.wanted(bias))

    return y, backward


def _norm_relu(norm: LayerNorm, x: Array, run: Run) -> Pass:
    y = ops.layer_norm_relu(x, norm.gain.value, norm.bias.value, norm.eps)
    return y, lambda dy: _norm_backward(norm, dy, x, run, None, y)


def _norm_backward(norm: Any, dy: Array, x: Array, run: Run, skip: Array, y: Array = None) -> Array:
    """skip + the norm's dx. `y` is the output of a ReLU after it."""
    gain, dgain = norm.gain.value, run.grad(norm.gain)
    if type(norm) is RMSNorm:
        return ops.rms_norm_backward(dy, x, gain, dgain, norm.eps, skip)
    return ops.layer_norm_backward(dy, x, gain, dgain, run.grad(norm.bias), norm.eps, skip, y)


_PAIRS: dict[tuple[type, type], Callable[..., Pass]] = {
    (Linear, ReLU): partial(_linear_activation, "relu"),
    (Linear, GELU): partial(_linear_activation, "gelu"),
    (LayerNorm, ReLU): _norm_relu,
}


# A residual connection


@fuses(PreNormResidual.forward)
def _residual(block: PreNormResidual, x: Array, run: Run) -> Pass | None:
    """Dropout makes the sum on the way forward, and the norm makes it on the way back."""
    norm, dropout = block.norm, block.dropout
    plain_norm = is_plain(norm, LayerNorm, run) or is_plain(norm, RMSNorm, run)
    if run.grads is None or not (plain_norm and is_plain(dropout, Dropout, run)):
        return None
    drops = run.training and dropout.rate
    if drops and (run.packing is None or run.packing.tokens != len(x)):
        return None
    rectified = None
    if type(norm) is LayerNorm and (rest := _after_relu(block.branch, run)):  # as in ByteNet
        rectified = ops.layer_norm_relu(x, norm.gain.value, norm.bias.value, norm.eps)
        update, branch_backward = in_turn(rest, rectified, run)
    else:
        update, branch_backward = block.branch(norm(x, run)[0], run)
    mask = drops and (dropout.rate, mix_keys(run.key, dropout.site), run.packing_of(x).first_row)

    def backward(dy: Array) -> Array:
        dnormed = branch_backward(ops.dropout(dy, *mask) if mask else dy)
        return _norm_backward(norm, dnormed, x, run, dy, rectified)

    return ops.add_dropout(x, update, *mask) if mask else x + update, backward


def _after_relu(branch: Any, run: Run) -> list[Any]:
    """The other steps of a sequence of layers that starts with a ReLU, if the branch is one."""
    in_order = getattr(branch.forward, "__func__", None) is _AS_WRITTEN[Sequential]
    if not in_order or branch in run.hooks or not branch.steps:
        return []
    first, *others = branch
    return _joined(others, run) if is_plain(first, ReLU, run) else []


# Attention


@fuses(Attention.attend)
def _attend(
    layer: Attention, q: Array, k: Array, v: Array, queries: Packing, keys: Packing, run: Run
) -> Pass | None:
    """Scores, softmax and mix as one op, which never stores the weights."""
    if not is_plain(layer.pattern, Softmax, run):
        return None
    inputs = q, k, v, queries, keys, layer.heads, layer.causal
    if run.grads is None:
        return ops.attention(*inputs), lambda dy: ops.attention_backward(dy, *inputs)
    logsumexp = array_module(q).empty((len(q), layer.heads), q.dtype)
    y = ops.attention(*inputs, logsumexp)
    return y, lambda dy: ops.attention_backward(dy, *inputs, y, logsumexp)


@fuses(SelfAttention.forward)
def _self_attention(layer: SelfAttention, x: Array, run: Run) -> Pass | None:
    if not (projected := _projected([layer.query, layer.key, layer.value], x, run)):
        return None
    (q, k, v), project_backward = projected
    packing = run.packing_of(x)
    mixed, attend_backward = layer.attend(q, k, v, packing, packing, run)
    y, out_backward = layer.out(mixed, run)
    return y, lambda dy: project_backward(attend_backward(out_backward(dy)))


@fuses(CrossAttention.forward)
def _cross_attention(layer: CrossAttention, x: Array, run: Run) -> Pass | None:
    memory = run.require_memory()
    if not (projected := _projected([layer.key, layer.value], memory.states, run)):
        return None
    (k, v), project_backward = projected
    q, query_backward = layer.query(x, run)
    mixed, attend_backward = layer.attend(q, k, v, run.packing_of(x), memory.packing, run)
    y, out_backward = layer.out(mixed, run)

    def backward(dy: Array) -> Array:
        dq, dk, dv = attend_backward(out_backward(dy))
        dstates = memory.grad()
        dstates += project_backward([dk, dv])
        return query_backward(dq)

    return y, backward


def _projected(layers: Sequence[Any], x: Array, run: Run) -> Pass | None:
    """Each layer on the same x, if each starts with a linear map. Those maps are one op.

    The backward pass takes each one's dy, and adds up their dx.
    """
    chains = [list(layer) if is_plain(layer, Sequential, run) else [layer] for layer in layers]
    if run.cache is not None or not all(c and is_plain(c[0], Linear, run) for c in chains):
        return None
    maps = [chain[0] for chain in chains]
    weights = tuple(each.weight.value for each in maps)
    mapped = ops.linears(x, weights, tuple(each.bias and each.bias.value for each in maps))
    rests = [in_turn(chain[1:], y, run) for chain, y in zip(chains, mapped, strict=True)]
    backwards = [rest_backward for _, rest_backward in rests]

    def backward(dys: Sequence[Array]) -> Array:
        dmapped = tuple(back(dy) for back, dy in zip(backwards, dys, strict=True))
        dweights = tuple(run.wanted(each.weight) for each in maps)
        dbiases = tuple(run.wanted(each.bias) for each in maps)
        return ops.linears_backward(dmapped, x, weights, dweights, dbiases)

    return [y for y, _ in rests], backward
