"""A batch's gradient, on every core.

The cores form teams. Each team takes some of the sequences, a shard at a time, and has a gradient
buffer of its own. The threads of a team split each large op among themselves. The buffers add up
in a fixed order, and the teams follow from sizes alone, so a step repeats bit for bit.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..backend import Array, array_module
from ..errors import notice
from ..layers import Run, Tensors
from ..models import Model
from ..models.objective import Objective
from ..ops.updates import sum_of_squares
from ..packing import Batch
from ..workers import Workers, shard_cuts
from .processes import Processes, WorkerLost, portable

SHARD_VALUES = 1 << 17  # tokens * width: a shard's activations then stay in a core's cache
TEAM_VALUES = 1 << 14  # with less than this, a team spends its time in Python
BUFFER_VALUES = 1 << 26  # the most that the other teams' gradient buffers may hold together
TEAMS_IN_A_PROCESS = 2  # more would queue for the GIL
PATIENCE = 1.0  # seconds in that queue that repay starting processes; two teams lose a tenth


@dataclass(frozen=True)
class Task:
    """One team's share of a step."""

    batch: Batch
    cuts: list[tuple[int, int]]  # its shards: (first, stop) among the sequences
    threads: int
    key: int
    progress: float

    def __call__(
        self, model: Model, objective: Objective, grads: Tensors, trace: Any = None
    ) -> Array:
        """Fill `grads`, and return this share of the loss a token."""
        share = 1 / (self.batch.scored or 1)  # of the whole batch, not of the shard

        def learn(shard: Batch) -> Array:
            run = Run(grads, training=True, key=self.key, trace=trace)
            loss, backward = objective(model, shard, run, self.progress)
            backward(share)
            return loss

        grads.flat.fill(0)
        whole = self.cuts == [(0, len(self.batch))]
        shards = [self.batch] if whole else [self.batch.shard(*cut) for cut in self.cuts]
        return share * sum(map(learn, shards))


class Shards:
    """Fills `grads`. Teams are threads at first and processes later, with the same bits."""

    def __init__(
        self, model: Model, objective: Objective, workers: Workers, accumulate: int = 1
    ) -> None:
        self.model, self.objective = model, objective
        self.workers, self.accumulate = workers, accumulate
        self.grads = model.zero_grads()
        self.whole_batch = any(layer.whole_batch for layer in model.layers().values())
        self.processes: Processes | None = None
        self._queued = 0.0  # seconds, roughly, for which teams have waited for the GIL

    def gradients(
        self,
        batch: Batch,
        key: int,
        progress: float = 0.0,
        trace: Any = None,
        part: tuple[int, int] | None = None,
    ) -> tuple[Array, Array]:
        """The loss a token and the gradient's norm, or the share of the sequences in `part`."""
        tasks = self._tasks(batch, *(part or (0, len(batch))), key, progress)
        if len(tasks) > 1 and trace is None:
            losses, others = self._side_by_side(tasks)
        else:
            losses, others = self._in_threads(tasks, trace)
        return sum(losses), self._add_up(others)

    # Who does what

    @cached_property
    def _portable(self) -> bytes | None:
        small = len(self.model.weights.flat) <= BUFFER_VALUES // 4  # processes need a copy
        return portable((self.model, self.objective)) if small else None

    @cached_property
    def _most_teams(self) -> int:
        most = min(self.workers.threads, 1 + BUFFER_VALUES // len(self.grads.flat))
        return most if most <= TEAMS_IN_A_PROCESS or self._portable else TEAMS_IN_A_PROCESS

    def _teams(self, sequences: int, tokens: int) -> int:
        """The number with which the busiest team should end first, by Amdahl's law."""
        width = self.model.config.width
        unsplit = min(40 / width, 0.7)  # roughly, the share of the time that a team cannot split

        def duration(teams: int) -> float:
            threads = self.workers.threads // teams
            return -(-sequences // teams) * (unsplit + (1 - unsplit) / threads)

        most = min(self._most_teams, sequences, tokens * width // TEAM_VALUES)
        return min(range(1, most + 1), key=duration, default=1)

    def _tasks(self, batch: Batch, first: int, stop: int, key: int, progress: float) -> list[Task]:
        if self.whole_batch:
            return [Task(batch, [(0, len(batch))], self.workers.threads, key, progress)]
        sizes = batch.sizes[first:stop]
        tokens = int(sizes.sum())
        teams = self._teams(len(sizes), tokens)
        threads = self.workers.threads // teams
        most = -(-tokens // self.accumulate)  # tokens in a shard
        if isinstance(self.grads.flat, np.ndarray):
            most = min(most, max(threads * SHARD_VALUES // self.model.config.width, 512))
        cuts = [(first + a, first + b) for a, b in shard_cuts(sizes, teams, max(most, 1))]
        return [Task(batch, cuts[team::teams], threads, key, progress) for team in range(teams)]

    # Doing it. The first team fills `grads`, and the others the rows of one array.

    @cached_property
    def _buffers(self) -> tuple[Array, list[Tensors]]:
        flat = self.grads.flat
        others = array_module(flat).zeros((self._most_teams - 1, len(flat)), flat.dtype)
        return others, [Tensors(self.grads.shapes, others[i]) for i in range(len(others))]

    def _in_threads(self, tasks: list[Task], trace: Any = None) -> tuple[list[Array], Array]:
        others, buffers = self._buffers

        def work(team: int) -> Array:
            grads = buffers[team - 1] if team else self.grads
            return tasks[team](self.model, self.objective, grads, trace)

        return self.workers.map(work, range(len(tasks))), others[: len(tasks) - 1]

    def _in_processes(self, processes: Processes, tasks: list[Task]) -> tuple[list[Array], Array]:
        weights = self.model.weights.flat
        self._in_spans(lambda span: np.copyto(processes.weights[span], weights[span]), len(weights))
        team = self.workers.team(tasks[0].threads)
        with processes.working(tasks[1:]) as losses, team, np.errstate(all="ignore"):
            own = tasks[0](self.model, self.objective, self.grads)
        return [own, *losses], processes.grads[: len(tasks) - 1]

    def _side_by_side(self, tasks: list[Task]) -> tuple[list[Array], Array]:
        """In threads until the processes have started and proved right, and again if one fails."""
        start, processes = time.perf_counter(), self.processes
        try:
            if processes and processes.ready(len(tasks) - 1):
                result = self._in_processes(processes, tasks)
                if processes.trusted <= 0:
                    processes.trust(result[1], self._in_threads(tasks)[1])
                return result
        except WorkerLost as cause:
            notice(f"training goes on in threads, which is slower, because {cause}")
        result = self._in_threads(tasks)
        self._queued += (time.perf_counter() - start) * (1 if len(tasks) > 2 else 0.1)
        if processes is None and self._queued >= PATIENCE and self._portable:
            self.processes = Processes(self._portable, self.model, self._most_teams - 1)
            self.workers.at_exit(self.processes.close)
        return result

    def warm_up(self, batch: Batch) -> None:
        """Be ready for batches like this one, so that a benchmark times what a long run does."""
        self._queued = PATIENCE
        for _ in range(3):  # the processes are made, are started, and prove right
            self.gradients(batch, 0)
            if self.processes is None:
                return
            self.processes.wait()

    def _add_up(self, others: Array) -> Array:
        """Add the other teams' gradients to the first's, and return the norm."""
        flat = self.grads.flat

        def add(span: slice) -> Array:
            total = flat[span]
            if len(others):
                total += others[0, span] if len(others) == 1 else others[:, span].sum(axis=0)
            return sum_of_squares(total)

        return array_module(flat).sqrt(sum(self._in_spans(add, len(flat))))

    def _in_spans(self, function: Callable[[slice], Any], size: int) -> list[Any]:
        """Share out a pass over that many numbers."""
        parts = max(1, min(self.workers.threads, size // SHARD_VALUES))
        spans = [slice(size * part // parts, size * (part + 1) // parts) for part in range(parts)]
        return self.workers.map(function, spans)
