"""The length of a run, and the model, batch and dropout that go with it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ...decoding.tree import LABEL_BEAM
from ...training.batching import SequenceExamples
from ...training.config import TrainConfig
from ..corpus import Corpus
from ..settings import Settings
from ..trained import model_for
from . import Choice
from .speed import NOMINAL, measured_speed

SMALL_VOCABULARY = 500
_STEP_SECONDS = 0.003  # what a step costs however small it is
_TOKENS_A_MINUTE = 200_000  # of data, for each minute of a run whose length is not given
MOST_MINUTES = 10
SHORT_RUN = 1.6  # the most minutes, at the nominal speed, of a run counted in steps
_MIXING = 1400  # the time, in operations, that a pointer spends on a probability
# (width, layers) for a list. Its short items gain more from depth than from width.
_LIST_SIZES = [(32, 2), (48, 3), (64, 4), (96, 4), (128, 4), (192, 4), (256, 4), (384, 6)]
# (doublings of the data that it needs, width, encoder layers) for a transducer, largest first
_TRANSDUCER_SIZES = [(5, 128, 2), (2.5, 80, 2), (1.5, 64, 2), (-math.inf, 64, 1)]
_A_CELL = 800  # as _MIXING, for each number of a cell of its lattice
_MEMBERS_GAIN = 1.2  # cores that learn different members beat those that share a batch
LARGE = 10_000_000  # weights; past this, a batch's activations take gigabytes


@dataclass
class Sizer:
    choice: Choice
    given: Mapping[str, Any]
    corpus: Corpus
    tuning: bool
    seconds: float | None = None  # at the nominal speed, for a trial

    def __post_init__(self) -> None:
        self.asked = self._with({})
        examples, self.vocabulary = self.corpus.train, self.corpus.codec.target.size
        self.targets = self.tokens = examples.tokens
        self.lists = self.asked.text.task == "lines" and self.asked.model.arch == "transformer"
        self.work = 1.0  # the weights that a target token costs, as a share of the model's
        self.length = float(self.asked.text.context)  # of the sequence that a token lies in
        if isinstance(examples, SequenceExamples) and examples.prompt_lengths is None:
            sides = [side.packing for side in examples.sides]
            self.tokens = sum(side.tokens for side in sides)
            self.work = self.tokens / (len(sides) * self.targets)
            self.length = sum(float(side.lengths @ side.lengths) for side in sides) / self.tokens

    def _with(self, size: Mapping[str, Any]) -> Settings:
        return Settings.from_flat({**self.choice.settings, **size, **self.given})

    def _weights(self, size: Mapping[str, Any]) -> int:
        return model_for(self._with(size), self.corpus.codec).parameter_count()

    def choose(self, device: str, threads: int) -> None:
        """Small data gets steps, the same on every machine. Large data gets minutes."""
        train = self.asked.train
        minutes = train.minutes
        if not (train.steps or minutes or self.seconds) and (minutes := self._minutes_needed()):
            self.choice.add(f"{minutes:g} minutes, for {self.tokens:,} tokens", minutes=minutes)
        speed = NOMINAL
        if minutes:
            speed = train.speed or measured_speed(device, threads)
        if self.asked.model.arch == "transducer":
            size, steps = self._transducer(minutes, speed)
        else:
            size, steps = self._largest(minutes, speed)
        if self.tuning:  # more would undo what the weights have learnt
            size["dropout"] = min(size["dropout"], 0.1)
        if self.given.get("lora"):
            size |= {"dropout": 0.0, "weight_decay": 0.0}
        if train.optimizer == "sgd":
            size["weight_decay"] = 0.0
        settings = self._with(size)
        seen = steps * self._a_step(settings.train.batch_tokens)
        self.choice.add(**size, **self._validation(seen, bool(minutes)))
        if minutes:
            reason = f"width {settings.model.width}, for the time at speed={speed:g} GFLOP/s"
            self.choice.add("" if "width" in self.given else reason, speed=speed)
        elif not train.steps:
            reason = f"{steps:,} steps and dropout {settings.model.dropout:g}"
            self.choice.add(f"{reason}, for {self.tokens:,} tokens", steps=steps)

    def _minutes_needed(self) -> float | None:
        """None if the run takes under two minutes, or under ten to tune a large model."""
        if self.tuning and (weights := self._weights({})) > LARGE:
            seconds = 3 * self.targets * 6 * weights * self.work / (NOMINAL * 1e9)
            return MOST_MINUTES if seconds > 60 * MOST_MINUTES else None
        minutes = round(min(MOST_MINUTES, self.tokens / _TOKENS_A_MINUTE), 1)
        return minutes if minutes > 2 else None

    def _a_step(self, batch: int) -> int:
        """The target tokens of a step."""
        return min(batch * self.asked.train.accumulate, self.targets)

    def _a_token(self, size: Mapping[str, Any], weights: int) -> float:
        """The operations for a target token. Attention adds some with length."""
        model, width = self.asked.model, self.given.get("width", size["width"])
        attention = 0 if model.arch == "bytenet" else self.length / (8 * width)
        pointer = _MIXING * self.vocabulary * model.copy
        return float(6 * weights * self.work * (1 + attention) + pointer)

    def _seconds(self, size: Mapping[str, Any], weights: int, batch: int, speed: float) -> float:
        """Of a step. The update costs about as much as 128 tokens."""
        operations = self._a_step(batch) * self._a_token(size, weights) + 128 * 6 * weights
        return _STEP_SECONDS + operations / (speed * 1e9)

    def _ladder(self) -> list[dict[str, int]]:
        model = self.asked.model
        if not self.lists:
            return model.architecture.sizes(model)
        return [
            {"width": width, "layers": layers, "ff_width": 3 * self.given.get("width", width)}
            for width, layers in _LIST_SIZES
        ]

    def _largest(self, minutes: float | None, speed: float) -> tuple[dict[str, Any], int]:
        """The largest model that the run and the data can feed, and its number of steps."""
        best: tuple[dict[str, Any], int] | None = None
        # The tokens that a model should read for each weight. A large vocabulary needs width first.
        readings = 12 if self.vocabulary <= SMALL_VOCABULARY else 4
        for rung in self._ladder():
            size = rung | _fit_heads(rung["width"], self.given)
            weights = self._weights(size)
            batch, steps = self._run(size, weights, minutes, speed)
            epochs = steps * self._a_step(batch) / self.targets
            if best and (epochs * self.tokens < readings * weights or weights > 3 * self.tokens):
                break
            pressure = epochs * weights / self.tokens  # how easily the data is learnt by heart
            dropout = round(20 * _between(0.0, 0.08 * math.log2(pressure / 10), 0.3)) / 20
            decay = (0.15 if self.lists else 0.05) if dropout else TrainConfig.weight_decay
            best = size | {"batch_tokens": batch, "dropout": dropout, "weight_decay": decay}, steps
        assert best
        return best

    def _run(
        self, size: Mapping[str, Any], weights: int, minutes: float | None, speed: float
    ) -> tuple[int, int]:
        """The batch and the steps of one model."""
        large = weights > LARGE and self.tuning
        most_batch = 512 if large else max(256, self.targets // 8)
        if self.work > 2:  # the sources are most of a batch
            most_batch = max(32, round(most_batch / self.work))
        if steps := self.asked.train.steps:
            return self.given.get("batch_tokens", min(1024, most_batch)), steps
        pairs = self.corpus.codec.source is not None
        seconds = self.seconds or 60 * (minutes or SHORT_RUN)
        seen = seconds * speed * 1e9 / self._a_token(size, weights)
        ideal = (0.4 if self.lists else 0.6) * math.sqrt(seen)
        batch = min(most_batch, 8192, max(256, 2 ** round(math.log2(ideal))))
        batch = self.given.get("batch_tokens", batch)
        steps = math.ceil(seconds / self._seconds(size, weights, batch, speed))
        if minutes:
            return batch, steps
        an_epoch = self.targets / self._a_step(batch)
        if large:
            return batch, math.ceil(max(3 * an_epoch, 20))
        return batch, _rounded(min(steps, max(200, (100 if pairs else 30) * an_epoch)))

    def _transducer(self, minutes: float | None, speed: float) -> tuple[dict[str, Any], int]:
        """The amount of data decides a member's shape and steps, as far as there is time.

        Members come in twos, since two cores learn two of them in the time of one.
        """
        more = math.log2(self.targets / 6000)  # doublings past about 800 words
        size = {
            "layers": 1,
            "batch_tokens": 32 * round(6 * 2 ** (0.3 * _between(0, more, 8))),
            "dropout": round(20 * _between(0.1, 0.6 - 0.1 * more, 0.3)) / 20,
            "token_dropout": round(0.12 * 2 ** (-0.3 * max(more, 0)), 2),
            "weight_decay": round(1.5 * 2 ** (-0.45 * max(more, 0)), 2),
        }
        seconds = self.seconds or 60 * (minutes or SHORT_RUN)
        needed = self.asked.train.steps or max(660, 1000 * 2 ** (0.5 * more))
        for least, width, depth in _TRANSDUCER_SIZES:
            size |= _fit_heads(width, self.given)
            size["encoder_layers"] = self.given.get("layers", depth)
            a_step = self._member_seconds(size, speed)
            has_time = self.asked.train.steps or seconds / (2 * a_step) >= min(needed, 2500)
            if more >= least and has_time:
                break
        members = 2 * int(_between(1, seconds / (2 * needed * a_step), 4 if minutes else 2))
        if "ensemble" not in self.given:
            self.choice.add(f"an ensemble of {members}", ensemble=members)
        steps = seconds / (a_step * max(2, self.given.get("ensemble", members)))
        return size, _rounded(
            steps if minutes else self.asked.train.steps or min(needed, steps, 3000)
        )

    def _member_seconds(self, size: Mapping[str, Any], speed: float) -> float:
        """One member's share of a step."""
        batch = self.given.get("batch_tokens", size["batch_tokens"])
        weights = self._weights({**size, "ensemble": 1}) // self.given.get("ensemble", 1)
        operations = self._a_step(batch) * self._a_token(size, weights)
        if (self.choice.settings | dict(self.given))["optimizer"] == "muon":
            operations += 256 * 6 * weights
        cells = self._a_step(batch) * self.length
        operations += cells * (self.vocabulary + size["width"]) * _A_CELL
        return float(_STEP_SECONDS / 3 + operations / (speed * 1e9 * _MEMBERS_GAIN))

    def _validation(self, seen: float, timed: bool) -> dict[str, Any]:
        """A few percent of the time. Decoding a token costs about as much as learning it."""
        if self.given.keys() & {"patience", "average", "validations"}:
            return {}
        scored = min(self.corpus.valid.tokens, self.asked.train.valid_tokens)
        share = 0.05 if self.corpus.valid_pairs else 0.1
        fewest = 1024 if self.tuning and self._weights({}) > LARGE else 8192
        affordable = math.ceil(max(int(share * seen), 3 * fewest) / self._ranking_cost())
        limit = {"valid_share": 0.05} if timed else {}
        if affordable >= 3 * scored:
            return limit | {"validations": min(10, affordable // scored)}
        return limit | {"validations": 3, "valid_tokens": max(1, affordable // 3)}

    def _ranking_cost(self) -> float:
        """How many times as long a validation takes because its outputs are labels."""
        rows = len(self.corpus.labels)
        if self.asked.model.architecture.stepwise:
            rows = min(rows, LABEL_BEAM)
        return max(1.0, rows / 4)  # the loss is the rest


def _between(low: float, value: float, high: float) -> float:
    return min(max(low, value), high)


def _rounded(steps: float) -> int:
    return math.ceil(float(f"{steps:.2g}"))


def _fit_heads(width: int, given: Mapping[str, Any]) -> dict[str, Any]:
    """A width and heads such that each head has an even width, where there is a choice."""
    if "head_width" in given:
        return {"width": width}
    if "heads" in given:
        return {"width": -(-width // (2 * given["heads"])) * 2 * given["heads"]}
    width = given.get("width", width)
    fitting = [h for h in range(1, (4 if width <= 64 else width // 32) + 1) if width % (2 * h) == 0]
    return {"width": width} | ({"heads": fitting[-1]} if fitting else {"head_width": 16})
