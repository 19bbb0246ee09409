"""What a validation gives the training loop."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..backend import Array, to_host
from ..layers import Layer, Run
from ..workers import Workers

ENOUGH_TO_RANK = 30  # examples, or groups of them, with which two models can be told apart
_RESAMPLES, _CONFIDENCE = 200, 0.95


class Measure(NamedTuple):
    """A score that depends only on sums over the examples, and so is cheap to resample."""

    counts: NDArray[np.float64]  # (examples, k)
    of_sums: Callable[[NDArray[np.float64]], float]

    def value(self) -> float:
        return self.of_sums(self.counts.sum(axis=0))


def clearly_higher(a: Measure, b: Measure) -> bool:
    """Whether a is above b on nearly all resamples of the same examples (Koehn 2004)."""
    rng, size, wins = np.random.default_rng(0), len(a.counts), 0
    for _ in range(_RESAMPLES):
        drawn = np.bincount(rng.integers(size, size=size), minlength=size)
        wins += a.of_sums(drawn @ a.counts) > b.of_sums(drawn @ b.counts)
    return wins >= _CONFIDENCE * _RESAMPLES


def ratio_measure(numerators: ArrayLike, denominators: ArrayLike) -> Measure:
    counts = np.stack([np.asarray(numerators, float), np.asarray(denominators, float)], axis=1)
    return Measure(counts, _ratio)


def _ratio(sums: NDArray[np.float64]) -> float:
    return float(sums[0] / max(sums[1], 1))


@dataclass(frozen=True)
class Criterion:
    """The measure by which a run chooses its weights."""

    name: str = "loss"
    sign: int = 1  # -1 if higher is better
    chance: float = math.inf  # a model has learnt nothing until sign * value is below this
    matters: float | None = None  # the least gain that a user would notice; None: 2% of the value


@dataclass(frozen=True)
class Validated:
    loss: float
    measure: Measure  # of the criterion
    enough: bool  # whether it may rank two models


class Validate(Protocol):
    @property
    def criterion(self) -> Criterion: ...

    def __call__(self) -> Validated:
        """Score the weights as they are now."""


def summed_loss(model: Layer, objective: Any, batch: Any, run: Run) -> float:
    loss, _ = objective(model, batch, run, 1.0)
    return float(to_host(loss).item() if hasattr(loss, "dtype") else loss)


def objective_losses(
    model: Layer,
    objective: Any,
    batch_of: Callable[[Any], Any],
    groups: Sequence[Any],
    workers: Workers,
) -> Array:
    """(2, groups): each group's summed loss under any objective, outside training, and its weight.

    A group's random choices, such as which tokens are masked, are the same at every call.
    """

    def measure(number: int) -> tuple[float, float]:
        batch = batch_of(groups[number])
        return summed_loss(model, objective, batch, Run(key=number)), batch.scored

    return np.array(workers.map(measure, range(len(groups))), float).reshape(-1, 2).T
