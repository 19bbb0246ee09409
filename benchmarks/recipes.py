"""Train each named recipe, and score it once on its test set."""

import tempfile
import time
from pathlib import Path

import minitrans

from . import datasets
from .common import COMMAND, QUIET, print_table, timed_process

RECIPES = {
    "shakespeare-fast": (datasets.shakespeare, "loss"),
    "shakespeare-bytenet": (datasets.shakespeare, "loss"),
    "shakespeare": (datasets.shakespeare, "loss"),
    "cmudict": (datasets.cmudict, "sequence_error"),
    "cmudict-hour": (datasets.cmudict, "sequence_error"),
    "cmudict-bytenet": (datasets.cmudict, "sequence_error"),
    "multi30k": (datasets.multi30k, "bleu"),
    "multi30k-chars": (datasets.multi30k, "bleu"),
    "multi30k-chars-bytenet": (datasets.multi30k, "bleu"),
    "tatoeba": (datasets.tatoeba, "bleu"),
    "sentiment": (datasets.sentiment, "sequence_error"),
}


def run(options):
    rows = []
    for name in options.only or RECIPES:
        dataset, metric = RECIPES[name]
        with tempfile.TemporaryDirectory() as scratch:
            split, start = dataset(options.data, Path(scratch)), time.perf_counter()
            out = Path(scratch, "run")
            trained = minitrans.train(
                split.train, out, valid=split.valid, recipe=name, threads=options.threads
            )
            row = {
                "recipe": name,
                "seconds": time.perf_counter() - start,
                "steps": trained.folder.metrics()[-1]["step"],
            }
            result = trained.evaluate(split.test, **split.scoring)
        rows.append(
            row
            | {"metric": metric, "result": f"{getattr(result, metric):.3f}", "chrf": result.chrf}
        )
    print_table(rows)
    return rows


def seeds(options):
    """`shakespeare-fast` as a whole process, on ten seeds."""
    rows = []
    for seed in range(10):
        with tempfile.TemporaryDirectory() as scratch:
            split, out = datasets.shakespeare(options.data, Path(scratch)), Path(scratch, "run")
            arguments = split.train, "--recipe=shakespeare-fast", f"--seed={seed}", "--out", out
            seconds, _ = timed_process([*COMMAND, "train", *arguments], **QUIET)
            loss = minitrans.load(out).evaluate(split.test).loss
        rows.append({"seed": seed, "seconds": seconds, "loss": f"{loss:.3f}"})
    print_table(rows)
    return rows
