"""Settings that suit the size of the data and the time given. Any that the user sets stand.

The choice follows from a nominal speed and not from a measurement, so it is repeatable.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..methods.rewards import NAMED
from ..text.batching import Examples, PairExamples
from ..text.codec import Codec
from .corpus import Corpus
from .settings import Settings
from .trained import model_for

_FLOPS = {"cpu": 1.3e11, "cuda": 1e12}  # a second, for each thread
_STEP_SECONDS = 0.003  # what a step costs however small it is
_SMALL_VOCABULARY = 500


def choose_settings(
    given: Mapping[str, Any], corpus: Corpus, codec: Codec, device: str, threads: int, tuning: bool
) -> Settings:
    """`tuning` says that the weights are trained already."""
    asked = Settings.from_flat(given)
    chosen = (
        corpus.fitted | _shape(asked, given, corpus.train, codec) | _method(asked, given, tuning)
    )
    if asked.train.steps is None and asked.train.minutes is None:
        chosen["minutes"] = round(min(10, max(0.1, _tokens(corpus.train) / 200_000)), 1)
    chosen |= _size(chosen, given, corpus, codec, _FLOPS[device] * min(threads, 8))
    if tuning:  # more would undo what the weights have learnt
        chosen["dropout"] = min(chosen["dropout"], 0.1)
    return Settings.from_flat(chosen | dict(given))


def _tokens(examples: Examples) -> int:
    return examples.tokens + (
        examples.source.packing.tokens if isinstance(examples, PairExamples) else 0
    )


def _shape(
    asked: Settings, given: Mapping[str, Any], examples: Examples, codec: Codec
) -> dict[str, Any]:
    model = asked.model
    head_width = model.head_width or (
        model.width // model.heads if "heads" in given and "width" in given else 2
    )
    if isinstance(examples, PairExamples):
        length = float(np.quantile(examples.source.packing.lengths, 0.9))
    else:
        length = asked.text.context / 4
    return {
        "branch_gain": 0.0 if model.norm_position == "pre" and model.residual else 1.0,
        "positions": "sinusoidal" if head_width % 2 else "rotary",
        "tie_embeddings": codec.target.size > _SMALL_VOCABULARY,
        "max_dilation": min(16, 2 ** max(1, round(math.log2(length / 3)))),
    }


def _method(asked: Settings, given: Mapping[str, Any], tuning: bool) -> dict[str, Any]:
    optimizer = given.get("optimizer", "adamw" if tuning else "muon")
    on_metric = asked.train.objective != "likelihood"  # and then the loss is expected to rise
    smooths = asked.text.task == "translate" and not asked.model.copy
    return {
        "optimizer": optimizer,
        "lr": {"muon": 8e-3, "adamw": 3e-3, "sgd": 0.03}[optimizer] / (30 if tuning else 1),
        "label_smoothing": 0.1 if smooths else 0.0,
        "select_by": NAMED.get(asked.train.reward, "reward") if on_metric else "loss",
        "reward_from": 0.0 if tuning else 0.8,
    }


def _size(
    chosen: dict[str, Any], given: Mapping[str, Any], corpus: Corpus, codec: Codec, flops: float
) -> dict[str, Any]:
    """The largest model that the time and the data can feed, with a batch and dropout to match."""
    asked, examples = Settings.from_flat(chosen | dict(given)), corpus.train
    tokens, scored = _tokens(examples), min(corpus.valid.tokens, asked.train.valid_tokens)
    minutes, steps = asked.train.minutes, asked.train.steps
    best: dict[str, Any] = {}
    seen: float
    # The tokens that a model should read for each weight. A large vocabulary needs width first.
    readings = 12 if codec.target.size <= _SMALL_VOCABULARY else 4
    most_batch = max(256, examples.tokens // 8)
    for rung in asked.model.architecture.sizes(asked.model):
        size = rung | _fit_heads(rung["width"], given)
        weights = model_for(
            Settings.from_flat(chosen | size | dict(given)), codec
        ).parameter_count()
        if minutes is None:
            batch = given.get("batch_tokens", min(1024, most_batch))
            seen = (steps or 0) * min(batch * asked.train.accumulate, examples.tokens)
        else:
            seen = 60 * minutes * flops / (6 * weights)
            batch = min(most_batch, 8192, max(256, 2 ** round(math.log2(0.6 * math.sqrt(seen)))))
            seen = min(seen, batch * 60 * minutes / _STEP_SECONDS)
        epochs = seen / examples.tokens
        if best and (epochs * tokens < readings * weights or weights > 3 * tokens):
            break
        pressure = epochs * weights / tokens  # how easily the data could be learnt by heart
        dropout = round(20 * min(0.3, max(0.0, 0.08 * math.log2(pressure / 10)))) / 20
        decay = 0.0 if asked.train.optimizer == "sgd" else 0.05 if dropout else 0.01
        best = size | {"batch_tokens": batch, "dropout": dropout, "weight_decay": decay}
        if minutes is not None and not given.keys() & {"patience", "average", "validations"}:
            best |= _validation(seen, scored)
    return best


def _validation(seen: float, scored: int) -> dict[str, Any]:
    """About 3% of the time: scoring a token costs a third of learning from it."""
    affordable = int(0.1 * seen)
    if affordable >= 3 * scored:
        return {"validations": min(10, affordable // scored)}
    return {"validations": 3, "valid_tokens": max(affordable // 3, 8192)}


def _fit_heads(width: int, given: Mapping[str, Any]) -> dict[str, Any]:
    """A width and heads such that each head has an even width, where there is a choice."""
    if "head_width" in given:
        return {"width": width}
    if "heads" in given:
        return {"width": -(-width // (2 * given["heads"])) * 2 * given["heads"]}
    width = given.get("width", width)
    fitting = [h for h in range(1, (4 if width <= 64 else width // 32) + 1) if width % (2 * h) == 0]
    return {"width": width} | ({"heads": fitting[-1]} if fitting else {"head_width": 16})
