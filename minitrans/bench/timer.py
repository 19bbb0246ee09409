"""Timing."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence

from ..backend import load_device
from ..errors import InputError
from ..workers import Workers
from .workloads import DECODING, TRAINING


def median_seconds(job: Callable[[], object], seconds: float = 1.0) -> float:
    """The median time of a call, over at least three calls after one that warms up."""
    job()
    times: list[float] = []
    while len(times) < 3 or sum(times) < seconds:
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def queued_seconds(
    job: Callable[[], object], wait: Callable[[], object], seconds: float = 1.0
) -> float:
    """The time of a call that only queues its work: the median of five runs, each waited for."""
    times: list[float] = []
    count = 3
    for _ in range(6):  # the first finds the count
        wait()
        start = time.perf_counter()
        for _ in range(count):
            job()
        wait()
        times.append((time.perf_counter() - start) / count)
        count = max(3, int(seconds / 5 / times[-1]))
    return statistics.median(times[1:])


def bench(
    workloads: Sequence[str] = (),
    device: str = "cpu",
    threads: int | None = None,
    seconds: float = 1.0,
) -> Mapping[str, Mapping[str, float]]:
    """Time the named workloads, or all of them."""
    known = [*TRAINING, *DECODING]
    for name in set(workloads) - set(known):
        raise InputError(f"unknown workload {name}: choose from {', '.join(known)}")
    results = {}
    with Workers(threads, device) as workers:
        for name in workloads or known:
            if training := TRAINING.get(name):
                if device == "cpu":
                    step = median_seconds(training.prepare(workers), seconds)
                else:
                    wait = load_device(device).cuda.Device().synchronize
                    step = queued_seconds(
                        training.queue(training.trainer(workers, device)), wait, seconds
                    )
                results[name] = {
                    "ms_per_step": 1e3 * step,
                    "tokens_per_second": len(training.batch().targets) / step,
                    "gflops": training.flops() / step / 1e9,
                }
            else:
                call = median_seconds(DECODING[name].prepare(workers, device), seconds)
                results[name] = {"tokens_per_second": DECODING[name].tokens / call}
    return results
