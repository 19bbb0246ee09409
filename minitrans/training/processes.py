"""Worker processes, each with its own GIL, that read weights from and write gradients to shared
memory.

They are plain subprocesses that import minitrans alone, so a script needs no `__main__` guard and
a notebook works. They end when their input does, and the memory has no name to leave behind.
"""

import io
import math
import mmap
import os
import pickle
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from types import FunctionType
from typing import Any

import numpy as np

from minitrans_kernels import cpu_tf32

from ..backend import Array, kernels_for, kernels_on
from ..layers import Layer, Tensors
from ..limits import MAX_THREADS
from ..workers import Workers

COMMAND = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"]
_TRUST = 1000  # steps between checks
PATIENCE = 5.0  # seconds for which a worker may be silent, beyond ten times the first team's work
_TICK = 0.1
_LIBRARIES = {"minitrans", "numpy", "rapidfuzz", "sacrebleu", "sentencepiece", "tokenizers"}


class WorkerLost(Exception):
    """The processes have been closed, for the reason given."""


class _OwnCodePickler(pickle.Pickler):
    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, type | FunctionType):
            package = thing.__module__.partition(".")[0]
            if package not in _LIBRARIES and package not in sys.stdlib_module_names:
                raise pickle.PicklingError(package)
        return NotImplemented


def portable(things: Any) -> bytes | None:
    """The things pickled, or None if they must stay here.

    A user's own layer or reward stays, as it may count, log or read what only this process has.
    """
    if os.environ.get("MINITRANS_PROCESSES") == "0":
        return None
    file = io.BytesIO()
    try:
        _OwnCodePickler(file).dump(things)
    except Exception:  # what cannot be pickled fails in many ways
        return None
    return file.getvalue()


def _new_memory(size: int) -> Any:
    """A name on Windows, and elsewhere an open file that no folder lists."""
    if sys.platform == "win32":
        return f"minitrans-{uuid.uuid4().hex}"
    if hasattr(os, "memfd_create"):  # unlike /dev/shm, a container does not keep this small
        handle = os.memfd_create("minitrans")
    else:
        with tempfile.TemporaryFile() as file:
            handle = os.dup(file.fileno())
    os.ftruncate(handle, size)
    return handle


def _numbers(handle: Any, count: int, dtype: Any) -> Array:
    size = count * dtype.itemsize
    if sys.platform == "win32":
        return np.frombuffer(mmap.mmap(-1, size, tagname=handle), dtype)
    return np.frombuffer(mmap.mmap(handle, size), dtype)


def _send(file: Any, message: Any) -> None:
    file.write(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))
    file.flush()


class Processes:
    """Up to `most` workers. Each is started, in the background, when it is first asked for.

    `pickled` is `portable((model, objective))`. The workers read `weights`, and worker i fills
    row i of `grads`.
    """

    def __init__(self, pickled: bytes, model: Layer, most: int) -> None:
        self.closed = False
        self.trusted = 0  # for so many more steps
        self._pickled, self._model, self._most = pickled, model, most
        self._workers: list[subprocess.Popen[bytes]] = []
        self._greetings: list[threading.Thread] = []
        self._handle: Any = None
        self._ticks = 0
        self._deadline = math.inf  # the tick by which the workers must have answered
        threading.Thread(target=self._watch, daemon=True).start()

    def ready(self, count: int) -> bool:
        """Whether that many can take a task now."""
        if self.closed:
            return False
        with self._closed_on_failure():
            while len(self._workers) < count:
                self._start()
        return not any(greeting.is_alive() for greeting in self._greetings[:count])

    def wait(self) -> None:
        for greeting in self._greetings:
            greeting.join()

    def _share(self) -> None:
        flat, size = self._model.weights.flat, len(self._model.zero_grads().flat)
        self._count = len(flat) + self._most * size
        self._handle = _new_memory(self._count * flat.itemsize)
        memory = _numbers(self._handle, self._count, flat.dtype)
        self.weights, self.grads = memory[: len(flat)], memory[len(flat) :].reshape(-1, size)

    def _start(self) -> None:
        if self._handle is None:
            self._share()
        # In a group of its own, a worker does not get the terminal's Ctrl-C.
        apart: dict[str, Any] = {"process_group": 0, "pass_fds": [self._handle]}
        if sys.platform == "win32":
            apart = {"creationflags": subprocess.CREATE_NO_WINDOW}
        worker = subprocess.Popen(
            COMMAND,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # what fails there is done again here, and reported then
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            **apart,
        )
        setup = self._pickled, self._handle, self._count, len(self._workers), kernels_on.get()
        self._workers.append(worker)
        self._greetings.append(threading.Thread(target=_greet, args=(worker, setup), daemon=True))
        self._greetings[-1].start()

    @contextmanager
    def working(self, tasks: Sequence[Any]) -> Iterator[list[Array]]:
        """Worker i does task i during the block. Afterwards the list holds their results."""
        results: list[Array] = []
        self.trusted -= 1
        workers = self._workers[: len(tasks)]
        with self._closed_on_failure(), self._within(PATIENCE):
            for worker, task in zip(workers, tasks, strict=True):
                _send(worker.stdin, task)
        start = time.perf_counter()
        try:
            yield results
        except BaseException:
            self.close()
            raise
        with self._closed_on_failure(), self._within(PATIENCE + 10 * (time.perf_counter() - start)):
            results += [_answer(worker) for worker in workers]

    @contextmanager
    def _within(self, seconds: float) -> Iterator[None]:
        self._deadline = self._ticks + seconds / _TICK
        try:
            yield
        finally:
            self._deadline = math.inf

    def _watch(self) -> None:
        """Kill workers that are overdue, as a suspended one is. That ends the wait for them.

        It counts its own ticks, so no time passes while the whole machine is asleep.
        """
        while not self.closed:
            time.sleep(_TICK)
            self._ticks += 1
            if self._ticks > self._deadline:
                for worker in self._workers:
                    worker.kill()

    def trust(self, found: Array, wanted: Array) -> None:
        """Compare with threads, now and then: a worker does not see what a script has patched."""
        if not np.array_equal(found, wanted, equal_nan=True):
            self.close()
            raise WorkerLost("a worker process gave another gradient")
        self.trusted = _TRUST

    @contextmanager
    def _closed_on_failure(self) -> Iterator[None]:
        try:
            yield
        except (OSError, EOFError, pickle.PickleError) as error:
            self.close()
            raise WorkerLost("a worker process has stopped, or could not start") from error
        except BaseException:  # such as Ctrl-C, which leaves answers unread
            self.close()
            raise

    def close(self) -> None:
        if self.closed:
            return
        self.closed = True
        for worker in self._workers:
            worker.kill()
        self.wait()
        for worker in self._workers:
            with suppress(OSError), worker:  # this closes its pipes, and waits for it
                pass
        if isinstance(self._handle, int):
            os.close(self._handle)


def _answer(worker: Any) -> Any:
    return pickle.load(worker.stdout)


def _greet(worker: subprocess.Popen[bytes], setup: Any) -> None:
    try:
        _send(worker.stdin, setup)
        _answer(worker)
    except Exception:  # its first task will tell
        worker.kill()


def serve() -> None:
    """A worker's life."""
    orders = sys.stdin.buffer
    answers, sys.stdout = sys.stdout.buffer, sys.stderr
    pickled, handle, count, row, kernels = pickle.load(orders)
    model, objective = pickle.loads(pickled)
    weights, grads = model.weights.flat, model.zero_grads()
    memory = _numbers(handle, count, weights.dtype)
    model.bind(memory[: len(weights)])
    grads = Tensors(grads.shapes, memory[len(weights) :].reshape(-1, len(grads.flat))[row])
    kernels_on.set(kernels)
    if kernels:
        kernels_for(np)
    _send(answers, None)
    with Workers(MAX_THREADS) as workers, np.errstate(all="ignore"), suppress(EOFError):
        while True:
            task = pickle.load(orders)
            cpu_tf32.set(task.tf32)
            with workers.team(task.threads):
                _send(answers, task(model, objective, grads))
