"""How a model is trained."""

from typing import Annotated, Literal

from ..config import Config, Count, Positive, Range, Rate, Share, Size, Weight
from ..limits import MAX_BEAM

Metric = Literal["loss", "bleu", "chrf", "sequence_error", "token_error", "reward", "last"]


class TrainConfig(Config):
    steps: Positive | None = None
    minutes: Annotated[float, Range(0, 10**7, "(]")] | None = None
    speed: Annotated[float, Range(0, 1e9, "(]")] | None = None  # GFLOP/s that sized the model
    seed: Count = 0
    batch_tokens: Annotated[int, Range(1, 2**24)] = 2048  # on the target side
    accumulate: Size = 1
    label_smoothing: Rate = 0.0
    precision: Literal["float32", "tf32"] = "tf32"  # of matrix products, where the device has both

    optimizer: Literal["adamw", "sgd", "muon"] = "adamw"
    lr: Weight = 3e-3
    schedule: Literal["linear", "cosine", "inverse_sqrt", "constant"] = "linear"
    warmup: Share = 0.05  # of the run
    weight_decay: Weight = 0.01  # of matrices and embeddings
    beta1: Rate = 0.9
    beta2: Rate = 0.98
    momentum: Rate = 0.95  # of SGD and Muon
    clip: Weight = 1.0
    freeze: str = ""  # paths of what is not trained, as for `Layer.freeze`
    lora: Annotated[int, Range(0, 4096)] = 0  # the rank of adapters, which alone are then trained

    # Methods of training
    guided_attention: Weight = 0.0
    guided_spread: Annotated[float, Range(1e-3, 100)] = 0.2
    coverage_loss: Weight = 0.0
    scheduled_sampling: Share = 0.0
    sampling_schedule: Literal["linear", "exponential", "inverse_sigmoid"] = "linear"
    sampling_rounds: Size = 1
    token_noise: Rate = 0.0
    hide_words: Share = 0.8
    stems: Share = 0.0  # of the pairs, whose copied stem is made up
    objective: Literal["likelihood", "risk", "self_critical"] = "likelihood"
    reward: str = "bleu"
    reward_from: Rate = 0.0
    samples: Annotated[int, Range(1, MAX_BEAM)] = 4
    sharpness: Weight = 0.005

    hold_out: Count | None = None  # sources, items or tokens of text; None: by the data's size
    validations: Size = 10
    valid_tokens: Positive = 32_768  # the most that each validation reads
    select_by: Metric = "loss"
    patience: Count = 0  # stop after this many validations without a new best; 0: never
    average: Annotated[int, Range(1, 100)] = 1  # the weights of the last validations
    save_seconds: Weight = 60.0
