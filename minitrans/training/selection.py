"""Validation, and the choice of the weights that a run keeps."""

import math
from collections.abc import Callable

from ..layers import Layer
from .checkpoint import Checkpoint
from .config import TrainConfig
from .faults import diverged, first_bad
from .progress import Reporter
from .store import MODEL


class Selection:
    """`validate()` scores the current weights, giving at least "loss" and `config.select_by`."""

    def __init__(
        self,
        model: Layer,
        config: TrainConfig,
        validate: Callable[[], dict[str, float]],
        checkpoint: Checkpoint,
        reporter: Reporter,
    ) -> None:
        self.model, self.config, self.validate = model, config, validate
        self.checkpoint, self.reporter = checkpoint, reporter
        self.state, self.folder = checkpoint.state, checkpoint.folder
        self.kept = checkpoint.kept_score()

    def choose_best(self, progress: float, finished: bool, status: str) -> None:
        """Validate the weights and, at the end, the mean of the last few. Keep the best."""
        state, snapshots = self.state, self.checkpoint.snapshots
        state.mark, score = progress, self.consider("valid", status)
        improved = state.best is None or score < state.best
        state.best, state.stale = (score, 0) if improved else (state.best, state.stale + 1)
        if self.config.average > 1:
            weights = self.checkpoint.optimizer.weights
            snapshots.append(weights.copy())
            del snapshots[: -self.config.average]
            if finished:
                weights[...] = (
                    sum(w - snapshots[0] for w in snapshots) / len(snapshots) + snapshots[0]
                )
                self.consider("averaged", status)
                weights[...] = snapshots[-1]

    def consider(self, label: str, status: str) -> float:
        self.require_sound_weights()
        scores, metric, step = self.validate(), self.config.select_by, self.state.step
        if not math.isfinite(scores["loss"]):
            raise diverged(self.state.step, "the validation loss")
        score = -scores[metric] if metric in ("bleu", "chrf", "reward") else scores[metric]
        if best := self.kept is None or score < self.kept:
            self.folder.save_tensors(MODEL, self.model.weights, score)
            self.kept = score
        named = {f"{label}_{name}": value for name, value in scores.items()}
        self.folder.log({"step": step, "seconds": self.state.seconds, **named})
        shown = "  ".join(f"{label} {name} {value:.4f}" for name, value in scores.items())
        self.reporter.say(f"step {step:,}  {status}  {shown}{'  (best)' if best else ''}")
        return score

    def require_sound_weights(self) -> None:
        if name := first_bad(self.model.weights):
            raise diverged(self.state.step, f"the weight {name}")

    def save(self) -> None:
        self.require_sound_weights()
        self.checkpoint.save()
        if self.kept is None:  # not validated yet, so the latest weights are the best guess
            self.folder.save_tensors(MODEL, self.model.weights)
