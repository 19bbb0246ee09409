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
from ..trained import Trained, load
from . import Choice
from .encoder import choose_for_encoder
from .sizes import LARGE, SMALL_VOCABULARY, Sizer

_LONGEST_FIELD = 4096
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
        return choose_for_encoder(given, corpus)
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
