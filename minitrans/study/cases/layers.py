"""A case for each layer: the arguments of `check_layer`."""

from collections.abc import Callable
from functools import partial
from typing import Any

from ... import layers as L
from ...layers import Layer, Memory
from ...methods import copying, ensemble, lora, power_norm, wiring
from ...models import bytenet, encoder, transformer
from ...models.transducer.model import TokenDropout
from ...models.transducer.reader import SourceReader
from ...packing import Packing
from .draw import Draw

type Case = tuple[Layer, Any, Packing | None, Memory | None]
type Build = Callable[[Draw, int], Layer]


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


def _dropout(d: Draw) -> Case:
    packing = d.packing()
    rows = d.choice([packing.tokens, len(packing), 2 * len(packing), d.size()])
    return L.Dropout(0.3), d.normal(rows, *(d.size() for _ in range(d.size(0, 3)))), packing, None


def _wide(d: Draw) -> Any:
    return d.size(1, 3), d.size(1, 3), d.choice(["causal", "centred"])


def _embedding(d: Draw) -> Case:
    size, width = d.size(2), d.size()
    embed = L.Embedding(size, width, 2.0)
    layer = L.Sequential(embed, L.Unembedding(size, width, embed)) if d.flag() else embed
    return layer, d.ids(d.size(2, 9), size), None, None


def _wiring(kind: str, d: Draw) -> Case:
    depth, width = d.size(2, 3), d.size(3, 5)
    layer = wiring.Wiring(kind, depth, depth, width, d.flag())
    return layer, d.normal(depth, d.size(2), width), None, None


def _pointer(d: Draw) -> Case:
    size, width, packing = d.size(4), d.size(3, 5), d.packing()
    memory, attention = d.memory(len(packing), width), L.CrossAttention(width, d.size(1, 2), 2)
    memory.ids = d.ids(memory.packing.tokens, size + 3)
    body = L.Sequential(L.Embedding(size, width), attention)
    layer = copying.PointerGenerator(body, attention, L.Unembedding(size, width), width, size)
    return layer, d.ids(packing.tokens, size), packing, memory


def _reader(d: Draw) -> Case:
    size, width, packing = d.size(5, 7), d.size(3, 5), d.packing()
    memory = d.memory(len(packing), width)
    memory.ids = d.ids(memory.packing.tokens, size)
    layer = SourceReader(L.Embedding(size, width), width, d.size(2), size, copies=d.flag())
    return layer, d.ids(packing.tokens, size), packing, memory


def _mixture(d: Draw) -> Case:
    size, width, packing = d.size(2), d.size(3, 5), d.packing()
    decoders = [L.Sequential(L.Embedding(size, width), L.AddSourceMean()) for _ in range(2)]
    memory = d.memory(len(packing), 2 * width)
    return ensemble.Mixture(decoders), d.ids(packing.tokens, size), packing, memory


def _on_ids(build: Build) -> Callable[[Draw], Case]:
    """A layer that takes ids below a random size."""

    def case(d: Draw) -> Case:
        size, packing = d.size(4, 7), d.packing()
        return build(d, size), d.ids(packing.tokens, size), packing, None

    return case


def _block(d: Draw, width: int) -> Layer:
    config = transformer.TransformerSettings(width=width, heads=2, head_width=2, ff_width=3)
    return transformer.Block(config, causal=d.flag(), cross=True)


def _view(d: Draw) -> Case:
    width, packing = d.size(3, 5), d.packing()
    keys = d.packing(len(packing))
    layer = wiring.ViewAttention(L.CrossAttention(width, 2, 2), d.size(0, 1), 2)
    x, views = d.normal(packing.tokens, width), d.normal(2 * keys.tokens, width)
    return layer, x, packing, Memory(views, keys)


def _pool(d: Draw) -> Case:
    outputs = d.packing()
    pieces = outputs.resized(lambda lengths: 2 * lengths)  # each output pools two
    memory = Memory(d.normal(pieces.tokens, d.size()), pieces, d.ids(pieces.tokens, 9))
    layer = encoder.Pool(d.choice(["first", "mean", "even", "rare"]), d.choice([0.0, 0.3]))
    return layer, 2 * outputs.places, outputs, memory


def _additive(kind: str) -> Callable[[Draw], Case]:
    return _on_rows(lambda d, w: L.AdditiveAttention(w, d.size(1, 3), kind, d.flag()), memory=True)


LAYER_CASES: dict[str, Callable[[Draw], Case]] = {
    "Linear": _on_rows(lambda d, w: L.Linear(w, d.size())),
    "ReLU": _on_rows(lambda d, w: L.ReLU()),
    "GELU": _on_rows(lambda d, w: L.GELU()),
    "ErfGELU": _on_rows(lambda d, w: L.ErfGELU()),
    "SiLU": _on_rows(lambda d, w: L.SiLU()),
    "Tanh": _on_rows(lambda d, w: L.Tanh()),
    "Sigmoid": _on_rows(lambda d, w: L.Sigmoid()),
    "Softmax": _on_rows(lambda d, w: L.Softmax()),
    "Identity": _on_rows(lambda d, w: L.Identity()),
    "MeanPool": _on_rows(lambda d, w: L.MeanPool()),
    "SinusoidalPositions": _on_rows(lambda d, w: L.SinusoidalPositions()),
    "LoraLinear": _on_rows(lambda d, w: lora.LoraLinear(L.Linear(w, d.size()), d.size(1, 3))),
    "GatedFeedForward": _on_rows(lambda d, w: L.GatedFeedForward(w, d.size(), bias=d.flag())),
    "RepeatHeads": _on_rows(lambda d, w: L.RepeatHeads(w, d.size(1, 3)), multiple=2),
    "SelfAttention grouped": _on_rows(
        lambda d, w: L.SelfAttention(w, 4, 2, d.flag(), d.flag(), kv_heads=d.size(1, 2), bias=False)
    ),
    "Block": _on_rows(_block, memory=True),
    "ViewAttention": _view,
    "OpenEmbedding": lambda d: (copying.OpenEmbedding(4, d.size()), d.ids(9, 7), None, None),
    "Dropout": _on_rows(lambda d, w: L.Dropout(0.3)),
    "Dropout on any shape": _dropout,
    "Sequential": _on_rows(lambda d, w: L.Sequential(L.Linear(w, 3), L.Tanh(), L.Linear(3, 2))),
    "FeedForward": _on_rows(lambda d, w: L.FeedForward(w, d.size(), d.choice(["relu", "gelu"]))),
    "LayerNorm": _on_rows(lambda d, w: L.LayerNorm(w)),
    "RMSNorm": _on_rows(lambda d, w: L.RMSNorm(w)),
    "PowerNorm PN-V": _on_rows(lambda d, w: power_norm.PowerNorm(w, False, d.flag())),
    "PowerNorm PN, exact only at nu=0": _on_rows(
        lambda d, w: power_norm.PowerNorm(w, True, d.flag())
    ),
    "PreNormResidual": _on_rows(
        lambda d, w: L.PreNormResidual(L.Linear(w, w), L.LayerNorm(w), 0.2)
    ),
    "PostNormResidual": _on_rows(
        lambda d, w: L.PostNormResidual(L.Linear(w, w), L.RMSNorm(w), 0.2)
    ),
    "Embedding": _embedding,
    "Unembedding": _on_rows(lambda d, w: L.Unembedding(d.size(), w)),
    "LearnedPositions": _on_rows(lambda d, w: L.LearnedPositions(7, w)),
    "RotaryPositions": _on_rows(lambda d, w: L.RotaryPositions(2 * w), multiple=4),
    "SelfAttention": _on_rows(
        lambda d, w: L.SelfAttention(w, d.size(1, 3), 2 * d.size(1, 2), d.flag(), d.flag())
    ),
    "CrossAttention": _on_rows(
        lambda d, w: L.CrossAttention(w, d.size(1, 3), d.size(1, 3)), memory=True
    ),
    "Convolution": _on_rows(_convolution),
    "MultiplicativeUnit": _on_rows(lambda d, w: bytenet.MultiplicativeUnit(w, *_wide(d))),
    "ReluBranch": _on_rows(lambda d, w: bytenet.ReluBranch(w, *_wide(d)), multiple=2),
    "StackOnEncoder": _on_rows(lambda d, w: bytenet.StackOnEncoder(), memory=True),
    "AddSourceMean": _on_rows(lambda d, w: L.AddSourceMean(), memory=True),
    "AddStretchedSource": _on_rows(lambda d, w: L.AddStretchedSource(), memory=True),
    "GRU": _on_rows(lambda d, w: L.GRU(w, d.size(), d.flag())),
    "BidirectionalGRU": _on_rows(lambda d, w: L.BidirectionalGRU(w, d.size())),
    "NormalisedEnergy": _on_rows(lambda d, w: L.NormalisedEnergy(w)),
    **{
        f"AdditiveAttention {kind}": _additive(kind)
        for kind in ("additive", "location", "monotonic")
    },
    "Pool": _pool,
    "PointerGenerator": _pointer,
    "SourceReader": _reader,
    "TokenDropout": _on_ids(lambda d, size: TokenDropout(L.Embedding(size, d.size()), 0.3)),
    "Concatenated": _on_ids(
        lambda d, size: ensemble.Concatenated([L.Embedding(size, 3) for _ in range(2)])
    ),
    "Mixture": _mixture,
    "EveryOutput": _on_rows(
        lambda d, w: wiring.EveryOutput([L.Linear(w, w), L.Tanh()], [L.RMSNorm(w), L.RMSNorm(w)])
    ),
    **{
        f"Wiring {kind}": partial(_wiring, kind)
        for kind in ("consistent", "parallel", "fine", "full", "adaptive")
    },
}
