"""The examples of `fit` as whole runs, each in a new process, beside the same run in PyTorch."""

import runpy
import statistics
import time
from pathlib import Path

import minitrans
from minitrans.workers import thread_count

from .common import in_new_process, print_table

NAMES = "grokking", "vit", "forecast"
ROUNDS = 3


class _Called(Exception):
    pass


def _arguments(name):
    """What the example gives to `fit`."""

    def stop(model, data, **settings):
        raise _Called(model, data, settings)

    minitrans.fit = stop
    try:
        runpy.run_path(str(Path(__file__).parents[1] / f"docs/examples/{name}.py"))
    except _Called as called:
        return called.args
    finally:
        del minitrans.fit


def ours(name, threads):
    """Seconds with and without loading the library, and the last validation loss."""
    model, data, settings = _arguments(name)
    start = time.perf_counter()
    import minitrans_kernels.cpu  # noqa: F401

    loaded = time.perf_counter()
    history = minitrans.fit(model, data, **settings, threads=threads, quiet=True)
    end = time.perf_counter()
    return end - start, end - loaded, history["valid_loss"][-1]


def theirs(name, threads, as_product, compiled):
    """The same. Compiling is left out of the second figure, by an epoch's run beforehand."""
    layer, data, settings = _arguments(name)
    start = time.perf_counter()
    from .peers import pytorch_examples as peer

    peer.torch.set_num_threads(threads)
    peer.torch.manual_seed(0)
    model = peer.build(layer, as_product)
    short = settings | {"epochs": int(compiled), "steps": 1, "validations": 1}
    peer.fit(model, data, **short, compiled=compiled)
    loaded = time.perf_counter()
    loss = peer.fit(model, data, **settings, compiled=compiled)
    end = time.perf_counter()
    return end - start, end - loaded, loss


def run(options):
    rows, threads = [], thread_count(options.threads)
    for name in options.only or NAMES:
        forms = [False, True] if name == "forecast" else [False]
        peers = [(t, form, c) for t in {1, threads} for form in forms for c in (False, True)]
        tried = {peer: in_new_process(theirs, name, *peer) for peer in peers}
        best = {c: min((p for p in peers if p[2] == c), key=lambda p: tried[p][1]) for c in (0, 1)}
        jobs = {"minitrans": (ours, name, threads)}
        jobs |= {"eager": (theirs, name, *best[0]), "compiled": (theirs, name, *best[1])}
        found = {label: [] for label in jobs}
        for _ in range(ROUNDS):
            for label, job in jobs.items():
                found[label].append(in_new_process(*job))
        whole, training, loss = (
            {label: statistics.median(r[i] for r in runs) for label, runs in found.items()}
            for i in range(3)
        )
        row = {"example": name} | {f"{label} s": seconds for label, seconds in training.items()}
        for column, times in ("× best peer", training), ("× with loading", whole):
            row[column] = min(times["eager"], times["compiled"]) / times["minitrans"]
        rows.append(row | {"our loss": loss["minitrans"], "their loss": loss["eager"]})
    print_table(rows)
    return rows
