"""The settings of the training loop and its optimiser."""

from typing import Annotated, Literal

from ..config import OWN, Config, Count, Positive, Range, Rate, Share, Size, Weight
from ..errors import InputError

OPTIMIZERS = "adamw", "sgd", "muon"


class TrainConfig(Config):
    steps: Positive | None = None
    minutes: Annotated[float, Range(0, 10**7, "(]")] | None = None
    seed: Count = 0
    accumulate: Size = 1
    precision: Literal["float32", "tf32"] = "tf32"  # of matrix products, where the device has both

    optimizer: str = "adamw"  # one of OPTIMIZERS, or "own:" and the name of a user's class
    lr: Weight = 3e-3
    schedule: Literal["linear", "cosine", "inverse_sqrt", "constant"] = "linear"
    warmup: Share = 0.05  # of the run
    weight_decay: Weight = 0.01  # of matrices and embeddings
    beta1: Rate = 0.9
    beta2: Rate = 0.98
    momentum: Rate = 0.95  # of SGD and Muon
    clip: Weight = 1.0

    validations: Size = 10
    valid_share: Share = 1.0  # of a timed run; validations that would take more are skipped
    patience: Count = 0  # stop after this many validations without a new best; 0: never
    keep_start: bool = False  # the first weights stand against any that validate worse
    average: Annotated[int, Range(1, 100)] = 1  # the weights of the last validations
    save_seconds: Weight = 60.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.optimizer not in OPTIMIZERS and not self.optimizer.startswith(OWN):
            choices = ", ".join(OPTIMIZERS)
            raise InputError(f"bad setting optimizer={self.optimizer}: choose {choices}")
        if self.schedule == "inverse_sqrt" and not self.warmup:
            raise InputError("inverse_sqrt needs a warmup")
