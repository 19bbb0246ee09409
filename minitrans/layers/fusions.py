"""Faster twins of some passes, which join several layers into one wider op.

Nothing here is needed to understand a model. A twin gives what its `@fusable` function gives, up to
rounding, or returns None to let that run. It joins only layers that are plain: one that has been
replaced, subclassed, patched, hooked or is being traced is called as itself.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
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
type Mask = tuple[float, int, int]  # dropout's rate, key and first row
type Chains = list[list[Any]]

_KINDS = (
    Linear, ReLU, GELU, Softmax, Dropout, LayerNorm, RMSNorm, Unembedding,
    Sequential, FeedForward, SelfAttention, CrossAttention,
)  # fmt: skip
_AS_WRITTEN: dict[type[Layer], Any] = {kind: kind.forward for kind in _KINDS}


def is_plain(layer: Layer, kind: type[Layer], run: Run) -> bool:
    """Whether the layer is just that kind, as it was written, and nobody is watching it."""
    if type(layer) is not kind or run.trace is not None or layer in run.hooks:
        return False
    return kind.forward is _AS_WRITTEN[kind] and "forward" not in vars(layer)


# Layers that follow one another


@fuses(Sequential.forward)
def _sequential(stack: Sequential, x: Any, run: Run) -> Pass:
    return in_turn(_joined(stack.steps.values(), run), x, run)


@fuses(FeedForward.forward)
@fuses(SelfAttention.forward)
@fuses(CrossAttention.forward)
def _in_steps(layer: Layer, x: Array, run: Run) -> Pass | None:
    steps = _steps(layer, run)
    return in_turn(_joined(steps, run), x, run) if steps else None


def _steps(layer: Any, run: Run) -> list[Any]:
    """What the forward pass that this kind of layer was written with does, one step after another.

    It is empty where that pass has to run as it is.
    """
    if isinstance(layer, FeedForward):
        return [layer.up, layer.activation, layer.down]
    if isinstance(layer, SelfAttention):
        chains = _chains([layer.query, layer.key, layer.value], run)
        return [partial(_self_attention, layer, chains), layer.out] if chains else []
    if isinstance(layer, CrossAttention):
        chains = _chains([layer.key, layer.value], run)
        return [partial(_cross_attention, layer, chains), layer.out] if chains else []
    return list(layer)


def _joined(layers: Iterable[Layer], run: Run) -> list[Any]:
    """The layers, with one step in the place of each group that has an op."""
    steps: list[Any] = []
    for layer in layers:
        last: Any = steps[-1] if steps else None
        kind = type(layer)
        if kind in (ReLU, GELU) and is_plain(layer, kind, run) and is_plain(last, Linear, run):
            steps[-1] = _Product(last, activation="relu" if kind is ReLU else "gelu")
        elif is_plain(layer, ReLU, run) and is_plain(last, LayerNorm, run):
            steps[-1] = partial(_norm_relu, last)
        elif type(last) is _Product and last.activation == "relu" and is_plain(layer, Linear, run):
            last.gets_dz = True
            steps.append(_Product(layer, after_relu=True))
        else:
            steps.append(layer)
    return steps


@dataclass(slots=True)
class _Product:
    """A plain Linear, whose ops take over some work of the layers around it."""

    layer: Any
    activation: str | None = None  # that follows it
    gets_dz: bool = False  # the next step goes back through that activation
    after_relu: bool = False  # this step goes back through the ReLU that made x
    residual: tuple[Array, Mask] | None = None  # y = skip + dropout(x W + b)

    def __call__(self, x: Array, run: Run) -> Pass:
        weight, bias = self.layer.weight, self.layer.bias
        inputs = x, weight.value, bias and bias.value
        if self.activation:
            y, saved = ops.linear_activation(*inputs, self.activation)
        elif self.residual:
            y = ops.linear_residual(self.residual[0], *inputs, *self.residual[1])
        else:
            y = ops.linear(*inputs)

        def backward(dy: Array) -> Array:
            if self.activation == "gelu":
                dy = ops.gelu_backward(dy, saved)
            elif self.activation and not self.gets_dz:
                dy = ops.relu_backward(dy, saved)
            op = ops.relu_linear_backward if self.after_relu else ops.linear_backward
            return op(dy, x, weight.value, run.wanted(weight), run.wanted(bias))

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


# A residual connection


@fuses(PreNormResidual.forward)
def _residual(block: PreNormResidual, x: Array, run: Run) -> Pass | None:
    """The branch's last op makes the sum on the way forward, and the norm on the way back."""
    norm, branch, dropout = block.norm, block.branch, block.dropout
    plain_norm = is_plain(norm, LayerNorm, run) or is_plain(norm, RMSNorm, run)
    if run.grads is None or not (plain_norm and is_plain(dropout, Dropout, run)):
        return None
    mask: Mask = 0.0, 0, 0
    if drops := run.training and dropout.rate:
        if run.packing is None or run.packing.tokens != len(x):
            return None
        mask = dropout.rate, mix_keys(run.key, dropout.site), run.packing.first_row
    steps = (_is_made_of_steps(branch, run) and _steps(branch, run)) or [branch]

    rectified = None
    if type(norm) is LayerNorm and len(steps) > 1 and is_plain(steps[0], ReLU, run):  # ByteNet
        normed = rectified = ops.layer_norm_relu(x, norm.gain.value, norm.bias.value, norm.eps)
        steps = steps[1:]
    else:
        normed, _ = norm(x, run)
    steps = _joined(steps, run)
    if is_plain(steps[-1], Linear, run):
        steps[-1] = _Product(steps[-1])
    if type(steps[-1]) is _Product and not steps[-1].activation:
        steps[-1].residual = x, mask
        y, branch_backward = in_turn(steps, normed, run)
    else:
        update, branch_backward = in_turn(steps, normed, run)
        y = ops.add_dropout(x, update, *mask) if drops else x + update

    def backward(dy: Array) -> Array:
        dnormed = branch_backward(ops.dropout(dy, *mask) if drops else dy)
        return _norm_backward(norm, dnormed, x, run, dy, rectified)

    return y, backward


def _is_made_of_steps(branch: Any, run: Run) -> bool:
    """Whether `_steps` knows its forward pass, which a subclass may have inherited."""
    forward = getattr(branch.forward, "__func__", None)
    kinds = Sequential, FeedForward, SelfAttention, CrossAttention
    called_as_usual = type(branch).__call__ is Layer.__call__ and branch not in run.hooks
    return called_as_usual and any(forward is _AS_WRITTEN[kind] for kind in kinds)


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


def _self_attention(layer: SelfAttention, chains: Chains, x: Array, run: Run) -> Pass:
    """All but the last map."""
    (q, k, v), project_backward = _projected(chains, x, run)
    packing = run.packing_of(x)
    mixed, attend_backward = layer.attend(q, k, v, packing, packing, run)
    return mixed, lambda dmixed: project_backward(attend_backward(dmixed))


def _cross_attention(layer: CrossAttention, chains: Chains, x: Array, run: Run) -> Pass:
    memory = run.require_memory()
    (k, v), project_backward = _projected(chains, memory.states, run)
    q, query_backward = layer.query(x, run)
    mixed, attend_backward = layer.attend(q, k, v, run.packing_of(x), memory.packing, run)

    def backward(dmixed: Array) -> Array:
        dq, dk, dv = attend_backward(dmixed)
        dstates = memory.grad()
        dstates += project_backward([dk, dv])
        return query_backward(dq)

    return mixed, backward


def _chains(layers: Sequence[Any], run: Run) -> Chains:
    """The steps of each layer, if each starts with a plain linear map. Otherwise it is empty."""
    chains = [list(layer) if is_plain(layer, Sequential, run) else [layer] for layer in layers]
    joins = run.cache is None and all(c and is_plain(c[0], Linear, run) for c in chains)
    return chains if joins else []


def _projected(chains: Chains, x: Array, run: Run) -> Pass:
    """Each chain on the same x, with their linear maps as one op.

    The backward pass takes each one's dy, and adds up their dx.
    """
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
