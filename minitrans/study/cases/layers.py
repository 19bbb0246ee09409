"""A case for each layer: the arguments of `check_layer`."""

from collections.abc import Callable
from typing import Any, TypeAlias

from ... import layers as L
from ...layers import Layer, Memory
from ...packing import Packing
from .draw import Draw

Case: TypeAlias = tuple[Layer, Any, Packing | None, Memory | None]
Build: TypeAlias = Callable[[Draw, int], Layer]


def _on_rows(build: Build, memory: bool = False, multiple: int = 1) -> Callable[[Draw], Case]:
    """A layer of a random width, on a ragged batch."""

    def case(d: Draw) -> Case:
        width, packing = d.size(3, 5), d.packing(longest=7)
        source = d.memory(len(packing), width) if memory else None
        return build(d, width), d.normal(packing.tokens, multiple * width), packing, source

    return case


def _convolution(d: Draw, width: int) -> Layer:
    w = d.window()
    return L.Convolution(width, d.size(), w.kernel, w.dilation, w.padding, w.stride)


def _wide(d: Draw) -> Any:
    return d.size(1, 3), d.size(1, 3), d.choice(["causal", "centred"])


def _embedding(d: Draw) -> Case:
    size, width = d.size(2), d.size()
    embed = L.Embedding(size, width, 2.0)
    layer = L.Sequential(embed, L.Unembedding(size, width, embed)) if d.flag() else embed
    return layer, d.ids(d.size(2, 9), size), None, None


def _wiring(kind: str) -> Callable[[Draw], Case]:
    def case(d: Draw) -> Case:
        depth, width = d.size(2, 3), d.size(3, 5)
        return (
            L.Wiring(kind, depth, depth, width, d.flag()),
            d.normal(depth, d.size(2), width),
            None,
            None,
        )

    return case


def _pointer(d: Draw) -> Case:
    size, width, packing = d.size(4), d.size(3, 5), d.packing()
    memory, attention = d.memory(len(packing), width), L.CrossAttention(width, d.size(1, 2), 2)
    memory.ids = d.ids(memory.packing.tokens, size + 3)
    body = L.Sequential(L.Embedding(size, width), attention)
    layer = L.PointerGenerator(body, attention, L.Unembedding(size, width), width, size)
    return layer, d.ids(packing.tokens, size), packing, memory


def _additive(kind: str) -> Callable[[Draw], Case]:
    return _on_rows(lambda d, w: L.AdditiveAttention(w, d.size(1, 3), kind, d.flag()), memory=True)


LAYER_CASES: dict[str, Callable[[Draw], Case]] = {
    "Linear": _on_rows(lambda d, w: L.Linear(w, d.size())),
    "ReLU": _on_rows(lambda d, w: L.ReLU()),
    "GELU": _on_rows(lambda d, w: L.GELU()),
    "Tanh": _on_rows(lambda d, w: L.Tanh()),
    "Sigmoid": _on_rows(lambda d, w: L.Sigmoid()),
    "Dropout": _on_rows(lambda d, w: L.Dropout(0.3)),
    "Sequential": _on_rows(lambda d, w: L.Sequential(L.Linear(w, 3), L.Tanh(), L.Linear(3, 2))),
    "FeedForward": _on_rows(lambda d, w: L.FeedForward(w, d.size(), d.choice(["relu", "gelu"]))),
    "LayerNorm": _on_rows(lambda d, w: L.LayerNorm(w)),
    "RMSNorm": _on_rows(lambda d, w: L.RMSNorm(w)),
    "PowerNorm PN-V": _on_rows(lambda d, w: L.PowerNorm(w, False, d.flag())),
    "PowerNorm PN, exact only at nu=0": _on_rows(lambda d, w: L.PowerNorm(w, True, d.flag())),
    "PreNormResidual": _on_rows(
        lambda d, w: L.PreNormResidual(L.Linear(w, w), L.LayerNorm(w), 0.2)
    ),
    "PostNormResidual": _on_rows(
        lambda d, w: L.PostNormResidual(L.Linear(w, w), L.RMSNorm(w), 0.2)
    ),
    "Embedding": _embedding,
    "Unembedding": _on_rows(lambda d, w: L.Unembedding(d.size(), w)),
    "SinusoidalPositions": _on_rows(lambda d, w: L.SinusoidalPositions()),
    "LearnedPositions": _on_rows(lambda d, w: L.LearnedPositions(7, w)),
    "RotaryPositions": _on_rows(lambda d, w: L.RotaryPositions(2 * w), multiple=4),
    "SelfAttention": _on_rows(
        lambda d, w: L.SelfAttention(w, d.size(1, 3), 2 * d.size(1, 2), d.flag(), d.flag())
    ),
    "CrossAttention": _on_rows(
        lambda d, w: L.CrossAttention(w, d.size(1, 3), d.size(1, 3)), memory=True
    ),
    "Convolution": _on_rows(_convolution),
    "MultiplicativeUnit": _on_rows(lambda d, w: L.MultiplicativeUnit(w, *_wide(d))),
    "ReluBlock": _on_rows(lambda d, w: L.ReluBlock(w, *_wide(d)), multiple=2),
    "MultiplicativeBlock": _on_rows(lambda d, w: L.MultiplicativeBlock(w, *_wide(d)), multiple=2),
    "StackOnEncoder": _on_rows(lambda d, w: L.StackOnEncoder(), memory=True),
    "AddSourceMean": _on_rows(lambda d, w: L.AddSourceMean(), memory=True),
    "AddStretchedSource": _on_rows(lambda d, w: L.AddStretchedSource(), memory=True),
    "GRU": _on_rows(lambda d, w: L.GRU(w, d.size(), d.flag())),
    "BidirectionalGRU": _on_rows(lambda d, w: L.BidirectionalGRU(w, d.size())),
    "NormalisedEnergy": _on_rows(lambda d, w: L.NormalisedEnergy(w)),
    **{
        f"AdditiveAttention {kind}": _additive(kind)
        for kind in ("additive", "location", "monotonic")
    },
    "PointerGenerator": _pointer,
    "EveryOutput": _on_rows(
        lambda d, w: L.EveryOutput([L.Linear(w, w), L.Tanh()], [L.RMSNorm(w), L.RMSNorm(w)])
    ),
    **{
        f"Wiring {kind}": _wiring(kind)
        for kind in ("consistent", "parallel", "fine", "full", "adaptive")
    },
}
