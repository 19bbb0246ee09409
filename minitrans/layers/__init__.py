"""Parameters, and ops composed into layers. Each works alone on plain arrays."""

from .additive import AdditiveAttention, NormalisedEnergy
from .attention import Attention, CrossAttention, SelfAttention
from .base import Backward, Layer, Sequential
from .basic import GELU, Dropout, FeedForward, Linear, ReLU, Sigmoid, Tanh
from .bytenet import MultiplicativeBlock, MultiplicativeUnit, ReluBlock, StackOnEncoder
from .cache import Cache
from .convolution import Convolution
from .embedding import (
    Embedding,
    LearnedPositions,
    RotaryPositions,
    SinusoidalPositions,
    Unembedding,
)
from .gru import GRU, BidirectionalGRU
from .norm import LayerNorm, RMSNorm
from .parameters import Parameter, Tensors
from .pointer import PointerGenerator
from .power_norm import PowerNorm
from .residual import PostNormResidual, PreNormResidual
from .run import AttentionMap, Memory, Run
from .source import AddSourceMean, AddStretchedSource
from .wiring import EveryOutput, Wiring

__all__ = [
    "GELU",
    "GRU",
    "AddSourceMean",
    "AddStretchedSource",
    "AdditiveAttention",
    "Attention",
    "AttentionMap",
    "Backward",
    "BidirectionalGRU",
    "Cache",
    "Convolution",
    "CrossAttention",
    "Dropout",
    "Embedding",
    "EveryOutput",
    "FeedForward",
    "Layer",
    "LayerNorm",
    "LearnedPositions",
    "Linear",
    "Memory",
    "MultiplicativeBlock",
    "MultiplicativeUnit",
    "NormalisedEnergy",
    "Parameter",
    "PointerGenerator",
    "PostNormResidual",
    "PowerNorm",
    "PreNormResidual",
    "RMSNorm",
    "ReLU",
    "ReluBlock",
    "RotaryPositions",
    "Run",
    "SelfAttention",
    "Sequential",
    "Sigmoid",
    "SinusoidalPositions",
    "StackOnEncoder",
    "Tanh",
    "Tensors",
    "Unembedding",
    "Wiring",
]
