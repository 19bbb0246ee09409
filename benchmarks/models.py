"""The models that `train` chooses, at fixed settings: whole runs, and where a step's time goes."""

import statistics
import tempfile
import time
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np

import minitrans
from minitrans.layers import GELU, Linear, MeanPool, Sequential
from minitrans.workers import thread_count

from . import datasets, defaults
from .common import in_new_process, print_table
from .cores import time_kernels

STEPS = 200
_TRANSDUCERS = {"arch": "transducer", "ensemble": 4, "width": 64, "optimizer": "adamw"}
MODELS = {  # (data, settings)
    "transducers": (partial(datasets.g2p, language="ice"), _TRANSDUCERS),
    "transducers-copy": (
        partial(datasets.inflection, language="spanish", amount="medium"),
        _TRANSDUCERS | {"copy": True, "stems": 0.7},
    ),
    "transducers-muon": (
        partial(datasets.g2p, language="dut"),
        _TRANSDUCERS | {"ensemble": 2, "width": 80, "optimizer": "muon"},
    ),
    "copy": (
        partial(datasets.viggo, scratch=None),
        {"arch": "transformer", "copy": True, "width": 64, "layers": 2, "batch_tokens": 512},
    ),
    "list": (datasets.names, {"task": "lines", "width": 64, "layers": 4, "batch_tokens": 1024}),
    "labels": (datasets.intents, {"task": "labels"}),
    "tags": (datasets.slots, {"task": "tags"}),
    "minilm": (datasets.intents, {"task": "labels", "steps": 30}),
    "fit": (None, {}),
}


def _fit(out, **options):
    x = np.random.default_rng(0).standard_normal((2000, 32, 8))
    data = x, np.tanh(x).mean(axis=(1, 2))
    hidden = Linear(8, 128), GELU(), Linear(128, 128), GELU()
    model = Sequential(*hidden, MeanPool(), Linear(128, 1))
    minitrans.fit(model, data, loss="mse", valid=data, out=out, batch_size=64, **options)


def measure(name, data, threads, encoder):
    """Seconds for the whole run, for its median step, and of that outside the kernels."""
    spent, marks = vars(time_kernels()), []
    read, settings = MODELS[name]

    def mark(_):
        marks.append((time.perf_counter(), sum(spent.values())))

    options = {"steps": STEPS, "threads": threads, "quiet": True, "callback": mark} | settings
    with tempfile.TemporaryDirectory() as out:
        start = time.perf_counter()
        if read is None:
            _fit(out, **options)
        else:
            split = read(Path(data))
            minitrans.train(split.train, out, valid=split.valid, init=encoder, **options)
        whole = time.perf_counter() - start
    steps = [np.subtract(after, before) for before, after in pairwise(marks[len(marks) // 2 :])]
    step, inside = (statistics.median(column) for column in zip(*steps, strict=True))
    return whole, step, step - inside


def run(options):
    rows, threads = [], thread_count(options.threads)
    for name in options.only or MODELS:
        encoder = str(defaults.imported_encoder(options)) if name == "minilm" else None
        (_, alone, outside), (whole, step, _) = (
            in_new_process(measure, name, str(options.data), count, encoder)
            for count in (1, threads)
        )
        row = {"model": name, "whole run, s": whole, "step, ms": 1e3 * step}
        row |= {"on one thread": 1e3 * alone, "× one thread": alone / step}
        rows.append(row | {"% outside the kernels": 100 * outside / alone})
    print_table(rows)
    return rows
