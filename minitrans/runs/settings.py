"""Everything that decides a run. Names are unique across the groups, so `--set` needs no prefix."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..catalog import ModelConfig
from ..config import Config, refuse_unknown
from ..errors import InputError
from ..text.config import TextConfig
from ..text.lines import read_text
from ..training.config import TrainConfig

RECIPES = Path(__file__).parents[1] / "recipes"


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
        return {**self.text.values(), **self.model.values(), **self.train.values()}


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
