"""Everything that decides a run. Names are unique across the groups, so `--set` needs no prefix."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from ..catalog import ModelConfig, config_for
from ..config import Config, Count, Positive, Range, Rate, refuse_unknown
from ..errors import InputError
from ..methods import OBJECTIVE_METHODS
from ..text.config import TextConfig
from ..text.inputs import Input
from ..text.rewards import NAMED
from ..training.config import TrainConfig

RECIPES = Path(__file__).parents[1] / "recipes"
_LENGTHS = {"steps", "minutes"}

Metric = Literal[
    "loss", "accuracy", "bleu", "chrf", "sequence_error", "token_error", "reward", "last"
]


class RunConfig(*OBJECTIVE_METHODS, TrainConfig):  # type: ignore[misc]
    """The settings of the loop and of the objective's methods, and those that `train` adds."""

    speed: Annotated[float, Range(0, 1e9, "(]")] | None = None  # GFLOP/s that sized the model
    trains_on: Literal["cpu", "cuda"] | None = None  # with device=cuda: whose step is faster
    batch_tokens: Annotated[int, Range(1, 2**24)] = 2048  # on the target side
    doublings: Annotated[int, Range(0, 10)] = 0  # of its length, while its error still falls fast
    label_smoothing: Rate = 0.0
    freeze: str = ""  # paths of what is not trained, as for `Layer.freeze`
    lora: Annotated[int, Range(0, 4096)] = 0  # the rank of adapters, which alone are then trained

    hold_out: Count | None = None  # sources, items or tokens of text; None: by the data's size
    valid_tokens: Positive = 32_768  # the most that each validation reads
    select_by: Metric = "loss"


@dataclass(frozen=True)
class Settings:
    text: TextConfig = field(default_factory=TextConfig)
    model: ModelConfig = field(default_factory=ModelConfig)
    train: RunConfig = field(default_factory=RunConfig)

    @classmethod
    def from_flat(cls, values: Mapping[str, Any]) -> "Settings":
        """The user's class of model, if there is one, comes under "model"."""
        values = dict(values)
        kinds: list[type[Config]] = [TextConfig, config_for(values.pop("model", None)), RunConfig]
        names = [name for kind in kinds for name in kind.names()]
        for name in set(kinds[1].names()) & {*TextConfig.names(), *RunConfig.names()}:
            raise InputError(f"minitrans has a setting {name}: give your model's another name")
        refuse_unknown(values, names)
        groups: list[Any] = [
            kind.read({name: values[name] for name in kind.names() if name in values})
            for kind in kinds
        ]
        return cls(*groups)

    def flat(self) -> dict[str, Any]:
        return {**self.text.values(), **self.model.values(), **self.train.values()}

    def changed(self, **changes: Any) -> "Settings":
        return self.from_flat(self.flat() | {"model": self.model.own} | changes)

    def doubled(self) -> "Settings":
        """For a run that is twice as long."""
        steps, minutes = self.train.steps, self.train.minutes
        return self.changed(steps=steps and 2 * steps, minutes=minutes and 2 * minutes)


def overridden(earlier: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """What is `given` comes first. A new length replaces the old, in steps or in minutes."""
    replaced = _LENGTHS if given.keys() & _LENGTHS else set()
    return {name: value for name, value in earlier.items() if name not in replaced} | dict(given)


def require_reward_again(saved: Mapping[str, Any], given: Mapping[str, Any]) -> None:
    """A folder never names code to run, so a reward of the user's own must be given again."""
    if "reward" in saved and saved["reward"] not in NAMED and "reward" not in given:
        raise InputError(f"give reward={saved['reward']} again to go on with this run")


def read_recipe(recipe: str | Path) -> dict[str, Any]:
    """The settings of a named preset or of a TOML file."""
    presets = {path.stem: path for path in sorted(RECIPES.glob("*.toml"))}
    path = presets.get(str(recipe), Path(recipe))
    if not path.exists():
        raise InputError(f"recipe {recipe} is no file, and not one of {', '.join(presets)}")
    try:
        return tomllib.loads(Input(path).text)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}: {error}") from None
