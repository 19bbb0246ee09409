"""Everything that decides a run. Names are unique across the groups, so `--set` needs no prefix."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from .config import Config, Count, Positive, Range, Rate, Share, Size, Weight, refuse_unknown
from .errors import InputError
from .limits import MAX_BEAM, MAX_CONTEXT, MAX_LINE_TOKENS
from .models.config import ModelConfig
from .text.lines import read_text

RECIPES = Path(__file__).parent / "recipes"
Kind = Literal["chars", "bytes", "words", "bpe", "bare_words", "gpt2"]
Metric = Literal["loss", "bleu", "chrf", "sequence_error", "token_error", "reward"]


class TextConfig(Config):
    task: Literal["translate", "lm"] = "translate"
    source_tokens: Kind = "chars"
    target_tokens: Kind = "chars"
    vocab_size: Annotated[int, Range(4, 1_000_000)] = 8000  # a ceiling, for words and bpe
    shared_vocab: bool = True  # if both sides have the same kind of token
    max_length: Annotated[int, Range(1, MAX_LINE_TOKENS)] = 1024  # of a side, to train on
    context: Annotated[int, Range(1, MAX_CONTEXT)] = 128  # of a language model
    cap_ratio: Annotated[float, Range(0, 10_000)] = 2.0  # a translation has at most
    cap_extra: Count = 10  # cap_ratio * source tokens + cap_extra tokens


class TrainConfig(Config):
    steps: Positive | None = None
    minutes: Annotated[float, Range(0, 10**7, "(]")] | None = None
    seed: Count = 0
    batch_tokens: Annotated[int, Range(1, 2**24)] = 2048  # on the target side
    accumulate: Size = 1
    label_smoothing: Rate = 0.0

    optimizer: Literal["adamw", "sgd", "muon"] = "adamw"
    lr: Weight = 3e-3
    schedule: Literal["linear", "cosine", "inverse_sqrt", "constant"] = "linear"
    warmup: Share = 0.05  # of the run
    weight_decay: Weight = 0.01  # of matrices and embeddings
    beta1: Rate = 0.9
    beta2: Rate = 0.98
    momentum: Rate = 0.95  # of SGD and Muon
    clip: Weight = 1.0

    # Methods of training
    glancing: bool = False
    guided_attention: Weight = 0.0
    guided_spread: Annotated[float, Range(1e-3, 100)] = 0.2
    coverage_loss: Weight = 0.0
    scheduled_sampling: Share = 0.0
    sampling_schedule: Literal["linear", "exponential", "inverse_sigmoid"] = "linear"
    sampling_rounds: Size = 1
    token_noise: Rate = 0.0
    hide_words: Share = 0.8
    objective: Literal["likelihood", "risk", "self_critical"] = "likelihood"
    reward: str = "bleu"
    reward_from: Rate = 0.0
    samples: Annotated[int, Range(1, MAX_BEAM)] = 4
    sharpness: Weight = 0.005

    validations: Size = 10
    valid_tokens: Positive = 32_768  # the most that each validation reads
    select_by: Metric = "loss"
    patience: Count = 0  # stop after this many validations without a new best; 0: never
    average: Annotated[int, Range(1, 100)] = 1  # the weights of the last validations
    save_seconds: Weight = 60.0


GROUPS: dict[str, type[Config]] = {"text": TextConfig, "model": ModelConfig, "train": TrainConfig}


@dataclass(frozen=True)
class Settings:
    text: TextConfig = field(default_factory=TextConfig)
    model: ModelConfig = field(default_factory=ModelConfig)
    train: TrainConfig = field(default_factory=TrainConfig)

    @classmethod
    def from_flat(cls, values: Mapping[str, Any]) -> "Settings":
        refuse_unknown(values, [name for kind in GROUPS.values() for name in kind.names()])
        groups: dict[str, Any] = {
            group: kind.read({k: v for k, v in values.items() if k in kind.names()})
            for group, kind in GROUPS.items()
        }
        return cls(**groups)

    def flat(self) -> dict[str, Any]:
        return self.text.values() | self.model.values() | self.train.values()


def read_recipe(recipe: str | Path) -> dict[str, Any]:
    """The settings of a named preset or of a TOML file."""
    presets = {path.stem: path for path in sorted(RECIPES.glob("*.toml"))}
    path = presets.get(str(recipe), Path(recipe))
    if not path.exists():
        raise InputError(f"recipe {recipe} is no file, and not one of {', '.join(presets)}")
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}: {error}") from None
