"""All that a run needs to go on as if it had never stopped."""

from dataclasses import asdict, dataclass

import numpy as np

from ..backend import Array, array_module
from ..errors import InputError
from ..layers import Tensors
from .optimizer import Optimizer
from .store import CHECKPOINT, MODEL, Store


@dataclass
class State:
    step: int = 0
    seconds: float = 0.0
    epoch: int = 0
    index: int = 0  # of the next batch in the epoch
    mark: float = 0.0  # the progress at the last validation
    best: float | None = None  # the best score; lower is better
    best_shape: list[int] | None = None  # of the counts that it came from
    best_loss: float | None = None  # the lowest validation loss
    start: float | None = None  # with keep_start, the score of the first weights
    stale: int = 0  # validations since either of them fell
    snapshots: int = 0
    validating: float = 0.0  # seconds, of those above


class Checkpoint:
    def __init__(self, folder: Store, optimizer: Optimizer) -> None:
        self.folder = folder
        self.optimizer = optimizer
        self.state = State()
        self.snapshots: list[Array] = []  # the weights at the last validations, for averaging
        self.best_counts: Array = None  # (examples, k) of the validation with the best score

    def _tensors(self) -> dict[str, Array]:
        tensors = {"weights": self.optimizer.weights, "moments": self.optimizer.moments}
        tensors |= {f"snapshot.{i}": weights for i, weights in enumerate(self.snapshots)}
        return tensors if self.best_counts is None else tensors | {"best": self.best_counts}

    def save(self) -> None:
        self.state.snapshots = len(self.snapshots)
        self.state.best_shape = None if self.best_counts is None else list(self.best_counts.shape)
        self.folder.save_tensors(CHECKPOINT, self._tensors(), asdict(self.state))

    def restore(self, weights_by_name: Tensors) -> None:
        """A run that stopped before its first checkpoint starts again from its first weights."""
        self.folder.load_tensors(MODEL, weights_by_name)  # a checkpoint has no frozen weights
        if (self.folder.path / CHECKPOINT).exists():
            self.state = state = self.folder.notes(CHECKPOINT, lambda saved: State(**saved))
            weights = self.optimizer.weights
            xp = array_module(weights)
            self.snapshots = [xp.empty_like(weights) for _ in range(state.snapshots)]
            self.best_counts = state.best_shape and np.empty(state.best_shape)
            self.folder.load_tensors(CHECKPOINT, self._tensors())
            self.optimizer.steps = state.step
        elif self.kept_score() is not None:
            raise InputError(
                f"{self.folder.path} has lost its checkpoint: start a new run with --init"
            )
        self.folder.rewind_metrics(self.state.step)

    def kept_score(self) -> float | None:
        """The score of the weights in the model file. They may be newer than the checkpoint."""
        score: float | None = self.folder.notes(MODEL, lambda saved: saved and float(saved))
        return score
