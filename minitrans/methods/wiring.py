"""Which of the encoder's layers each decoder layer attends to (Liu et al. 2020)."""

import copy
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from .. import ops
from ..backend import Array, array_module, like
from ..layers import (
    Backward,
    CrossAttention,
    Layer,
    LayerNorm,
    Linear,
    Memory,
    Parameter,
    Run,
    Sequential,
    incremental,
)
from ..models.config import ModelSettings
from ..models.transformer import Block
from ..ops.contract import require


class WiringSettings(ModelSettings):
    wiring: Literal["last", "consistent", "parallel", "fine", "full", "adaptive"] = "last"
    multi_view: bool = True

    def finish(self, model: Any) -> None:
        super().finish(model)
        if self.wiring != "last":
            add_wiring(model, self.wiring, self.multi_view)


def add_wiring(model: Any, kind: str, multi_view: bool) -> None:
    """The encoder gives a view for each cross-attention layer, and each reads its own."""
    steps = getattr(model.encoder, "steps", {})
    blocks = list(steps.get("blocks", ()))
    require(any(isinstance(b, Block) for b in blocks), "wiring needs a Transformer's encoder")
    readers = [x for x in model.decoder.layers().values() if type(x) is CrossAttention]
    norm = steps.pop("norm", Sequential())
    del steps["blocks"]
    steps["stack"] = EveryOutput(blocks, [copy.deepcopy(norm) for _ in blocks])
    steps["wiring"] = Wiring(kind, len(blocks), len(readers), model.config.width, multi_view)
    model.replace({old: ViewAttention(old, i, len(readers)) for i, old in enumerate(readers)})


class _View(Memory):
    """Some rows of a memory."""

    def __init__(self, whole: Memory, rows: slice) -> None:
        super().__init__(whole.states[rows], whole.packing, whole.ids)
        self.whole = whole
        self.rows = rows

    def grad(self) -> Array:
        return self.whole.grad()[self.rows]


class ViewAttention(CrossAttention):
    """Cross-attention to one of the `views` that lie one under another in the memory."""

    def __init__(self, plain: CrossAttention, view: int, views: int) -> None:
        vars(self).update(vars(plain))
        self.view = view
        self.views = views

    @incremental
    def forward(self, x: Array, run: Run) -> tuple[Array, Backward]:
        memory = run.require_memory()
        tokens = len(memory.states) // self.views
        own = _View(memory, slice(self.view * tokens, (self.view + 1) * tokens))
        return super().forward(x, run.over(run.packing, own))


class EveryOutput(Layer):
    """y[n] = norm_n(the output of block n). All of them are kept: (blocks, tokens, width)"""

    row_axes = "block", "source"

    def __init__(self, blocks: Sequence[Layer], norms: Sequence[Layer]) -> None:
        self.blocks, self.norms = list(blocks), list(norms)

    def forward(self, x: Array, run: Run) -> tuple[Array, Backward]:
        outputs, backwards = [], []
        for block, norm in zip(self.blocks, self.norms, strict=True):
            x, block_backward = block(x, run)
            normed, norm_backward = norm(x, run)
            outputs.append(normed)
            backwards.append((block_backward, norm_backward))

        def backward(dy: Array) -> Array:
            dx = 0  # each output feeds both the next block and the decoder, so the two add
            for i, (block_backward, norm_backward) in reversed(list(enumerate(backwards))):
                dx = block_backward(dx + norm_backward(dy[i]))
            return dx

        return array_module(x).stack(outputs), backward


class Wiring(Layer):
    """y[i] = G_i(S_1, ..., S_N). Each decoder layer i gets a view of the encoder's outputs S.

    consistent: S_(N-i+1). parallel: S_i. fine: S_1. full: sum_j S_j W_ij + b_i.
    adaptive: sum_j softmax(scores_i)_j S_j. With `multi_view`, the view is LN(G_i + S_N).
    The output is (views * tokens, width).
    """

    row_axes = "layer", "source"

    def __init__(self, kind: str, sources: int, views: int, width: int, multi_view: bool):
        i = np.arange(views)
        fixed = {"consistent": sources - 1 - i, "parallel": i, "fine": 0 * i}
        require(kind in (*fixed, "full", "adaptive"), f"unknown wiring {kind}")
        paired = kind in ("consistent", "parallel")
        require(sources == views or not paired, f"wiring={kind} needs stacks of equal depth")
        self.one_hot = np.eye(sources)[fixed[kind]] if kind in fixed else None
        self.scores = Parameter((views, sources)) if kind == "adaptive" else None
        self.mixers = [Linear(sources * width, width) for _ in i if kind == "full"]
        self.norms = [LayerNorm(width) for _ in i if multi_view]

    def forward(self, states: Array, run: Run) -> tuple[Array, Backward]:
        mixed, mix_backward = (self._project if self.mixers else self._blend)(states, run)
        xp = array_module(states)
        normed = [norm(mixed[i] + states[-1], run) for i, norm in enumerate(self.norms)]
        views = xp.stack([view for view, _ in normed]) if normed else mixed

        def backward(dy: Array) -> Array:
            dviews = dy.reshape(views.shape)  # (views, tokens, width)
            if not normed:
                return mix_backward(dviews)
            dmixed = xp.stack([back(dviews[i]) for i, (_, back) in enumerate(normed)])
            dstates = mix_backward(dmixed)
            dstates[-1] += dmixed.sum(axis=0)
            return dstates

        return views.reshape(-1, views.shape[2]), backward

    def _blend(self, states: Array, run: Run) -> tuple[Array, Backward]:
        scores, flat = self.scores, states.reshape(len(states), -1)
        alpha = like(self.one_hot, states) if scores is None else ops.softmax(scores.value)

        def backward(dy: Array) -> Array:
            dy = dy.reshape(len(alpha), -1)
            if scores is not None:
                run.grad(scores)[...] += ops.softmax_backward(dy @ flat.T, alpha)
            return (alpha.T @ dy).reshape(states.shape)

        return (alpha @ flat).reshape(len(alpha), *states.shape[1:]), backward

    def _project(self, states: Array, run: Run) -> tuple[Array, Backward]:
        sources, tokens, width = states.shape
        side_by_side = states.swapaxes(0, 1).reshape(tokens, sources * width)
        views = [mixer(side_by_side, run) for mixer in self.mixers]

        def backward(dy: Array) -> Array:
            total: Array = sum(back(dy[i]) for i, (_, back) in enumerate(views))
            return total.reshape(tokens, sources, width).swapaxes(0, 1).copy()

        return array_module(states).stack([view for view, _ in views]), backward
