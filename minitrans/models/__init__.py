"""The architectures, one to a file."""

from .base import Model
from .build import build_model
from .bytenet import ByteNet
from .config import ModelConfig, Vocabulary
from .transformer import Transformer

__all__ = ["ByteNet", "Model", "ModelConfig", "Transformer", "Vocabulary", "build_model"]
