"""Parameters, and ops composed into layers. Each works alone on plain arrays."""

# ruff: noqa: F401
# mypy: implicit-reexport

from . import fusions  # it registers the faster twins
from .additive import AdditiveAttention, NormalisedEnergy
from .attention import Attention, CrossAttention, RepeatHeads, SelfAttention
from .base import Backward, Layer
from .basic import (
    GELU,
    Dropout,
    ErfGELU,
    Identity,
    Linear,
    MeanPool,
    ReLU,
    Sigmoid,
    SiLU,
    Softmax,
    Tanh,
)
from .cache import Cache, incremental
from .convolution import Convolution
from .embedding import (
    Embedding,
    LearnedPositions,
    RotaryPositions,
    SinusoidalPositions,
    Unembedding,
)
from .feed_forward import FeedForward, GatedFeedForward
from .gru import GRU, BidirectionalGRU
from .norm import LayerNorm, RMSNorm
from .parameters import Parameter, Tensors
from .residual import PostNormResidual, PreNormResidual
from .run import NO_GRADS, Memory, Run
from .sequential import Sequential
from .source import AddSourceMean, AddStretchedSource

__all__ = [name for name, value in vars().items() if callable(value)]
