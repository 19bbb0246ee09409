"""The features outside the main workloads, each beside the best peer that has it.

A feature yields (its name, our job, the peers' jobs by name).
"""

import io
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import minitrans
from minitrans import Batch, Packing, Sequences, ops
from minitrans.bench import TRAINING
from minitrans.bench.workloads import Decoding
from minitrans.text.data import load_pairs
from minitrans.text.fitting import fit_tokenizer
from minitrans.training.config import TrainConfig
from minitrans.training.optimizer import Optimizer
from minitrans.training.trainer import Trainer
from minitrans.workers import Workers, even_cuts, shard_cuts

from . import datasets
from .common import interleaved, print_table


def ctc(options, workers, scratch):
    from .peers import pytorch_layers

    rng = np.random.default_rng(0)

    def both_ways(shard):
        logits, slots, targets = shard
        return ops.ctc_backward(logits, ops.ctc(ops.log_softmax(logits), slots, targets)[1])

    for sequences, slots, symbols in [(256, 22, 42), (128, 36, 4000), (16, 400, 100)]:
        logits = rng.standard_normal((sequences, slots, symbols), np.float32)
        targets = rng.integers(1, symbols, (sequences, slots * 2 // 5))
        shards = [
            (
                logits[a:b].reshape(-1, symbols),
                Packing([slots] * (b - a)),
                Sequences.of(targets[a:b]),
            )
            for a, b in even_cuts(np.ones(sequences), workers.threads)
        ]
        name = f"CTC loss and gradient, {sequences} × {slots} slots, {symbols:,} symbols"
        peers = {"PyTorch": pytorch_layers.ctc(logits, targets)}
        yield name, partial(workers.map, both_ways, shards), peers


def muon(options, workers, scratch):
    from .peers import pytorch_layers

    for name in ("lm", "mt"):
        model = TRAINING[name].model()
        grads = np.random.default_rng(0).standard_normal(len(model.weights.flat), np.float32)
        step = Optimizer(model, optimizer="muon").step
        peers = {"PyTorch, bfloat16": pytorch_layers.muon(model)}
        yield f"Muon's update, `{name}`", partial(step, grads, workers=workers), peers


def validation(options, workers, scratch):
    from .peers import pytorch

    for name in ("lm-long", "mt"):
        model, batch = TRAINING[name].model(), TRAINING[name].batch()
        cuts = shard_cuts(batch.inputs.packing.lengths, workers.threads, 1024)
        ours = partial(
            workers.map, model.negative_log_likelihood, [batch.shard(*cut) for cut in cuts]
        )
        yield f"Validation loss, `{name}`", ours, {"PyTorch": pytorch.validate(TRAINING[name])}


def sampling(options, workers, scratch):
    from .peers import ctranslate

    for sentences, top_p in [(1, 1.0), (64, 1.0), (64, 0.9)]:
        workload = Decoding(sentences, 1, temperature=0.8, top_p=top_p)
        splits = {(1, 1), (1, workers.threads), (workers.threads, 1)}
        peers = {
            f"CTranslate2, {inter} × {intra} threads": ctranslate.prepare(workload, inter, intra)
            for inter, intra in splits
        }
        yield f"Sampling, `mt`, batch {sentences}, top-p {top_p}", workload.prepare(workers), peers


def tokenising(options, workers, scratch):
    import sentencepiece

    lines = [
        side for pair in load_pairs(datasets.multi30k(options.data, None).train) for side in pair
    ]
    threads = {"num_threads": workers.threads}

    def ours():
        return fit_tokenizer("bpe", lines, 6000).encode_all(lines)

    def theirs():
        proto = io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(lines),
            model_writer=proto,
            model_type="bpe",
            vocab_size=6000,
            minloglevel=2,
            **threads,
        )
        processor = sentencepiece.SentencePieceProcessor(model_proto=proto.getvalue())
        return processor.encode(lines, **threads)

    yield "Learning BPE and encoding Multi30k", ours, {"SentencePiece": theirs}


def gpt2(options, workers, scratch):
    from .peers.gpt2 import NAME, Peers

    minitrans.import_gpt2(NAME, scratch / "ours")
    trained = minitrans.load(scratch / "ours", threads=workers.threads)
    peers = Peers(scratch / "peer", workers.threads)
    text = datasets.shakespeare(options.data, scratch).train.read_text("utf-8")
    tokenizer = trained.codec.target
    ids = tokenizer.encode(text[:10_000]).astype(np.int64)
    nucleus = {"temperature": 0.8, "top_p": 0.9}
    for prompt, count, search in [(8, 32, {}), (8, 32, nucleus), (512, 1, {})]:
        start, how = tokenizer.decode(ids[:prompt]), "top-p" if search else "greedy"
        ours = partial(
            trained.generate, start, count, min_length=count, **{"temperature": 0} | search
        )
        name = f"distilgpt2, {prompt} tokens in and {count} out, {how}"
        yield name, ours, peers.generate(start, count, **search)

    windows = ids[: 2 * 129].reshape(2, 129)
    trainer = Trainer(trained.model, TrainConfig(), workers)
    ours = partial(trainer.step, Batch.of_text(Sequences.of(windows)), 0.0)
    yield "distilgpt2, a training step of 2 × 128", ours, peers.train(windows)

    paragraphs = text[:400_000].split("\n\n")
    theirs = {
        "tokenizers": partial(peers.tokenizer.backend_tokenizer.encode_batch_fast, paragraphs)
    }
    yield "distilgpt2, encoding 400 kB", partial(tokenizer.encode_long, text[:400_000]), theirs


FEATURES = {f.__name__: f for f in (ctc, muon, validation, sampling, tokenising, gpt2)}


def run(options):
    import torch

    rows = []
    with Workers(options.threads) as workers, tempfile.TemporaryDirectory() as scratch:
        torch.set_num_threads(workers.threads)
        for feature in options.only or FEATURES:
            for name, ours, peers in FEATURES[feature](options, workers, Path(scratch)):
                seconds = interleaved({"minitrans": ours} | peers, 1)
                own, best = seconds.pop("minitrans"), min(seconds, key=seconds.get)
                row = {"feature": name, "ms": 1e3 * own, "best peer": best}
                rows.append(row | {"its ms": 1e3 * seconds[best], "ratio": seconds[best] / own})
    print_table(rows)
    return rows
