"""Validation, and the choice of the weights that a run keeps.

They are the latest weights that are not clearly worse than the best. A later model has learnt
more, so a tie, or a difference that the validation data cannot tell from chance, goes to it.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from ..backend import Array
from ..layers import Layer
from .checkpoint import Checkpoint
from .config import TrainConfig
from .faults import diverged, first_bad
from .measure import Criterion, Validate, Validated, clearly_higher
from .progress import Reporter
from .store import MODEL


class Selection:
    def __init__(
        self,
        model: Layer,
        config: TrainConfig,
        validate: Validate | None,
        checkpoint: Checkpoint,
        reporter: Reporter,
    ) -> None:
        self.model = model
        self.config = config
        self.validate = validate
        self.checkpoint = checkpoint
        self.reporter = reporter
        self.state = checkpoint.state
        self.folder = checkpoint.folder
        self.criterion = validate.criterion if validate else Criterion()
        self.metric = self.criterion.name
        self.sign = self.criterion.sign
        self.kept = checkpoint.kept_score()
        if self.state.best is not None and checkpoint.best_counts is None:
            with self._other_weights():  # format 1 saved the best weights, but not their counts
                self.folder.load_tensors(MODEL, model.weights)
                self.state.best = None
                self._note_if_best(self._validated())

    def note_start(self) -> None:
        """With `keep_start`, the first weights are validated, and set the score to beat."""
        if self.config.keep_start and self.validate and self.state.start is None:
            found = self._validated()
            self.state.start = self._score(found)
            self._note_if_best(found)
            self._record("valid", found, True, "before training")

    def choose_best(self, finished: bool, status: str) -> None:
        """Validate the weights and, at the end, the mean of the last few."""
        state, snapshots = self.state, self.checkpoint.snapshots
        if self.validate is None:
            self.reporter.say(f"step {state.step:,}  {status}")
            return
        found = self._validated()
        state.stale = 0 if self._note_if_best(found) else state.stale + 1
        kept = not self._clearly_worse(found)
        self._record("valid", found, kept, status)
        if self.config.average > 1:
            snapshots.append(self.checkpoint.optimizer.weights.copy())
            del snapshots[: -self.config.average]
            if finished:
                kept |= self._try_average(found.loss if kept else math.inf, status)
        if finished and not kept:
            last = [record for record in self.folder.metrics() if record.get("kept")][-1:]
            step = f"step {last[0]['step']:,}" if last else "an earlier step"
            self.reporter.say(f"Kept the weights of {step}: the last were clearly worse")

    def save(self) -> None:
        self._require_sound_weights()
        self.checkpoint.save()
        if self.kept is None:  # not validated yet, so the latest weights are the best guess
            self.folder.save_weights(self.model)

    def _validated(self) -> Validated:
        self._require_sound_weights()
        assert self.validate
        found = self.validate()
        if not math.isfinite(found.loss):
            raise diverged(self.state.step, "the validation loss")
        return found

    def _score(self, found: Validated) -> float:
        """Lower is better."""
        return self.sign * found.measure.value()

    def _note_if_best(self, found: Validated) -> bool:
        """Whether the score or the loss is the lowest yet."""
        state, score = self.state, self._score(found)
        lower_score = state.best is None or score < state.best
        lower_loss = state.best_loss is None or found.loss < state.best_loss
        if lower_score or (lower_loss and score == state.best):
            state.best = score
            self.checkpoint.best_counts = found.measure.counts
        if lower_loss:
            state.best_loss = found.loss
        return lower_score or lower_loss

    def _clearly_worse(self, found: Validated) -> bool:
        """Whether the best weights beat these by more than chance would explain.

        They must have learnt the task, too: short nonsense has fewer errors than long nonsense.
        """
        best, start = self.state.best, self.state.start
        if start is not None and self._score(found) > start:
            return True
        if best is None or best >= min(self._score(found), self.criterion.chance):
            return False
        if not found.enough:
            return False
        now = found.measure
        then = now._replace(counts=self.checkpoint.best_counts)
        return clearly_higher(now, then) if self.sign > 0 else clearly_higher(then, now)

    def _try_average(self, loss_to_beat: float, status: str) -> bool:
        """The mean is kept if it scores better than the kept weights. A tie goes to the loss."""
        first, *others = self.checkpoint.snapshots
        with self._other_weights() as weights:
            weights[...] = first + sum(w - first for w in others) / (1 + len(others))
            found = self._validated()
            kept = (self._score(found), found.loss) < (self.kept, loss_to_beat)
            self._record("averaged", found, kept, status)
        return kept

    @contextmanager
    def _other_weights(self) -> Iterator[Array]:
        weights = self.checkpoint.optimizer.weights
        latest = weights.copy()
        yield weights
        weights[...] = latest

    def _record(self, label: str, found: Validated, kept: bool, status: str) -> None:
        if kept:
            self.kept = self._score(found)
            self.folder.save_weights(self.model, self.kept)
        scores, step = {"loss": found.loss, self.metric: found.measure.value()}, self.state.step
        named = {f"{label}_{name}": value for name, value in scores.items()}
        self.folder.log({"step": step, "seconds": self.state.seconds, **named, "kept": kept})
        shown = "  ".join(f"{label} {name} {value:.4f}" for name, value in scores.items())
        self.reporter.say(f"step {step:,}  {status}  {shown}{'  (kept)' if kept else ''}")

    def late_gain(self) -> float:
        """What the last fifth of the run gained, as a multiple of the least gain that matters.

        The loss has to bear the score out, since a small validation set's score is noisy.
        """
        records = [record for record in self.folder.metrics() if "valid_loss" in record]
        earlier = [record for record in records if record["step"] <= 0.81 * self.state.step]
        if not earlier:
            return 0.0
        then, now = earlier[-1], records[-1]

        def gain(name: str, sign: int, matters: float | None) -> float:
            before, after = then[f"valid_{name}"], now[f"valid_{name}"]
            return float(sign * (before - after) / (matters or 0.02 * abs(before) or math.inf))

        share = 1 - then["step"] / now["step"]  # over a fifth if validations were few
        least = min(gain("loss", 1, None), gain(self.metric, self.sign, self.criterion.matters))
        return least * 0.2 / max(share, 0.2)

    def _require_sound_weights(self) -> None:
        trained = {name: p.value for name, p in self.model.parameters().items() if not p.frozen}
        if name := first_bad(trained):
            raise diverged(self.state.step, f"the weight {name}")
