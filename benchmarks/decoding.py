"""Decoding beside CTranslate2, which gets the best of its thread settings.

`--only smollm2` generates with SmolLM2-135M instead. It downloads the model.
"""

import tempfile
from functools import partial
from pathlib import Path

import minitrans
from minitrans.bench import DECODING
from minitrans.bench.workloads import Decoding
from minitrans.workers import Workers, thread_count

from .common import interleaved, print_table
from .tuning import MODEL

PROMPT = "The history of the printing press begins in"
WORKLOADS = DECODING | {  # other shapes, which nothing was tuned on
    "g2p-1": Decoding(1, 4, 8, model="g2p"),
    "g2p-256": Decoding(256, 4, 8, model="g2p"),
    "long-1": Decoding(1, 1, 500),
    "long-8": Decoding(8, 4, 200),
}


def smollm2(threads, count=64):
    """From text to text for us, and from tokens to ids for the peer."""
    import ctranslate2
    import transformers

    from .peers.ctranslate import generator_of

    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    with tempfile.TemporaryDirectory() as scratch:
        own, peer = Path(scratch, "own"), Path(scratch, "peer")
        minitrans.import_llama(MODEL, own)
        trained = minitrans.load(own, threads=threads)
        jobs = {
            "minitrans": partial(trained.generate, PROMPT, count, min_length=count, temperature=0)
        }
        ctranslate2.converters.TransformersConverter(MODEL).convert(str(peer))
        for kind in ("float32", "int8"):
            generate = generator_of(peer, kind, threads)
            jobs[f"CTranslate2 {kind}"] = partial(generate, tokenizer.tokenize(PROMPT), count)
    texts = {name: job() for name, job in jobs.items()}
    texts = {name: x if isinstance(x, str) else tokenizer.decode(x) for name, x in texts.items()}
    seconds = interleaved(jobs, 3, 0.2)
    return [
        {
            "SmolLM2-135M": name,
            "tokens/s": count / taken,
            "minitrans's ratio": taken / seconds["minitrans"],
            "the same text": texts[name] == texts["minitrans"],
        }
        for name, taken in seconds.items()
    ]


def run(options):
    from .peers import ctranslate

    if options.only == ["smollm2"]:
        rows = smollm2(thread_count(options.threads))
        print_table(rows)
        return rows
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
