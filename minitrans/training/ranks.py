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
from ..ops.updates import sum_of_squares
from ..packing import Batch
from ..workers import Workers, available_cores, even_cuts
from .faults import deferred_signals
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


def cores_for_a_rank(world: Any) -> int:
    """Ranks on one machine divide its cores."""
    neighbours = world.Split_type(_mpi().COMM_TYPE_SHARED).size
    return int(max(1, min(available_cores(), (os.cpu_count() or 1) // neighbours, 8)))


class RankTrainer(Trainer):
    world: Any

    def lead(self, world: Any) -> None:
        """Send the other ranks all that they need to take the same steps."""
        self.world, state = world, (to_host(self.optimizer.moments), self.optimizer.steps)
        world.bcast((self.model.copy(device="cpu"), self.config, self.objective, state))

    def step(self, batch: Batch, lr: float, progress: float = 0.0) -> tuple[Array, Array]:
        if self.world.rank == 0:
            self.world.bcast((batch, lr, progress))
        cuts = even_cuts(batch.sizes, self.world.size) + [(0, 0)] * self.world.size
        loss, _ = self.gradients(batch, progress, part=cuts[self.world.rank])
        flat = self.grads.flat
        self.world.Allreduce(_mpi().IN_PLACE, total := to_host(flat))
        if total is not flat:
            flat[...] = like(total, flat)
        loss = like(self.world.allreduce(float(loss)), flat)
        return self.update(loss, array_module(flat).sqrt(sum_of_squares(flat)), lr)


def follow(world: Any, workers: Workers, device: str) -> None:
    """Take the steps that rank 0 sends, until it sends None. Signals are for rank 0 to answer."""
    model, config, objective, (moments, steps) = world.bcast(None)
    trainer = RankTrainer(model.copy(device=device), config, workers, objective)
    trainer.world, trainer.optimizer.steps = world, steps
    trainer.optimizer.moments[...] = like(moments, trainer.grads.flat)
    with deferred_signals(), workers:
        while order := world.bcast(None):
            trainer.step(*order)
