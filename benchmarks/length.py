"""Time and memory against length, for ByteNet and the Transformer, on one thread."""

import time
from dataclasses import replace

import numpy as np

from minitrans.backend import kernels_for
from minitrans.bench import TRAINING, median_seconds
from minitrans.decoding import Rules, Search, decode
from minitrans.workers import Workers

from .common import in_new_process, print_table, pyplot, resident_mb

LENGTHS = [128, 512, 2048, 8192, 16_384]
MODELS = {"ByteNet": "bytenet", "Transformer": "lm"}


def measure(name, task, length):
    """(microseconds a token, MB) for one sequence: a training step, or generating all of it."""
    workload = replace(TRAINING[name], sequences=1, lengths=(length, length))
    kernels_for(np)
    with Workers(1) as workers:
        before = resident_mb()
        if task == "training":
            job = workload.prepare(workers)
        else:
            model, rules = (
                workload.model(),
                Rules(Search(min_length=length), 1, np.array([0]), np.array([length])),
            )

            def job():
                decode(model, None, np.zeros((1, 1), int), rules)

        start = time.perf_counter()
        job()
        seconds = time.perf_counter() - start
        if seconds < 3:  # otherwise warming up is lost in the total
            seconds = median_seconds(job, 0.5)
    return 1e6 * seconds / length, resident_mb("VmHWM") - before


def run(options):
    rows = [{"length": length} for length in LENGTHS]
    figure, axes = pyplot().subplots(1, 4, figsize=(12, 2.9), layout="constrained")
    for task, pair in zip(("training", "generation"), axes.reshape(2, 2), strict=True):
        for label, name in MODELS.items():
            found = np.array([in_new_process(measure, name, task, length) for length in LENGTHS])
            for axis, unit, values in zip(pair, ("µs a token", "MB"), found.T, strict=True):
                axis.loglog(LENGTHS, values, "o-", label=label)
                axis.set(title=f"{task}: {unit}", xlabel="length")
                axis.set_xticks([128, 1024, 16_384], ["128", "1,024", "16,384"])
                for row, value in zip(rows, values.tolist(), strict=True):
                    row[f"{label} {task} {unit}"] = value
    axes[0].legend(frameon=False)
    figure.savefig(options.out / "length.png")
    print_table(rows)
    return rows
