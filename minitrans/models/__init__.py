"""The architectures, one to a file."""

from .base import Model
from .build import build_model
from .bytenet import ByteNet
from .config import ModelConfig, Vocabulary
from .nat import NAT
from .rnn import RNN
from .transformer import Transformer

__all__ = [
    "NAT",
    "RNN",
    "ByteNet",
    "Model",
    "ModelConfig",
    "Transformer",
    "Vocabulary",
    "build_model",
]
