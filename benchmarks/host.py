"""The host's work in a replayed GPU step, measured on the tests' stand-in for a card.

The stand-in's kernels and launches do nothing here, and its results are not checked, so the time
that is left is Python's and NumPy's. The models are made narrow, which changes nothing for the
host. It needs g++.
"""

import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np

from minitrans.bench import TRAINING, median_seconds
from minitrans.training.replay import step
from minitrans.workers import Workers
from minitrans_kernels.cuda import cublas

from .common import in_new_process, print_table


def host_milliseconds(name):
    from tests.support import cuda_shim, strict_cublas, strict_cupy, strict_streams

    sys.modules |= {"cupy": strict_cupy, "cupyx": SimpleNamespace(zeros_pinned=np.zeros)}
    cublas.library = lambda: strict_cublas
    cuda_shim.RawModule.run = strict_streams.Graph.launch = lambda *_: None
    step.differing = step.Replay._differing = lambda *_: None
    step._AUDITS.clear()
    narrow = TRAINING[name].config.changed(width=4, ff_width=4, heads=1)
    workload = replace(TRAINING[name], config=narrow, symbols=8)
    trainer = workload.trainer(Workers(1), "cuda")
    job = workload.queue(trainer)
    seconds = min(median_seconds(job, 0.3) for _ in range(5))
    assert trainer.replay
    return 1e3 * seconds


def run(options):
    rows = [
        {"workload": name, "host ms": in_new_process(host_milliseconds, name)}
        for name in options.only or ("lm", "mt", "g2p")
    ]
    print_table(rows)
    return rows
