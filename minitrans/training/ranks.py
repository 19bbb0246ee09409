"""Data-parallel training under `mpiexec` or `srun`.

Rank 0 reads the data, runs the loop and writes the run. It sends each batch to the other ranks,
which need no files. Every rank computes the gradient of its share, one all-reduce adds them up,
and every rank takes the same step.
"""

import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ..backend import Array, array_module, like, to_host
from ..errors import InputError, MinitransError, require_extra
from ..ops.contract import require
from ..ops.updates import sum_of_squares
from ..workers import Workers, available_cores, even_cuts
from .faults import deferred_signals
from .step import Shardable
from .trainer import Trainer

_RANKS = "PMI_RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK"


def _mpi() -> Any:
    return require_extra("mpi4py.MPI", "mpi", "an MPI job")


def _launched(*names: str) -> int | None:
    """The first of these numbers that a launcher has put in the environment."""
    return next((int(os.environ[name]) for name in names if name in os.environ), None)


def own_rank() -> int:
    """This process's place in its MPI job, and 0 outside one. Only rank 0 should print."""
    return _launched(*_RANKS) or 0


def _world() -> Any:
    """PMIx gives a process its rank but no size, so then Slurm, or else MPI, is asked for that."""
    if _launched(*_RANKS) is None:
        return None
    size = _launched("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
    if size == 1:
        return None
    world = _mpi().COMM_WORLD
    if world.size == 1 and (size or own_rank()):
        raise InputError(
            "several ranks were started, but MPI sees only one: "
            "build mpi4py against the MPI library that belongs to this launcher"
        )
    return world if world.size > 1 else None


@contextmanager
def mpi_job() -> Iterator[Any]:
    """The communicator, or None outside an MPI job. If this rank fails, the whole job ends."""
    world = _world()
    if world is None:
        yield None
        return
    try:
        yield world
    except BaseException as error:  # the others would wait for this rank for ever
        if isinstance(error, MinitransError | OSError):
            print(f"error: {error}", file=sys.stderr, flush=True)
        elif isinstance(error, Exception):
            traceback.print_exc()
        world.Abort(1)
        raise


def make_workers(world: Any, threads: int | None, device: str) -> Workers:
    """Unless they are told otherwise, ranks on one machine divide its cores."""
    if world is None:
        return Workers(threads, device)
    neighbours = world.Split_type(_mpi().COMM_TYPE_SHARED).size
    own = max(1, min(available_cores(), (os.cpu_count() or 1) // neighbours, 8))
    return Workers(own if threads is None else threads, device)


class RankTrainer(Trainer):
    """Rank 0 takes steps as any trainer does, and each of the others calls `follow`."""

    def __init__(self, world: Any, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.world = world
        self.replay = None
        require(
            not self.shards.whole_batch,
            "MPI shares out a batch, but PowerNorm, a layer of yours or a loss that gives one "
            "number needs the whole batch in one process",
        )

    def begin(self) -> None:
        """Every rank takes rank 0's weights and optimiser."""
        optimizer = self.optimizer
        optimizer.steps = self.world.bcast(optimizer.steps)
        self.share(self.model.weights.flat)
        self.share(optimizer.moments)

    def share(self, x: Array) -> None:
        """Overwrite x with rank 0's."""
        self.world.Bcast(values := to_host(x))
        x[...] = like(values, x)

    def step(self, batch: Any, lr: float, progress: float = 0.0) -> tuple[Array, Array]:
        if self.world.rank == 0:
            self.world.bcast((batch, lr, progress))
        return super().step(batch, lr, progress)

    def _whole_gradient(self, batch: Shardable, progress: float) -> tuple[Array, Array]:
        cuts = even_cuts(batch.sizes, self.world.size) + [(0, 0)] * self.world.size
        loss, _ = self.gradients(batch, progress, part=cuts[self.world.rank])
        flat = self.grads.flat
        self.world.Allreduce(_mpi().IN_PLACE, total := to_host(flat))
        if total is not flat:
            flat[...] = like(total, flat)
        loss = like(self.world.allreduce(float(loss)), flat)
        return loss, array_module(flat).sqrt(sum_of_squares(flat))

    def follow(self) -> None:
        """Take the steps that rank 0 sends, until it sends None. Signals are for it to answer."""
        with deferred_signals(), self.workers:
            self.begin()
            while order := self.world.bcast(None):
                self.step(*order)


def make_trainer(world: Any, *arguments: Any) -> Trainer:
    """The `Trainer` of these arguments: for this rank, if there is an MPI job."""
    return RankTrainer(world, *arguments) if world else Trainer(*arguments)
