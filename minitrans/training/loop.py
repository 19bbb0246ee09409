"""The training loop: steps, validation, the choice of the best weights, and checkpoints."""

import math
import time
from collections.abc import Callable

from ..backend import to_host
from ..packing import Batch
from ..text.batching import Examples
from .checkpoint import Checkpoint
from .faults import deferred_signals, diagnose, diverged
from .progress import Reporter, clock
from .schedules import learning_rate
from .selection import Selection
from .trainer import Trainer

_LOG_LINES = 500  # about this many records of the training loss in a run


class Stopwatch:
    """Seconds between laps. Time spent asleep or suspended is not training time."""

    def __init__(self) -> None:
        self._last = time.perf_counter(), time.process_time()

    def lap(self) -> float:
        before, self._last = self._last, (time.perf_counter(), time.process_time())
        wall, busy = self._last[0] - before[0], self._last[1] - before[1]
        return busy if wall > 5 + 10 * busy else wall


class Loop:
    """`validate()` scores the current weights, giving at least "loss" and `config.select_by`."""

    def __init__(
        self,
        trainer: Trainer,
        examples: Examples,
        validate: Callable[[], dict[str, float]],
        checkpoint: Checkpoint,
        reporter: Reporter,
    ) -> None:
        self.trainer, self.examples = trainer, examples
        self.checkpoint, self.reporter = checkpoint, reporter
        self.config, self.state, self.folder = trainer.config, checkpoint.state, checkpoint.folder
        self.selection = Selection(trainer.model, self.config, validate, checkpoint, reporter)
        self.recent: list[tuple[float, float, int, float]] = []  # loss, norm, tokens, seconds
        self.status = ""

    def progress(self, steps_ahead: float = 0.0) -> float:
        """The share of the run that is done."""
        state, config = self.state, self.config
        if config.steps is not None:
            return (state.step + steps_ahead) / config.steps
        a_step = state.seconds / state.step if state.step else 1e-3
        return (state.seconds + steps_ahead * a_step) / (60 * (config.minutes or 1))

    def finished(self) -> bool:
        return self.progress() >= 1 or 0 < self.config.patience <= self.state.stale

    def run(self) -> None:
        c, state = self.config, self.state
        batches = self.examples.stream(
            c.batch_tokens * c.accumulate, c.seed, state.epoch, state.index
        )
        stopwatch, saved_at, shown_at = Stopwatch(), state.seconds, 0.0
        with deferred_signals() as signals, self.reporter:
            if not state.step:  # before the model file can change, so that step 0 is never lost
                self.checkpoint.save()
            while not self.finished() and not signals:
                batch, state.epoch, state.index = next(batches)
                before = self.progress()
                loss, norm, lr = self.step(batch)
                state.seconds += (seconds := stopwatch.lap())
                self.recent.append((loss, norm, len(batch.targets), seconds))
                due = self.finished() or _crosses(state.mark, self.progress(), c.validations)
                if due or _crosses(before, self.progress(), _LOG_LINES):
                    self.log(lr)
                if due:
                    self.selection.choose_best(self.progress(), self.finished(), self.status)
                if due or state.seconds - saved_at >= c.save_seconds:
                    self.selection.save()
                    saved_at = state.seconds
                if state.seconds - shown_at > 0.25:
                    self.reporter.show(self.progress(), self.status)
                    shown_at = state.seconds
            if signals:
                self.selection.save()
                self.reporter.say(f"Saved at step {state.step:,}. Go on with --resume.")
            elif self.progress() < 1:
                self.reporter.say(f"Stopped early: no new best in {state.stale} validations")

    def step(self, batch: Batch) -> tuple[float, float, float]:
        progress = min(self.progress(0.5), 1.0)
        lr = learning_rate(self.config, progress)
        loss, norm = (to_host(x).item() for x in self.trainer.step(batch, lr, progress))
        self.state.step += 1
        if not math.isfinite(loss + norm):
            raise diverged(self.state.step, diagnose(self.trainer, batch, progress))
        return loss, norm, lr

    def log(self, lr: float) -> None:
        losses, norms, tokens, seconds = zip(*self.recent, strict=True)
        loss, speed = sum(losses) / len(losses), sum(tokens) / max(sum(seconds), 1e-9)
        self.recent.clear()
        record = {"loss": loss, "lr": lr, "grad_norm": max(norms), "tokens_per_second": speed}
        self.folder.log({"step": self.state.step, "seconds": self.state.seconds, **record})
        left = self.state.seconds * max(0, 1 / self.progress() - 1)
        self.status = f"loss {loss:.3f}  {speed:,.0f} tokens/s  {clock(left)} left"


def _crosses(before: float, after: float, parts: int) -> bool:
    return math.floor(after * parts + 1e-9) > math.floor(before * parts + 1e-9)
