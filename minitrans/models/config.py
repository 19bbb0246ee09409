"""What decides the shape of every model. Each architecture adds settings of its own."""

from typing import Annotated, Any

from ..config import Config, Positive, Range, Rate, Size, Weight
from ..limits import MAX_LAYERS

Depth = Annotated[int, Range(1, MAX_LAYERS)]


class Vocabulary(Config):
    """The number of ids on each side. A language model has no source."""

    target: Positive
    source: Positive | None = None
    shared: bool = False  # both sides use the same ids, and so one embedding


class ModelSettings(Config):
    arch: str = "transformer"
    width: Size = 128
    layers: Depth = 4
    encoder_layers: Depth | None = None  # None: as many as `layers`
    dropout: Rate = 0.0
    branch_gain: Weight = 1.0  # the starting size of each residual branch's last matrix

    @property
    def encoder_depth(self) -> int:
        return self.encoder_layers or self.layers

    @property
    def position_limit(self) -> int | None:
        """The longest sequence that the model can read, if there is such a length."""
        return None

    def finish(self, model: Any) -> None:
        """Change a model that has just been built. This is how an optional method comes in."""


class WordSettings(ModelSettings):
    tie_embeddings: bool = True  # the head uses the target embedding's table
    scale_embeddings: bool = True  # by sqrt(width)
