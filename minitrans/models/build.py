"""From a configuration to a model."""

from .base import Model
from .bytenet import ByteNet
from .config import ModelConfig, Vocabulary
from .nat import NAT
from .rnn import RNN
from .transformer import Transformer

ARCHITECTURES: dict[str, type[Model]] = {
    "transformer": Transformer,
    "bytenet": ByteNet,
    "nat": NAT,
    "rnn": RNN,
}


def build_model(config: ModelConfig, vocabulary: Vocabulary) -> Model:
    """A model without weights: call its `initialize` next."""
    return ARCHITECTURES[config.arch](config, vocabulary)
