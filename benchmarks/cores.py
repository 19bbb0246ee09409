"""Step time against threads: measured as far as the machine has cores, and simulated beyond.

In the simulation, what needs a core of its own sleeps for as long as it took on one. That is each
kernel, whose Python really runs and holds the GIL, and each worker process's whole task. An op that
a team splits is taken to gain TEAM_EFFICIENCY of each further thread. Memory traffic is left out,
and NumPy's own work, such as adding up the teams' gradients, shares the real cores.
"""

import ctypes
import statistics
import sys
import time

import numpy as np

from minitrans.backend import kernels_for
from minitrans.bench import TRAINING, median_seconds
from minitrans.training import processes, shards
from minitrans.workers import Workers, available_cores

from .common import in_new_process, interleaved, print_table

THREADS = 1, 2, 4, 8, 16
TEAM_EFFICIENCY = 0.7
SPLIT = "linear", "dot_rows", "convolve", "attention", "cross_entropy", "relu", "gelu", "silu"
REHEARSALS = 3  # real calls, the quickest of which says how long to sleep


def _precise_sleep():
    """A `sleep` that allows for the time that waking takes."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(29, 1, 0, 0, 0)  # PR_SET_TIMERSLACK
    late = median_seconds(lambda: time.sleep(2e-4), 0.02) - 2e-4
    return lambda seconds: time.sleep(max(seconds - late, 0))


def sleeping(function, key_of, speedup, on, sleep):
    """`function`, which after its rehearsals only sleeps, and gives its last result again."""
    results, times = {}, {}

    def call(*arguments):
        if not on():
            return function(*arguments)
        key = key_of(*arguments)
        if len(times.setdefault(key, [])) < REHEARSALS:
            start = time.thread_time()
            results[key] = alone(function, *arguments)
            times[key].append(time.thread_time() - start)
        else:
            sleep(min(times[key]) / speedup())
        return results[key]

    return call


def alone(function, *arguments):
    """Call it without this thread's team."""
    from minitrans_kernels.cpu.sharing import own

    team = own.threads, own.begun
    own.threads, own.begun = 1, type(own).begun
    try:
        return function(*arguments)
    finally:
        own.threads, own.begun = team


def _sleeping_kernels(on):
    from minitrans_kernels.cpu.sharing import own

    def shapes(*arguments):
        first = [a[0] if isinstance(a, tuple) else a for a in arguments[:3]]
        return tuple(getattr(a, "shape", None) for a in first)

    kernels, sleep = kernels_for(np), _precise_sleep()
    for name, kernel in kernels.items():
        gain = TEAM_EFFICIENCY if name.startswith(SPLIT) else 0
        kernels[name] = sleeping(
            kernel, shapes, lambda g=gain: 1 + g * (own.threads - 1), on, sleep
        )


def simulated_worker():
    """The task's time is that on one thread, less what its team saves in the split ops."""
    sleep = _precise_sleep()
    seconds, real, found = _time_kernels(), shards.Task.__call__, []

    def task(self, *arguments):
        if len(found) >= REHEARSALS:
            sleep(min(found)[0])
            return found[0][1]
        seconds.clear()
        start = time.thread_time()
        loss = alone(real, self, *arguments)
        split = sum(s for name, s in seconds.items() if name.startswith(SPLIT))
        saved = split - split / (1 + TEAM_EFFICIENCY * (self.threads - 1))
        found.append((time.thread_time() - start - saved, loss))
        return loss

    shards.Task.__call__ = task
    processes.serve()


def _time_kernels():
    """A dictionary in which each kernel's seconds collect."""
    seconds = {}

    def timed(name, kernel):
        def call(*arguments):
            start = time.thread_time()
            result = kernel(*arguments)
            seconds[name] = seconds.get(name, 0) + time.thread_time() - start
            return result

        return call

    kernels = kernels_for(np)
    kernels.update({name: timed(name, kernel) for name, kernel in kernels.items()})
    return seconds


def outside_kernels(name):
    """The share of a one-thread step that is spent in Python and NumPy."""
    seconds, shares = _time_kernels(), []
    with Workers(1) as workers:
        step = TRAINING[name].prepare(workers)
        for _ in range(3):
            seconds.clear()
            start = time.thread_time()
            step()
            shares.append(1 - sum(seconds.values()) / (time.thread_time() - start))
    return min(shares)


def simulate(name, threads):
    asleep = False
    _sleeping_kernels(lambda: asleep)
    processes.COMMAND[-1] = f"from {__name__} import simulated_worker; simulated_worker()"
    processes.Processes.trust = lambda self, *_: vars(self).update(trusted=10**9)
    with Workers(threads) as workers:
        step = TRAINING[name].prepare(workers)
        asleep = True
        for _ in range(REHEARSALS):
            step()
        return median_seconds(step, 0.5)


def measure(name, threads):
    """Our seconds, and eager PyTorch's."""
    from .peers import pytorch

    with Workers(threads) as workers:
        pytorch.torch.set_num_threads(threads)
        jobs = {"ours": TRAINING[name].prepare(workers), "peer": pytorch.prepare(TRAINING[name])}
        return list(interleaved(jobs).values())


def _table(title, names, counts, cell, seconds):
    """`seconds(found)` is our time."""
    found = {name: [cell(name, threads) for threads in counts] for name in names}
    rows = []
    for name, cells in found.items():
        text = [" / ".join(f"{1e3 * s:.1f}" for s in np.atleast_1d(c)) for c in cells]
        rows.append({"threads": name} | dict(zip(map(str, counts), text, strict=True)))
    gains = {
        str(threads): statistics.geometric_mean(
            seconds(c[0]) / seconds(c[i]) for c in found.values()
        )
        for i, threads in enumerate(counts)
    }
    print(f"{title}\n")
    print_table([*rows, {"threads": "× one thread"} | gains])
    print()
    return found


def measured(options):
    counts = [threads for threads in THREADS if threads <= (options.threads or available_cores())]
    title = "Milliseconds a step, ours / eager PyTorch's, measured."
    return _table(title, options.only or TRAINING, counts, measure, lambda both: both[0])


def simulated(options):
    names = options.only or TRAINING
    shares = {name: 100 * in_new_process(outside_kernels, name) for name in names}
    print_table([{"workload": name, "% outside the kernels": s} for name, s in shares.items()])
    counts = [threads for threads in THREADS if threads <= (options.threads or THREADS[-1])]
    title = "\nMilliseconds a step, in a SIMULATION of that many cores."
    return _table(title, names, counts, lambda *cell: in_new_process(simulate, *cell), float)
