"""Timing side by side, peak memory, and tables."""

import json
import statistics
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from minitrans.bench import median_seconds

COMMAND = [sys.executable, "-m", "minitrans"]
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


def bucketed(workload):
    """For peers: the same mean length with no padding, which is bucketing at its best."""
    mean = sum(workload.lengths) // 2
    return replace(workload, lengths=(mean, mean)).batch()


def interleaved(jobs, rounds=5, seconds=0.3):
    """The median seconds of each job. They take turns, so that drift falls on all alike."""
    times = {name: [] for name in jobs}
    for _ in range(rounds):
        for name, job in jobs.items():
            time.sleep(0.05)  # the last job's threads stop spinning
            times[name].append(median_seconds(job, seconds))
    return {name: statistics.median(found) for name, found in times.items()}


def resident_mb(field="VmRSS", process="self"):
    """From Linux's /proc. VmHWM is the peak."""
    lines = Path(f"/proc/{process}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def in_new_process(function, *arguments):
    """Memory is measured in a process that has done nothing else."""
    name = function.__name__
    code = f"import json; from {function.__module__} import {name} as f; "
    code += f"print(json.dumps(f(*{arguments!r})))"
    return json.loads(subprocess.check_output([sys.executable, "-c", code]).splitlines()[-1])


def timed_process(command, **options):
    """(seconds, peak MB) of a command."""
    start, peak = time.perf_counter(), 0.0
    process = subprocess.Popen(list(map(str, command)), **options)
    while process.poll() is None:  # wait4's figure would include the parent's memory
        with suppress(StopIteration):  # it has just ended
            peak = resident_mb("VmHWM", process.pid)
        time.sleep(0.005)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return time.perf_counter() - start, peak


def print_table(rows):
    """As Markdown. Rows are dictionaries, and may lack columns."""

    def cell(value):
        if isinstance(value, float):
            return (
                f"{value:,.0f}"
                if value >= 200
                else f"{value:.1f}"
                if value >= 10
                else f"{value:.3g}"
            )
        return "" if value is None else str(value)

    columns = list(dict.fromkeys(name for row in rows for name in row))
    for line in [
        columns,
        ["---"] * len(columns),
        *([cell(row.get(c)) for c in columns] for row in rows),
    ]:
        print("|", " | ".join(line), "|", flush=True)


def pyplot():
    import matplotlib

    matplotlib.use("agg")
    from matplotlib import pyplot

    pyplot.rcParams |= {"axes.spines.top": False, "axes.spines.right": False, "savefig.dpi": 110}
    return pyplot
