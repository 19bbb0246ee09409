"""The same short runs in both precisions and on two seeds, to show what tf32 costs in quality."""

import tempfile
from pathlib import Path

import minitrans

from . import datasets
from .common import print_table

_TRANSDUCERS = {"arch": "transducer", "ensemble": 2}
RUNS = {  # (data, settings)
    "shakespeare": (datasets.shakespeare, {"recipe": "shakespeare", "steps": 250}),
    "multi30k": (datasets.multi30k, {"recipe": "multi30k", "steps": 150}),
    "ice": (lambda data, _: datasets.g2p(data, "ice"), _TRANSDUCERS),
    "spanish": (
        lambda data, _: datasets.inflection(data, "spanish", "medium"),
        _TRANSDUCERS | {"steps": 700, "copy": True, "stems": 0.7},
    ),
}


def _last_record(options, name, **given):
    read, settings = RUNS[name]
    settings = settings | {"validations": 1, "select_by": "loss", "threads": options.threads}
    with tempfile.TemporaryDirectory() as scratch:
        split, out = read(options.data, Path(scratch)), Path(scratch, "run")
        minitrans.train(split.train, out, valid=split.valid, quiet=True, **settings, **given)
        return [x for x in minitrans.load(out).folder.metrics() if "valid_loss" in x][-1]


def run(options):
    rows = []
    for name in options.only or RUNS:
        row, seconds = {"run": name}, {}
        for precision in ("float32", "tf32"):
            records = [_last_record(options, name, precision=precision, seed=s) for s in (0, 1)]
            row[f"{precision} loss"] = ", ".join(f"{x['valid_loss']:.3f}" for x in records)
            seconds[precision] = sum(x["seconds"] for x in records)
        rows.append(row | {"× float32": seconds["float32"] / seconds["tf32"]})
    print_table(rows)
    return rows
