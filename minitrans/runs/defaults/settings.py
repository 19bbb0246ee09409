"""Once the data is encoded: everything that is still open."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ...models.bytenet import dilations
from ...packing import Sequences
from ...special import UNKNOWN
from ...text.config import CLASS_TASKS
from ...text.tokenizers import OWN_KINDS
from ...training.batching import Examples, SequenceExamples
from ...training.config import TrainConfig
from ..corpus import Corpus
from ..settings import Settings
from ..trained import Trained, load, model_for
from . import Choice
from .sizes import LARGE, MOST_MINUTES, SMALL_VOCABULARY, Sizer

_LONGEST_FIELD = 4096
_TUNING_OPERATIONS = 1.15e13  # for an encoder: what two cores do in about a minute and a half
_FEWEST_STEPS = 100  # of an encoder
_TOKENS_FOR_MUON = 10_000  # on fewer, a transducer gains nothing by it, and its steps take longer


def choose_settings(
    given: Mapping[str, Any],
    corpus: Corpus,
    device: str,
    threads: int,
    start: Trained | None,
    seconds: float | None = None,
) -> Choice:
    """`start` is the run that has the first weights. The result holds what is `given` too.

    `seconds` is the length of a trial.
    """
    asked = Settings.from_flat(given)
    if asked.text.task in CLASS_TASKS:
        return _for_encoder(asked, given, corpus)
    choice = Choice(dict(corpus.fitted))
    refines = bool(given.get("lora")) or asked.train.objective != "likelihood"
    tuning = start is not None and (refines or _needs_care(start, corpus.train))
    if start and not tuning and "lr" not in given:
        choice.add("the full learning rate, as the starting model knows little of this data")
    choice.add(**_shape(asked, given, corpus), **_method(asked, given, corpus, tuning))
    Sizer(choice, given, corpus, tuning, seconds).choose(device, threads)
    if asked.model.arch == "bytenet" and corpus.codec.source is not None:
        _cover(choice, given, _length(asked, corpus.train, 0.99))
    if corpus.holds_out and not (seconds or tuning or given.keys() & {"steps", "minutes"}):
        choice.add(doublings=2)
    choice.add(**given)
    return choice


def _shape(asked: Settings, given: Mapping[str, Any], corpus: Corpus) -> dict[str, Any]:
    model, examples = asked.model, corpus.train
    head_width = model.head_width or (
        model.width // model.heads if "heads" in given and "width" in given else 2
    )
    return {
        "branch_gain": 0.0 if model.norm_position == "pre" and model.residual else 1.0,
        "positions": "sinusoidal" if head_width % 2 else "rotary",
        "tie_embeddings": corpus.codec.target.size > SMALL_VOCABULARY,
        "max_dilation": min(16, 2 ** max(1, round(math.log2(_length(asked, examples, 0.9) / 3)))),
    }


def _length(asked: Settings, examples: Examples, share: float) -> float:
    """What that share of the sequences are within, on both sides."""
    if isinstance(examples, SequenceExamples) and examples.prompt_lengths is None:
        return float(np.quantile(examples.longer_side, share))
    return asked.text.context / 4


def _cover(choice: Choice, given: Mapping[str, Any], length: float) -> None:
    """Widen ByteNet's dilations, and then deepen it, until its field is that long."""
    while "max_dilation" not in given:
        c = Settings.from_flat(choice.settings | dict(given)).model
        rates = dilations(c.layers, c.max_dilation)
        if c.kernel == 1 or 1 + (c.kernel - 1) * sum(rates) >= min(length, _LONGEST_FIELD):
            return
        if len(rates) > c.max_dilation.bit_length():  # a block is left for a wider dilation
            choice.add(max_dilation=2 * c.max_dilation)
        elif "layers" not in given:
            choice.add(layers=c.layers + 1)
        else:
            return


def _method(
    asked: Settings, given: Mapping[str, Any], corpus: Corpus, tuning: bool
) -> dict[str, Any]:
    transduces = asked.model.arch == "transducer"
    tiny = transduces and corpus.train.tokens < _TOKENS_FOR_MUON
    optimizer = given.get("optimizer", "adamw" if tuning or tiny else "muon")
    muon = 0.012 if asked.text.task == "lines" else 8e-3
    rates = {"muon": muon, "adamw": 8e-3 if transduces else TrainConfig.lr, "sgd": 0.03}
    lr = rates.get(optimizer, TrainConfig.lr)  # the user's own class may be any
    smooths = asked.text.task == "translate" and not asked.model.copy and not transduces
    method = {
        "optimizer": optimizer,
        "lr": lr / (3 if given.get("lora") else 30 if tuning else 1),
        "label_smoothing": 0.1 if smooths else 0.0,
        "reward_from": 0.0 if tuning else 0.8,
    }
    return method | ({"hide_words": 0.0} if transduces else {})


def _needs_care(start: Trained, examples: Examples) -> bool:
    """True for an imported or large model, or one that is well ahead of chance on the new data.

    Any other has most of the task still to learn, which a gentle rate would not let it do.
    """
    model = start.model
    if start.codec.target.kind not in OWN_KINDS or model.parameter_count() > LARGE:
        return True
    if not hasattr(model, "weights"):
        model = load(start.folder.path, model=start.settings.model.own).model

    def known(side: Sequences, size: int) -> Sequences:
        return Sequences(np.where(side.ids < size, side.ids, UNKNOWN), side.packing)

    batch = examples.batch(examples.plan(2048, np.random.default_rng(0))[0])
    size = model.vocabulary.target
    batch = replace(
        batch,
        source=batch.source and known(batch.source, model.vocabulary.source or 0),
        inputs=known(batch.inputs, size),
        targets=np.where(batch.targets < size, batch.targets, UNKNOWN),
    )
    return bool(model.negative_log_likelihood(batch).sum() / batch.scored < 0.6 * math.log(size))


def _for_encoder(asked: Settings, given: Mapping[str, Any], corpus: Corpus) -> Choice:
    examples = corpus.train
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
            choice.add(f"{MOST_MINUTES} minutes, for {count:,} examples", minutes=MOST_MINUTES)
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
    return size, epochs if affordable >= 1.5 / MOST_MINUTES else 0
