"""What decides a model's shape."""

from typing import Annotated, Literal

from ..config import Config, Positive, Range, Rate, Size, Weight
from ..limits import MAX_CONTEXT, MAX_LAYERS

Depth = Annotated[int, Range(1, MAX_LAYERS)]


class Vocabulary(Config):
    """The number of ids on each side. A language model has no source."""

    target: Positive
    source: Positive | None = None
    shared: bool = False  # both sides use the same ids, and so one embedding


class ModelConfig(Config):
    arch: Literal["transformer", "bytenet", "nat", "rnn"] = "transformer"
    width: Size = 128
    layers: Depth = 4
    encoder_layers: Depth | None = None  # None: as many as `layers`
    dropout: Rate = 0.0
    branch_gain: Weight = 1.0  # the starting size of each residual branch's last matrix

    # Transformer
    heads: Size = 4
    head_width: Size | None = None  # None: width / heads
    ff_width: Size | None = None  # None: 4 * width
    activation: Literal["relu", "gelu"] = "relu"
    norm: Literal["layer", "rms", "power", "power_v"] = "layer"
    norm_position: Literal["pre", "post"] = "pre"
    positions: Literal["sinusoidal", "learned", "rotary"] = "sinusoidal"
    max_positions: Annotated[int, Range(2, MAX_CONTEXT)] = 1024  # of the learned kind
    tie_embeddings: bool = True
    scale_embeddings: bool = True  # by sqrt(width)
    wiring: Literal["last", "consistent", "parallel", "fine", "full", "adaptive"] = "last"
    multi_view: bool = True
    copy: bool = False

    # ByteNet
    block: Literal["relu", "multiplicative"] = "relu"
    kernel: Annotated[int, Range(1, 64)] = 3
    max_dilation: Annotated[int, Range(1, 4096)] = 16
    unfold_ratio: Annotated[float, Range(0, 16)] = 1.2
    unfold_extra: Annotated[int, Range(0, 4096)] = 0

    # Non-autoregressive
    nat_method: Literal["ctc", "length", "canvas", "mask_predict"] = "ctc"
    nat_encoder: Literal["bytenet", "transformer"] = "bytenet"
    canvas_ratio: Annotated[float, Range(0, 16)] = 2.0
    canvas_extra: Annotated[int, Range(0, 8192)] = 4
    length_range: Annotated[int, Range(0, 4096)] = 128

    # Recurrent
    attention: Literal["additive", "none", "location", "monotonic"] = "additive"
    coverage: bool = False

    @property
    def encoder_depth(self) -> int:
        return self.encoder_layers or self.layers

    @property
    def position_limit(self) -> int | None:
        """The longest sequence that the model can read, if there is such a length."""
        return self.max_positions if self.positions == "learned" else None

    @property
    def predicts_length(self) -> bool:
        """Whether a non-autoregressive model chooses its number of slots."""
        return self.nat_method in ("length", "mask_predict")
