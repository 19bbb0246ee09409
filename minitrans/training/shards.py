"""A batch's gradient, on every core.

The cores form teams. Each team takes some of the sequences, a shard at a time, and has a gradient
buffer of its own. If the loss is a sum of independent parts, as an ensemble's is, teams take
different parts first. The threads of a team split each large op among themselves. The buffers add
up in a fixed order, and the teams follow from sizes alone, so a step repeats bit for bit.
"""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from minitrans_kernels import cpu_tf32

from ..backend import Array, array_module
from ..errors import notice
from ..layers import Layer, Tensors
from ..models.objective import Objective
from ..ops.updates import sum_of_squares
from ..workers import Workers, shard_cuts
from .processes import Processes, WorkerLost, portable
from .step import Shardable, learn, takes_whole_batch

SHARD_VALUES = 1 << 17  # tokens * width: a shard's activations then stay in a core's cache
TEAM_VALUES = 1 << 14  # with less than this, a team spends its time in Python
BUFFER_VALUES = 1 << 26  # the most that the other teams' gradient buffers may hold together
TEAMS_IN_A_PROCESS = 2  # more would queue for the GIL
PATIENCE = 0.5  # seconds in that queue that repay starting processes; two teams lose a fifth


@dataclass(frozen=True)
class Task:
    """One team's share of a step."""

    team: int
    shards: list[Shardable]
    threads: int
    dloss: float  # one over the weight of the whole batch, not of the shards
    key: int
    progress: float
    parts: slice | None = None  # of the objective; None: the whole
    tf32: bool = field(default_factory=cpu_tf32.get)  # a worker process has to be told

    def __call__(self, model: Layer, objective: Any, grads: Tensors, trace: Any = None) -> Array:
        """Fill `grads`, and return this share of the mean loss."""
        grads.flat.fill(0)
        if self.parts:
            objective = objective.only(self.parts)
        step = grads, self.dloss, self.key, self.progress, trace
        return self.dloss * sum(learn(model, objective, shard, *step) for shard in self.shards)


def typical_width(model: Layer) -> int:
    """The shorter side of the matrix that the median weight lies in. Embeddings do not count."""
    matrices = [p for p in model.parameters().values() if len(p.shape) > 1 and p.role != "table"]
    matrices.sort(key=lambda p: min(p.shape[-2:]))
    if not matrices:
        return 1
    totals = np.cumsum([p.size for p in matrices])
    return min(matrices[int(np.searchsorted(totals, totals[-1] / 2))].shape[-2:])


class Shards:
    """Fills `grads`. Teams are threads at first and processes later, with the same bits."""

    def __init__(
        self, model: Layer, objective: Objective, workers: Workers, accumulate: int = 1
    ) -> None:
        self.model, self.objective = model, objective
        self.workers, self.accumulate = workers, accumulate
        self.grads = model.zero_grads()
        self.whole_batch = takes_whole_batch(model, objective)
        self.width = typical_width(model)
        matrices = sum(p.role == "matrix" for p in model.parameters().values())
        self.shallowness = max(1, 4 // max(matrices, 1))  # few layers keep few activations
        self.processes: Processes | None = None
        self._queued = 0.0  # seconds, roughly, for which teams have waited for the GIL

    def gradients(
        self,
        batch: Shardable,
        key: int,
        progress: float = 0.0,
        trace: Any = None,
        part: tuple[int, int] | None = None,
    ) -> tuple[Array, Array]:
        """The mean loss and the gradient's norm, or the share of the sequences in `part`."""
        tasks = self._tasks(batch, *(part or (0, len(batch))), key, progress)
        if len(tasks) > 1 and trace is None:
            losses, others = self._side_by_side(tasks)
        else:
            losses, others = self._in_threads(tasks, trace)
        with np.errstate(all="ignore"):  # what is not finite is reported by name, later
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

    def _teams(self, sequences: int, tokens: int, groups: int) -> int:
        """The number with which the busiest team of a group should end first, by Amdahl's law."""
        unsplit = min(40 / self.width, 0.7)  # roughly, the share that a team cannot split

        def duration(teams: int) -> float:
            threads = self.workers.threads // (groups * teams)
            return -(-sequences // teams) * (unsplit + (1 - unsplit) / threads)

        most = min(self._most_teams // groups, sequences, tokens * self.width // TEAM_VALUES)
        return min(range(1, most + 1), key=duration, default=1)

    def _tasks(
        self, batch: Shardable, first: int, stop: int, key: int, progress: float
    ) -> list[Task]:
        dloss = 1 / (batch.scored or 1)
        if self.whole_batch:
            return [Task(0, [batch], self.workers.threads, dloss, key, progress)]
        sizes = batch.sizes[first:stop]
        tokens = int(sizes.sum())
        groups = math.gcd(getattr(self.objective, "parts", 1), self._most_teams)  # of teams
        teams = self._teams(len(sizes), tokens, groups)
        threads = self.workers.threads // (groups * teams)
        most = -(-tokens // self.accumulate)  # tokens in a shard
        if isinstance(self.grads.flat, np.ndarray):
            most = min(most, max(threads * self.shallowness * SHARD_VALUES // self.width, 512))
        cuts = [(first + a, first + b) for a, b in shard_cuts(sizes, teams, max(most, 1))]
        shards = [batch] if cuts == [(0, len(batch))] else [batch.shard(*cut) for cut in cuts]
        parts = [slice(first, None, groups) for first in range(groups)] if groups > 1 else [None]
        return [
            Task(i, shards[i % teams :: teams], threads, dloss, key, progress, parts[i // teams])
            for i in range(groups * teams)
        ]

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
        self._queued += (time.perf_counter() - start) * (1 if len(tasks) > 2 else 0.2)
        in_the_run = self._queued / max(tasks[0].progress, 0.05)  # the first steps are no guide
        if processes is None and in_the_run >= PATIENCE and self._portable:
            self.processes = Processes(self._portable, self.model, self._most_teams - 1)
            self.workers.at_exit(self.processes.close)
        return result

    def warm_up(self, batch: Shardable) -> None:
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
        return self.workers.map(function, spans) if parts > 1 else [function(spans[0])]
