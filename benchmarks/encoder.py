"""A step of tuning all-MiniLM-L6-v2 for labels, against transformers. It downloads the model."""

import numpy as np

import minitrans
from minitrans import Batch, Sequences
from minitrans.models import Vocabulary, build_model
from minitrans.training.config import TrainConfig
from minitrans.training.trainer import Trainer
from minitrans.workers import Workers

from .common import interleaved, print_table
from .defaults import ENCODER, imported_encoder

SENTENCES, CLASSES = 32, 77


def _sentences(padded):
    """Short queries have about these lengths. Sorted into buckets, they would all have the mean."""
    rng = np.random.default_rng(0)
    lengths = np.rint(rng.lognormal(2.65, 0.45, SENTENCES)).astype(int)
    lengths = lengths if padded else np.full(SENTENCES, round(lengths.mean()))
    return [rng.integers(1000, 30_000, length) for length in lengths]


def ours(folder, sentences, workers):
    imported = minitrans.load(folder).model
    vocabulary = Vocabulary(CLASSES, imported.vocabulary.source)
    model = build_model(imported.config.changed(dropout=0.1), vocabulary).freeze("encoder.embed")
    batch = Batch(Sequences.of(sentences), Sequences.of([[0]] * SENTENCES), np.arange(SENTENCES))
    trainer = Trainer(model.initialize(), TrainConfig(), workers)
    trainer.shards.warm_up(batch)
    return lambda: trainer.step(batch, 1e-5)


def theirs(sentences, threads):
    import torch
    import transformers

    torch.set_num_threads(threads)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        ENCODER, num_labels=CLASSES, attention_probs_dropout_prob=0.0
    ).train()
    model.get_input_embeddings().requires_grad_(False)
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, 1e-5, fused=True)
    ids = torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, sentences)), batch_first=True)

    def step():
        optimizer.zero_grad()
        model(ids, attention_mask=ids > 0, labels=torch.arange(SENTENCES)).loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()

    return step


def run(options):
    folder, rows = imported_encoder(options), []
    with Workers(options.threads) as workers:
        for name, padded in {"shuffled": True, "of one length": False}.items():
            sentences = _sentences(padded)
            jobs = {"minitrans": ours(folder, sentences, workers)}
            seconds = interleaved(jobs | {"transformers": theirs(sentences, workers.threads)})
            row = {"sentences": name} | {f"{side} ms": 1e3 * s for side, s in seconds.items()}
            rows.append(row | {"ratio": seconds["transformers"] / seconds["minitrans"]})
    print_table(rows)
    return rows
