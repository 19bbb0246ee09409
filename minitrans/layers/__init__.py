"""Parameters, and ops composed into layers. Each works alone on plain arrays."""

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
from .norm import LayerNorm, RMSNorm
from .parameters import Parameter, Tensors
from .residual import PostNormResidual, PreNormResidual
from .run import AttentionMap, Memory, Run

__all__ = [
    "Attention",
    "AttentionMap",
    "Backward",
    "Cache",
    "Convolution",
    "CrossAttention",
    "Dropout",
    "Embedding",
    "FeedForward",
    "GELU",
    "Layer",
    "LayerNorm",
    "LearnedPositions",
    "Linear",
    "Memory",
    "MultiplicativeBlock",
    "MultiplicativeUnit",
    "Parameter",
    "PostNormResidual",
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
]
