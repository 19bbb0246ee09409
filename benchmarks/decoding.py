"""Decoding beside CTranslate2, which gets the best of its thread settings."""

from minitrans.bench import DECODING
from minitrans.workers import Workers

from .common import interleaved, print_table


def run(options):
    from .peers import ctranslate

    rows = []
    with Workers(options.threads) as workers:
        n = workers.threads
        for name in options.only or DECODING:
            workload = DECODING[name]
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
