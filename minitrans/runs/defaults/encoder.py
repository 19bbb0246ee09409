"""The size and the training of an encoder, from scratch or imported."""

import math
from collections.abc import Mapping
from typing import Any

from ..corpus import Corpus
from ..settings import Settings
from ..trained import model_for
from . import Choice

_TUNING_OPERATIONS = 1.15e13  # what two cores do in about a minute and a half
_MOST_MINUTES = 10
_FEWEST_STEPS = 100


def choose_for_encoder(given: Mapping[str, Any], corpus: Corpus) -> Choice:
    asked, examples = Settings.from_flat(given), corpus.train
    count = len(examples.order(None)[0])
    choose = _tuning if asked.model.body == "bert" else _tags if asked.model.per_word else _labels
    choice = Choice({"select_by": "accuracy", "optimizer": "adamw", "validations": 3})
    size, epochs = choose(choice, asked, corpus, count)
    if given.get("optimizer") == "sgd":
        choice.add(lr=0.03, weight_decay=0.0)
    batch = given.get("batch_tokens", math.ceil(size * examples.tokens / count))
    choice.add(batch_tokens=batch, valid_share=0.05)
    if not given.keys() & {"steps", "minutes"}:
        steps = math.ceil(epochs * max(1, examples.tokens / batch / asked.train.accumulate))
        if epochs:
            choice.add(f"{steps:,} steps, for {count:,} examples", steps=steps)
        else:
            choice.add(f"{_MOST_MINUTES} minutes, for {count:,} examples", minutes=_MOST_MINUTES)
    choice.add(**given)
    return choice


# Each adds its settings, and returns the examples in a batch and the epochs. 0 means too long.


def _labels(choice: Choice, asked: Settings, corpus: Corpus, count: int) -> tuple[int, float]:
    """The model is linear, so stopping early is what keeps it from learning its data by heart."""
    choice.add(width=128, dropout=0.2, token_dropout=0.5, lr=0.004, valid_tokens=1 << 20)
    size = min(max(32, count // 128), 512)
    epochs = min(6 + math.log2(len(corpus.labels)), max(3, 3e7 / corpus.train.tokens))
    return size, max(epochs, _FEWEST_STEPS * min(1, size / count))


def _tags(choice: Choice, asked: Settings, corpus: Corpus, count: int) -> tuple[int, float]:
    choice.add(width=64, layers=3, dropout=0.2, token_dropout=0.4, valid_tokens=1 << 20)
    choice.add(lr=0.005, weight_decay=0.5, label_smoothing=0.1)
    size = min(max(16, count // 400), 256)
    epochs = min(12, max(3, 1e7 / corpus.train.tokens))
    return size, max(epochs, 3 * _FEWEST_STEPS * min(1, size / count))


def _tuning(choice: Choice, asked: Settings, corpus: Corpus, count: int) -> tuple[int, float]:
    """The table of pieces stays frozen: it is half of a small model, and few rows are met."""
    encoder = model_for(asked, corpus.codec).encoder
    assert encoder
    weights = sum(p.size for p in encoder.parameters().values() if p.role == "matrix")
    affordable = _TUNING_OPERATIONS / (6 * weights * corpus.train.tokens)  # epochs
    epochs = min(4.0, max(1.0, affordable))
    # A wider model needs a gentler rate, and so does one that meets its data more often.
    lr = (6e-4 if asked.model.per_word else 2.5e-4) * (384 / asked.model.width) ** 2 / epochs**0.5
    choice.add(lr=float(f"{min(lr, 1e-3):.2g}"), freeze="encoder.embed")
    if asked.train.lora:
        choice.add(lr=1e-3, freeze="", weight_decay=0.0)
    choice.add(dropout=0.1 if epochs > 2 else 0.0, warmup=0.1)
    choice.add(keep_start=True, validations=1, valid_tokens=16_384)
    size = max(8, round(480 * count / corpus.train.tokens))
    return size, epochs if affordable >= 1.5 / _MOST_MINUTES else 0
