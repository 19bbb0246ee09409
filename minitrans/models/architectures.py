"""The architectures. A new one is a file beside this one, and a line in this table."""

from . import fusions  # noqa: F401  (registers the faster twins)
from .base import Model
from .bytenet import ByteNet
from .encoder import Encoder
from .nat import NAT
from .rnn import RNN
from .transducer import Transducer
from .transformer import Transformer

ARCHITECTURES: dict[str, type[Model]] = {
    "transformer": Transformer,
    "bytenet": ByteNet,
    "nat": NAT,
    "rnn": RNN,
    "transducer": Transducer,
    "encoder": Encoder,
}
