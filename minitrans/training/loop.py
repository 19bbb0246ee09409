"""The training loop: steps, validation, the choice of the best weights, and checkpoints."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from ..backend import Array, array_module, kernels_for, kernels_on, to_host
from ..layers import Tensors
from .checkpoint import Checkpoint
from .faults import deferred_signals, diagnose, diverged
from .measure import Validate
from .progress import Reporter, clock
from .schedules import learning_rate
from .selection import Selection
from .step import Shardable
from .store import MemoryStore
from .trainer import Trainer

# From (epoch, index) on, batches without end, each with the place from which to go on after it.
type Stream = Callable[[int, int], Iterator[tuple[Shardable, int, int]]]

_LOG_LINES = 500  # about this many records of the training loss in a run
_MOST_UNREAD = 64  # steps that a GPU takes before the loop waits for their losses


@dataclass(frozen=True)
class Step:
    """What a callback is given after each step. The arrays are the live ones, on the device."""

    step: int  # from 1
    loss: float  # the batch's mean, before the update
    lr: float
    weights: Tensors  # by name, after the update
    grads: Tensors  # by name, before clipping


@dataclass
class _Taken:
    """A step whose results may still be on the device."""

    step: int
    batch: Shardable
    progress: float
    lr: float
    loss: Array
    norm: Array
    seconds: float = 0.0  # that it took
    ended: float = 0.0  # seconds into the run
    logged: bool = False  # whether a line of the log ends with it


class Stopwatch:
    """Seconds between laps. Time spent asleep or suspended is not training time."""

    def __init__(self) -> None:
        self._last = time.perf_counter(), time.process_time()

    def lap(self) -> float:
        before, self._last = self._last, (time.perf_counter(), time.process_time())
        wall, busy = self._last[0] - before[0], self._last[1] - before[1]
        return busy if wall > 5 + 10 * busy else wall


class Loop:
    """`validate()` scores the current weights, and `callback` is given each `Step`."""

    def __init__(
        self,
        trainer: Trainer,
        stream: Stream,
        validate: Validate | None,
        checkpoint: Checkpoint,
        reporter: Reporter,
        callback: Callable[[Step], object] | None = None,
    ) -> None:
        self.trainer, self.stream = trainer, stream
        self.checkpoint, self.reporter = checkpoint, reporter
        self.config, self.state, self.folder = trainer.config, checkpoint.state, checkpoint.folder
        self.selection = Selection(trainer.model, self.config, validate, checkpoint, reporter)
        self.recent: list[tuple[float, float, int, float]] = []  # loss, norm, tokens, seconds
        self.status = ""
        self.callback = callback
        self.unread: list[_Taken] = []
        self.on_gpu = array_module(trainer.grads.flat) is not np
        self.most_unread = _MOST_UNREAD if self.on_gpu and not callback else 1

    def progress(self, steps_ahead: float = 0.0) -> float:
        """The share of the run that is done."""
        state, config = self.state, self.config
        if config.steps is not None:
            return (state.step + steps_ahead) / config.steps
        a_step = state.seconds / state.step if state.step else 1e-3
        return (state.seconds + steps_ahead * a_step) / (60 * (config.minutes or 1))

    def finished(self) -> bool:
        return self.progress() >= 1 or 0 < self.config.patience <= self.state.stale

    def run(self) -> float:
        """Returns the run's `late_gain`, or 0 if it stopped early."""
        c, state = self.config, self.state
        state.mark = min(state.mark, self.progress())  # a resumed run may have been made longer
        self.trainer.begin()
        if kernels_on.get():
            kernels_for(array_module(self.trainer.grads.flat))  # compiling is not training time
        batches = self.stream(state.epoch, state.index)
        stopwatch, saved_at, shown_at = Stopwatch(), state.seconds, 0.0
        compiling = self.on_gpu  # its kernels, in the first step
        with deferred_signals() as signals, self.reporter:
            if not state.step:  # before the model file can change, so that step 0 is never lost
                self.selection.note_start()
                self.checkpoint.save()
            while not self.finished() and not signals:
                batch, state.epoch, state.index = next(batches)
                before = self.progress()
                taken = self.step(batch)
                taken.seconds = stopwatch.lap()
                if compiling:  # that is not training time, and would use up a short run's warm-up
                    taken.seconds = min(taken.seconds, 0.01)
                    compiling = False
                taken.ended = state.seconds = state.seconds + taken.seconds
                due = self.finished() or _crosses(state.mark, self.progress(), c.validations)
                taken.logged = due or _crosses(before, self.progress(), _LOG_LINES)
                saving = due or state.seconds - saved_at >= c.save_seconds
                showing = state.seconds - shown_at > 0.25
                if saving or showing or len(self.unread) >= self.most_unread:
                    self.read_results()
                if due:
                    self.validate()
                if saving:
                    self.selection.save()
                    saved_at = state.seconds
                if showing:
                    self.reporter.show(self.progress(), self.status)
                    shown_at = state.seconds
            self.read_results()
            if signals:
                self.selection.save()
                if not isinstance(self.folder, MemoryStore):
                    self.reporter.say(
                        f"Saved at step {state.step:,}. Go on with --resume (or resume=True)."
                    )
            elif self.progress() < 1:
                self.reporter.say(f"Stopped early: no new best in {state.stale} validations")
        return self.selection.late_gain() if self.progress() >= 1 else 0.0

    def validate(self) -> None:
        """A timed run skips a validation while those before it have taken over their share."""
        state, stopwatch = self.state, Stopwatch()
        state.mark = self.progress()
        allowed = self.config.valid_share * state.seconds if self.config.minutes else math.inf
        if self.finished() or state.validating <= allowed:
            self.selection.choose_best(self.finished(), self.status)
            state.validating += stopwatch.lap()

    def step(self, batch: Shardable) -> _Taken:
        progress = min(self.progress(0.5), 1.0)
        lr = learning_rate(self.config, progress)
        loss, norm = self.trainer.step(batch, lr, progress)
        self.state.step += 1
        self.unread.append(_Taken(self.state.step, batch, progress, lr, loss, norm))
        return self.unread[-1]

    def read_results(self) -> None:
        """Wait for the steps that were taken, and go through their results in order."""
        steps, self.unread = self.unread, []
        if not steps:
            return
        xp = array_module(self.trainer.grads.flat)
        results = [x.reshape(1) for taken in steps for x in (taken.loss, taken.norm)]
        pairs = to_host(xp.concatenate(results)).reshape(-1, 2).tolist()
        for taken, (loss, norm) in zip(steps, pairs, strict=True):
            if not math.isfinite(loss + norm):
                tensor = diagnose(self.trainer, taken.step, taken.batch, taken.progress)
                raise diverged(taken.step, tensor)
            self.recent.append((loss, norm, taken.batch.tokens, taken.seconds))
            if taken.logged:
                self.log(taken)
            if self.callback:
                weights = self.trainer.model.weights
                self.callback(Step(taken.step, loss, taken.lr, weights, self.trainer.grads))

    def log(self, last: _Taken) -> None:
        losses, norms, tokens, seconds = zip(*self.recent, strict=True)
        loss, speed = sum(losses) / len(losses), sum(tokens) / max(sum(seconds), 1e-9)
        self.recent.clear()
        record = {"loss": loss, "lr": last.lr, "grad_norm": max(norms), "tokens_per_second": speed}
        self.folder.log({"step": last.step, "seconds": last.ended, **record})
        left = self.state.seconds * max(0, 1 / self.progress() - 1)
        self.status = f"loss {loss:#.4g}  {speed:,.0f} tokens/s  {clock(left)} left"


def _crosses(before: float, after: float, parts: int) -> bool:
    return math.floor(after * parts + 1e-9) > math.floor(before * parts + 1e-9)
