"""Whole training steps on shapes drawn at random, beside eager PyTorch."""

import random

from minitrans.bench.workloads import Training
from minitrans.models import ModelConfig
from minitrans.workers import Workers

from .common import interleaved, print_table


def draw_sizes(rng, cost):
    """Widths from 32 to 512, batches of 1 to 512 and lengths to 4,096, within a bounded cost."""
    while True:
        heads, head_width = rng.randint(1, 8), 2 * round(2 ** rng.uniform(2, 6))
        sequences, length = round(2 ** rng.uniform(0, 9)), round(2 ** rng.uniform(2, 12))
        width = heads * head_width
        if 32 <= width <= 512 and sequences * length * width * (width + length / 6) < cost:
            return width, heads, sequences, length


def draw(rng):
    width, heads, sequences, length = draw_sizes(rng, 3e8)
    config = ModelConfig(
        arch=rng.choice(["transformer"] * 4 + ["bytenet"]),
        width=width,
        heads=heads,
        layers=2,
        ff_width=rng.randint(width, 4 * width),
        dropout=0.0,
        norm=rng.choice(["layer", "rms"]),
        activation=rng.choice(["relu", "gelu"]),
        positions=rng.choice(["sinusoidal", "learned", "rotary"]),
        max_positions=length,
    )
    pairs = config.arch == "transformer" and rng.random() < 0.4
    return Training(config, rng.choice([65, 301, 4001]), sequences, (length, length), pairs)


def run(options):
    from .peers import pytorch

    rng, rows = random.Random(0), []
    for _ in range(40):
        workload, threads = draw(rng), rng.randint(1, 2)
        with Workers(threads) as workers:
            pytorch.torch.set_num_threads(threads)
            seconds = interleaved(
                {"ours": workload.prepare(workers), "peer": pytorch.prepare(workload)}, 1, 0.1
            )
        c = workload.config
        kind = (
            c.arch
            if c.arch == "bytenet"
            else f"{'pairs' if workload.pairs else 'lm'}, {c.norm}, {c.activation}, {c.positions}"
        )
        batch = f"{workload.sequences} × {workload.lengths[0]}"
        row = {
            "model": kind,
            "width": c.width,
            "heads": c.heads,
            "batch": batch,
            "threads": threads,
        }
        rows.append(
            row | {"ms": 1e3 * seconds["ours"], "× PyTorch": seconds["peer"] / seconds["ours"]}
        )
    print_table(sorted(rows, key=lambda row: row["× PyTorch"]))
    return rows
