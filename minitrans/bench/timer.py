"""Timing."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence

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
                step = median_seconds(training.prepare(workers, device), seconds)
                results[name] = {
                    "ms_per_step": 1e3 * step,
                    "tokens_per_second": len(training.batch().targets) / step,
                    "gflops": training.flops() / step / 1e9,
                }
            else:
                call = median_seconds(DECODING[name].prepare(workers, device), seconds)
                results[name] = {"tokens_per_second": DECODING[name].tokens / call}
    return results
