"""The architectures, and what builds one from settings."""

# ruff: noqa: F401
# mypy: implicit-reexport

import importlib
from typing import TYPE_CHECKING

from .architectures import ARCHITECTURES
from .base import Model
from .bytenet import ByteNet
from .config import ModelSettings, Vocabulary
from .encoder import Encoder
from .nat import NAT
from .rnn import RNN
from .transducer import Transducer
from .transformer import Transformer

if TYPE_CHECKING:
    from ..catalog import ModelConfig, build_model

__all__ = [name for name, value in vars().items() if isinstance(value, type)]
__all__ += ["ARCHITECTURES", "ModelConfig", "build_model"]


def __getattr__(name: str) -> object:
    """Users find these two here. They hold the optional methods too, which no model knows of."""
    if name not in ("ModelConfig", "build_model"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module("..catalog", __name__), name)
