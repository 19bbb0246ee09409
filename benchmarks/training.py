"""Training steps beside PyTorch and JAX: time, share of the matrix-product ceiling, and memory."""

import importlib.util
import os
import statistics
from pathlib import Path

import numpy as np

from minitrans import ops
from minitrans.backend import kernels_for
from minitrans.bench import TRAINING, median_seconds
from minitrans.workers import Workers

from .common import in_new_process, interleaved, print_table, pyplot, resident_mb


def ceiling(workers):
    """FLOP/s of every thread at a matrix product that stays in the cache: ours, or BLAS's."""
    x, w = np.ones((1152, 128), np.float32), np.ones((128, 128), np.float32)

    def rate(product):
        def burst():
            workers.map(lambda _: sum(len(product()) for _ in range(40)), range(workers.threads))

        return 40 * workers.threads * 2 * len(x) * w.size / median_seconds(burst, 0.5)

    return max(rate(lambda: ops.linear(x, w, None)), rate(lambda: x @ w))


def peak_memory(engine, name, threads):
    """MB at the peak, worker processes included, and of that, what came after the imports."""
    with Workers(threads) as workers:
        if engine == "minitrans":
            kernels_for(np)
            before, step = resident_mb(), TRAINING[name].prepare(workers)
        else:
            from .peers import pytorch

            pytorch.torch.set_num_threads(threads)
            pytorch.torch.optim.AdamW([pytorch.torch.zeros(1)])  # its first use imports much
            before, step = resident_mb(), pytorch.prepare(TRAINING[name])
        for _ in range(5):
            step()
        children = Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()
        peak = sum(resident_mb("VmHWM", process) for process in ["self", *children])
    return peak, peak - before


def run(options):
    from .peers import pytorch

    rows = []
    with Workers(options.threads) as workers:  # this also tunes the allocator, for the peers too
        pytorch.torch.set_num_threads(workers.threads)
        limit = ceiling(workers)
        for name in options.only or TRAINING:
            workload = TRAINING[name]
            jobs = {"minitrans": workload.prepare(workers), "eager": pytorch.prepare(workload)}
            jobs["compiled"] = pytorch.prepare(workload, "default")
            jobs["float32"] = workload.prepare(workers, precision="float32")
            if pytorch.has_bfloat16():
                for label, mode in (("bfloat16", None), ("bfloat16 compiled", "default")):
                    jobs[label] = pytorch.prepare(workload, mode, autocast=True)
            if workload.config.arch == "bytenet":
                for label, mode in (("eager", None), ("compiled", "default")):
                    jobs[f"{label} conv"] = pytorch.prepare(
                        workload, mode, block=pytorch.ConvolvingBlock
                    )
            if importlib.util.find_spec("jax"):
                from .peers import jax_

                jobs["JAX"] = jax_.prepare(workload)
            ms = {}
            for label, seconds in interleaved(jobs).items():
                ms[label.split()[0]] = min(1e3 * seconds, ms.get(label.split()[0], np.inf))
            ours, exact = ms.pop("minitrans"), ms.pop("float32")
            row = {"workload": name, "minitrans ms": ours, "in float32 ms": exact}
            row |= {f"{label} ms": value for label, value in ms.items()}
            row["× best peer"] = min(ms.values()) / ours
            ms.pop("bfloat16", None)
            row["× in float32"] = min(ms.values()) / exact
            row["% of ceiling"] = 100 * workload.flops() / (exact / 1e3) / limit
            for engine in ("minitrans", "PyTorch"):
                row[f"{engine} MB"] = "{:.0f} ({:.0f})".format(
                    *in_new_process(peak_memory, engine, name, workers.threads)
                )
            rows.append(row)
    _chart(rows, options.out / "training.png")
    means = {
        key: statistics.geometric_mean(row[key] for row in rows)
        for key in ("× best peer", "× in float32")
    }
    print_table([*rows, {"workload": "geometric mean"} | means])
    print(
        f"\nThe ceiling is {limit / 1e9:.0f} GFLOP/s. "
        "Memory is the peak of all processes (and its growth after imports)."
    )
    return {"rows": rows, "geometric_mean": means, "ceiling_gflops": limit / 1e9}


def _chart(rows, path):
    figure, axes = pyplot().subplots(
        1,
        len(rows),
        figsize=(2 * len(rows) + 1, 2),
        sharey=True,
        squeeze=False,
        layout="constrained",
    )
    names = {
        "minitrans": "minitrans",
        "eager": "PyTorch eager",
        "compiled": "PyTorch compiled",
        "JAX": "JAX",
    }
    for axis, row in zip(axes[0], rows, strict=True):
        times = {label: row[f"{key} ms"] for key, label in names.items() if f"{key} ms" in row}
        axis.bar_label(
            axis.barh(list(times), times.values(), color=["#1f5fbf", *["#aaa"] * 3]), fmt=" %.0f"
        )
        axis.set(
            title=row["workload"],
            xticks=[],
            xlim=(0, 1.3 * max(times.values())),
            ylim=(len(times) - 0.5, -0.5),
        )
        axis.spines["bottom"].set_visible(False)
    figure.supxlabel("milliseconds a training step", fontsize=10)
    figure.savefig(path)
