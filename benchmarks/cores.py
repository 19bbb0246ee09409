"""Step time against threads: measured as far as the machine has cores, and simulated beyond.

In the simulation, what would have a core of its own sleeps for as long as it took on one: each
team's task, in its own process, and each thread's share of the sum and the update. The messages
and the Python between them really run. An op that a team splits is taken to gain TEAM_EFFICIENCY
of each further thread, which is about what a second one gives. Memory traffic is left out.
"""

import ctypes
import operator
import os
import statistics
import sys
import tempfile
import threading
import time
from contextlib import nullcontext
from functools import partial

import numpy as np
from filelock import FileLock

from minitrans.backend import kernels_for
from minitrans.bench import TRAINING, median_seconds
from minitrans.training import processes, shards
from minitrans.workers import Workers, available_cores

from .common import in_new_process, interleaved, print_table

THREADS = 1, 2, 4, 8, 16
TEAM_EFFICIENCY = 0.7
SPLIT = "linear", "dot_rows", "convolve", "attention", "cross_entropy", "relu", "gelu", "silu"
REHEARSALS = 5  # real calls, the quickest of which says how long to sleep


_LOCK = "MINITRANS_REHEARSAL_LOCK"


def _sleeping(function, key_of, saving=lambda *_: 0, turn=nullcontext):
    """`function`, which after its rehearsals only sleeps, and gives its last result again."""
    results, times = {}, {}

    def call(*arguments):
        key = key_of(*arguments)
        if len(times.setdefault(key, [])) < REHEARSALS:
            with turn():
                start = time.thread_time()
                results[key] = function(*arguments)
                times[key].append(time.thread_time() - start - saving(*arguments))
        else:
            time.sleep(min(times[key]))
        return results[key]

    return call


def _put_tasks_to_sleep():
    """A task is rehearsed on one thread. Its team then saves time in the ops that it splits."""
    from minitrans_kernels.cpu import sharing

    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(29, 1, 0, 0, 0)  # PR_SET_TIMERSLACK, so short sleeps stay short
    sharing.team = lambda *_: nullcontext()
    spent = time_kernels()

    def saving(task, *_):
        seconds = vars(spent)
        split = sum(seconds.pop(name) for name in list(seconds) if name.startswith(SPLIT))
        return split - split / (1 + TEAM_EFFICIENCY * (task.threads - 1))

    turn = partial(FileLock, os.environ[_LOCK])  # side by side, they would share a core's cache
    shards.Task.__call__ = _sleeping(shards.Task.__call__, lambda task, *_: task.team, saving, turn)


def _put_passes_to_sleep():
    """Copying the weights, adding up the gradients, and AdamW."""
    in_spans = shards.Shards._in_spans
    one_span = _sleeping(operator.call, lambda f, span: (f.__code__, span.start))
    shards.Shards._in_spans = lambda self, f, size: in_spans(self, partial(one_span, f), size)
    kernels = kernels_for(np)
    kernels["adamw"] = _sleeping(kernels["adamw"], lambda weights, *_: weights.ctypes.data)


def simulated_worker():
    _put_tasks_to_sleep()
    processes.serve()


def time_kernels():
    """An object on which each kernel's seconds collect, for each thread apart."""
    spent = threading.local()

    def timed(name, kernel):
        def call(*arguments):
            start = time.thread_time()
            result = kernel(*arguments)
            vars(spent)[name] = getattr(spent, name, 0) + time.thread_time() - start
            return result

        return call

    kernels = kernels_for(np)
    kernels.update({name: timed(name, kernel) for name, kernel in kernels.items()})
    return spent


def outside_kernels(name):
    """The share of a one-thread step that is spent in Python and NumPy."""
    spent, shares = time_kernels(), []
    seconds = vars(spent)
    with Workers(1) as workers:
        step = TRAINING[name].prepare(workers)
        for _ in range(3):
            seconds.clear()
            start = time.thread_time()
            step()
            shares.append(1 - sum(seconds.values()) / (time.thread_time() - start))
    return min(shares)


def simulate(name, threads):
    processes.COMMAND[-1] = f"from {__name__} import simulated_worker; simulated_worker()"
    processes.Processes.trusted = property(lambda _: 1, lambda *_: None)  # sleepers fail the check
    with tempfile.TemporaryDirectory() as folder, Workers(threads) as workers:
        os.environ[_LOCK] = os.path.join(folder, "lock")
        _put_passes_to_sleep()
        _put_tasks_to_sleep()
        step = TRAINING[name].prepare(workers)
        for _ in range(REHEARSALS):
            step()
        return median_seconds(step, 0.5)


def measure(name, threads):
    """Our seconds, also in float32, and eager PyTorch's, also with bfloat16 where there is that."""
    from .peers import pytorch

    workload = TRAINING[name]
    with Workers(threads) as workers:
        pytorch.torch.set_num_threads(threads)
        jobs = {kind: workload.prepare(workers, precision=kind) for kind in ("tf32", "float32")}
        jobs["peer"] = pytorch.prepare(workload)
        if pytorch.has_bfloat16():
            jobs["autocast"] = pytorch.prepare(workload, autocast=True)
        return list(interleaved(jobs, 2, 0.15).values())


def _table(title, names, counts, cell, seconds):
    """`seconds(found)` is our time."""
    found, rows = {}, []
    for name in names:
        found[name] = cells = [cell(name, threads) for threads in counts]
        text = [" / ".join(f"{1e3 * s:.1f}" for s in np.atleast_1d(c)) for c in cells]
        print(name, *text, sep=" | ", file=sys.stderr, flush=True)  # the whole table takes minutes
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
    title = "Milliseconds a step, measured: ours / in float32 / eager PyTorch / in bfloat16."
    return _table(title, options.only or TRAINING, counts, measure, lambda both: both[0])


def simulated(options):
    names = options.only or TRAINING
    shares = {name: 100 * in_new_process(outside_kernels, name) for name in names}
    print_table([{"workload": name, "% outside the kernels": s} for name, s in shares.items()])
    counts = [threads for threads in THREADS if threads <= (options.threads or THREADS[-1])]
    title = "\nMilliseconds a step, in a SIMULATION of that many cores."
    return _table(title, names, counts, lambda *cell: in_new_process(simulate, *cell), float)
