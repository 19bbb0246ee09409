"""The threads that share out a batch. Kernels release the GIL, so they really run side by side."""

import contextvars
import ctypes
import math
import os
import platform
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np
from threadpoolctl import ThreadpoolController

from .backend import Ids, kernels_for, kernels_on
from .errors import InputError
from .limits import MAX_THREADS

_in_team = contextvars.ContextVar("in_team", default=False)  # then no thread is free


def _performance_cores() -> int:
    """On Apple silicon, every step would wait for an efficiency core. It is 0 on an older Mac."""
    count = ctypes.c_int(0)
    size = ctypes.c_size_t(ctypes.sizeof(count))
    ask = ctypes.CDLL(None).sysctlbyname
    ask(
        b"hw.perflevel0.logicalcpu",
        ctypes.byref(count),
        ctypes.byref(size),
        None,
        ctypes.c_size_t(0),
    )
    return count.value


def available_cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The cores that this process may use, within a container's quota."""
    if sys.platform == "darwin" and (fast := _performance_cores()):
        return fast
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):  # no such control group, or a quota of "max"
            quota, period = map(int, " ".join((cgroup / f).read_text() for f in files).split())
            if quota > 0:
                return max(1, min(cores or 1, quota // period))
    return cores or 1


def thread_count(threads: int | None, device: str = "cpu") -> int:
    """By default the available cores, up to 8: past that, a small model's shards are too small."""
    if threads is not None and not 1 <= threads <= MAX_THREADS:
        raise InputError(f"threads must lie between 1 and {MAX_THREADS}, not {threads}")
    return 1 if device != "cpu" else threads or min(available_cores(), 8)


class Workers:
    """A context in which `map` uses `threads` threads, the caller's too, and BLAS uses one each."""

    def __init__(self, threads: int | None = None, device: str = "cpu") -> None:
        self.threads = thread_count(threads, device)
        self._pool = ThreadPoolExecutor(max(1, self.threads - 1))
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        _keep_freed_memory()
        self._stack.enter_context(_one_blas_thread)
        self._stack.enter_context(self._pool)
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def at_exit(self, function: Callable[[], object]) -> None:
        self._stack.callback(function)

    def map[Item, Result](
        self, function: Callable[[Item], Result], items: Sequence[Item]
    ) -> list[Result]:
        """The results in order. With t threads, each takes every t-th item.

        If there are threads to spare, each item gets a team of them.
        """
        results: list[Any] = [None] * len(items)
        threads = 1 if _in_team.get() else max(1, min(self.threads, len(items)))

        def work(first: int) -> None:
            # What is not finite is reported by name, later.
            with self.team(self.threads // threads), np.errstate(all="ignore"):
                for i in range(first, len(items), threads):
                    results[i] = function(items[i])

        others = range(1, threads)
        futures = [self._pool.submit(contextvars.copy_context().run, work, t) for t in others]
        try:
            work(0)
        finally:
            wait(futures)
        for future in futures:
            future.result()
        return results

    @contextmanager
    def team(self, threads: int | None = None) -> Iterator[None]:
        """Within this block, large ops are split among that many threads, or all of them."""
        threads = threads or self.threads
        if threads == 1 or _in_team.get() or not (kernels_on.get() and kernels_for(np)):
            yield
            return
        from minitrans_kernels.cpu import sharing

        token = _in_team.set(True)
        try:
            with sharing.team(threads, self._pool.submit):
                yield
        finally:
            _in_team.reset(token)


def even_cuts(sizes: Ids, parts: int) -> list[tuple[int, int]]:
    """At most `parts` runs (first, stop) of neighbouring items, of about equal total size."""
    if parts <= 1 or not len(sizes):
        return [(0, len(sizes))] if len(sizes) else []
    totals = np.cumsum(sizes)
    marks = np.arange(1, parts) * (totals[-1] / parts)
    cuts = [0, *np.searchsorted(totals - sizes / 2, marks).tolist(), len(sizes)]
    return [(first, stop) for first, stop in pairwise(cuts) if first < stop]


def shard_cuts(sizes: Ids, threads: int, most: int) -> list[tuple[int, int]]:
    """The same number of runs for each thread, each of about `most` or less."""
    return even_cuts(sizes, threads * math.ceil(int(sizes.sum()) / (threads * most)))


class _OneBlasThread:
    """The limit holds for the whole process, so the first to come sets it and the last lifts it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._holders:
                self._limit = _blas().limit(limits=1)
            self._holders += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._holders -= 1
            if not self._holders:
                self._limit.restore_original_limits()


_one_blas_thread = _OneBlasThread()


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


@cache
def _keep_freed_memory() -> None:
    """Stop glibc from giving a step's arrays back to the system, only to fault them in again."""
    if sys.platform == "linux" and platform.libc_ver()[0] == "glibc":
        trim_threshold, top_pad, mmap_threshold = -1, -2, -3
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(mmap_threshold, 32 << 20)
        mallopt(trim_threshold, 1 << 30)
        mallopt(top_pad, 64 << 20)
