"""Decoding beside CTranslate2, which gets the best of its thread settings."""

from minitrans.bench import DECODING
from minitrans.bench.workloads import Decoding
from minitrans.workers import Workers

from .common import interleaved, print_table

WORKLOADS = DECODING | {  # other shapes, which nothing was tuned on
    "g2p-1": Decoding(1, 4, 8, model="g2p"),
    "g2p-256": Decoding(256, 4, 8, model="g2p"),
    "long-1": Decoding(1, 1, 500),
    "long-8": Decoding(8, 4, 200),
}


def run(options):
    from .peers import ctranslate

    rows = []
    with Workers(options.threads) as workers:
        n = workers.threads
        for name in options.only or WORKLOADS:
            workload = WORKLOADS[name]
            jobs = {
                split: ctranslate.prepare(workload, *split) for split in {(1, 1), (1, n), (n, 1)}
            }
            seconds = interleaved({"minitrans": workload.prepare(workers), **jobs}, 3, 0.2)
            ours, theirs = (
                workload.tokens / seconds.pop("minitrans"),
                workload.tokens / min(seconds.values()),
            )
            rows.append(
                {
                    "workload": name,
                    "minitrans tokens/s": ours,
                    "CTranslate2 tokens/s": theirs,
                    "ratio": ours / theirs,
                }
            )
    print_table(rows)
    return rows
