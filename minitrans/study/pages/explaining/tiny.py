"""The built-in example: a model so small that every number fits on a screen."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from ....backend import Ids
from ....catalog import build_model, config_for
from ....errors import InputError
from ....models import Model, Vocabulary
from ....packing import Batch, Sequences
from ...tracing import trace
from ..example import NO_TOKEN, Example, refuse_long

_SENTENCE = "the cat sat on the mat"
_LONGER = "the cat sat on the mat by the door"  # wide enough for three dilations
_START, _END = "<s>", "</s>"
_SHAPE = {"width": 4, "layers": 1, "heads": 1, "ff_width": 6}
_PLAIN = {"tie_embeddings": False, "scale_embeddings": False}
_BYTENET = {"layers": 3, "kernel": 2}
_STEPS, _STRIDE = 8, 0.15


def tiny_example(
    source: str | None,
    target: str | None,
    kind: type[Model] | None,
    settings: Mapping[str, Any],
    limit: int,
) -> Example:
    """A language model of `source`, or with a `target` a model that translates to it."""
    convolves = settings.get("arch") == "bytenet"
    if source is None and settings.get("arch") == "nat":  # it can only translate
        source, target = "the cat sleeps", target or "le chat dort"
    if source is None:
        source = _LONGER if convolves else _SENTENCE
    group = config_for(kind)
    config = group.read(_SHAPE | _PLAIN | (_BYTENET if convolves else {}) | dict(settings))
    words = _tokens(source, limit)
    if target is None:
        if len(words) < 2:
            raise InputError("a language model needs a sentence of two tokens at least")
        source_names = target_names = list(dict.fromkeys(words))
        batch = Batch.of_text(_ids(words, target_names))
        vocabulary = Vocabulary(len(target_names))
    else:
        written = [*_tokens(target, limit), _END]
        source_names = list(dict.fromkeys(words))
        target_names = list(dict.fromkeys([_START, _END, *written]))
        batch = Batch.of_pairs(_ids(words, source_names), _ids(written, target_names))
        vocabulary = Vocabulary(len(target_names), len(source_names))
    model = build_model(config, vocabulary).initialize(0, np.float64)
    _warm_up(model, batch)
    namers = partial(_names, source_names), partial(_names, target_names)
    return Example(model, batch, f"A tiny {type(model).__name__}", source, target or "", *namers)


def _tokens(sentence: str, limit: int) -> list[str]:
    """Its words, or the characters of a single word."""
    words = sentence.split()
    if not words:
        raise InputError("the sentence is empty")
    tokens = words if len(words) > 1 else list(words[0])
    refuse_long("the sentence", len(tokens), limit)
    return tokens


def _ids(tokens: list[str], names: list[str]) -> Sequences:
    return Sequences.of([[names.index(token) for token in tokens]])


def _names(names: list[str], ids: Ids) -> list[str]:
    return [names[i] if i < len(names) else NO_TOKEN for i in ids]


def _warm_up(model: Model, batch: Batch) -> None:
    """A few steps downhill, since gains of 1 and biases of 0 would hide their part in the sums."""
    for _ in range(_STEPS):
        gradient = trace(model, batch).grads.flat
        model.weights.flat -= _STRIDE * gradient / max(np.linalg.norm(gradient), 1e-12)
