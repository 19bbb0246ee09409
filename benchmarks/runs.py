"""How much of a benchmark step's speed a whole call of `train` keeps, with its own optimiser."""

import tempfile
import time
from dataclasses import asdict, replace
from pathlib import Path

import minitrans
from minitrans.bench import TRAINING, bench

from .common import print_table

MINUTES = 0.5
TOKENS = 500_000


def _write_data(workload, folder):
    """A file with the workload's symbols and lengths, and the settings that read it."""
    if not workload.pairs:
        ids = replace(workload, sequences=1, lengths=(TOKENS, TOKENS)).batch().targets
        (path := folder / "text.txt").write_text("".join(chr(48 + i) for i in ids), "utf-8")
        return path, {"task": "lm", "context": workload.lengths[0]}
    source, target = replace(workload, sequences=2 * TOKENS // sum(workload.lengths)).batch().pair()
    sides = ([" ".join(f"w{i}" for i in ids[1:]) for ids in s.tolist()] for s in (source, target))
    lines = map("{}\t{}\n".format, *sides)  # each side is a token short, for its end symbol
    (path := folder / "pairs.tsv").write_text("".join(lines), "utf-8")
    return path, {"source_tokens": "words", "target_tokens": "words"}


def run(options):
    def benchmark(name):
        return bench([name], threads=options.threads)[name]["tokens_per_second"]

    rows = []
    for name in options.only or TRAINING:
        workload, before = TRAINING[name], benchmark(name)
        tokens = len(workload.batch().targets)
        with tempfile.TemporaryDirectory() as scratch:
            path, settings = _write_data(workload, Path(scratch))
            settings |= asdict(workload.config) | {"batch_tokens": tokens}
            settings |= {"minutes": MINUTES, "threads": options.threads, "quiet": True}
            start = time.perf_counter()
            trained = minitrans.train(path, Path(scratch, "run"), **settings)
            speed = tokens * trained.folder.metrics()[-1]["step"] / (time.perf_counter() - start)
        alone = (before + benchmark(name)) / 2
        row = {"workload": name, "benchmark tokens/s (adamw)": alone, "train tokens/s": speed}
        row["optimiser"] = trained.settings.train.optimizer
        rows.append(row | {"% kept": 100 * speed / alone})
    print_table(rows)
    return rows
