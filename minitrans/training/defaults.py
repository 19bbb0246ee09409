"""Settings that suit the size of the data and the time given. Any that the user sets stand.

The choice follows from a nominal speed and not from a measurement, so it is repeatable.
"""

import math
from collections.abc import Mapping
from typing import Any

from ..settings import Settings
from ..text.batching import PairExamples
from ..text.codec import Codec
from ..trained import model_for
from .corpus import Corpus

_FLOPS = {"cpu": 1.5e11, "cuda": 1e12}  # a second, for each thread
_STEP_SECONDS = 0.003  # what a step costs however small it is
_READINGS = 12  # a model should see at least this many tokens for each of its weights

# (width, layers), smallest first. A translation model has two such stacks.
_SIZES = {
    "transformer": [(64, 1), (64, 2), (96, 2), (128, 2), (128, 3), (128, 4), (192, 4), (256, 4), (256, 6), (384, 6)],
    "bytenet": [(32, 5), (48, 5), (64, 5), (64, 10), (96, 10), (128, 10), (128, 15), (192, 15), (256, 15)],
}  # fmt: skip


def choose_settings(
    given: Mapping[str, Any], corpus: Corpus, codec: Codec, device: str, threads: int, tuning: bool
) -> Settings:
    settings = Settings.from_flat(given)
    arch, train = settings.model.arch, corpus.train
    pairs = isinstance(train, PairExamples)
    tokens = train.tokens + (train.source.packing.tokens if isinstance(train, PairExamples) else 0)
    chosen: dict[str, Any] = {"branch_gain": 0.0, **corpus.fitted}
    if settings.model.norm_position == "post":
        chosen["branch_gain"] = 1.0
    if not pairs and arch == "transformer":
        chosen["positions"] = "rotary" if _even_heads(given) else "sinusoidal"
    if settings.train.steps is None and settings.train.minutes is None:
        chosen["minutes"] = round(min(10, max(0.1, tokens / 200_000)), 1)
    minutes = chosen.get("minutes") or settings.train.minutes
    most_batch = max(16, train.tokens // 4)

    best = None
    for width, layers in _SIZES.get(arch, _SIZES["transformer"]):
        size = {"width": width, "layers": layers}
        if arch != "bytenet" and "width" not in given:
            size["heads"] = max(2, width // 32)
            if "heads" in given and "head_width" not in given:
                size["width"] = -(-width // (2 * settings.model.heads)) * 2 * settings.model.heads
        model = model_for(Settings.from_flat(chosen | size | dict(given)), codec)
        weights = model.size()
        if minutes is None:
            batch = int(given.get("batch_tokens", min(1024, most_batch)))
            seen = (settings.train.steps or 0) * batch * settings.train.accumulate
        else:
            seen = 60 * minutes * _FLOPS[device] * min(threads, 8) / (6 * weights)
            batch = min(most_batch, 8192, max(256, 2 ** round(math.log2(0.8 * math.sqrt(seen)))))
            seen = min(seen, batch * 60 * minutes / _STEP_SECONDS)
        epochs = seen / train.tokens
        if best is not None and (epochs * tokens < _READINGS * weights or weights > 3 * tokens):
            break
        pressure = epochs * weights / tokens  # how easily the data could be learnt by heart
        dropout = min(0.3, max(0.0, 0.08 * math.log2(pressure / 10)))
        best = size | {"batch_tokens": batch, "dropout": round(dropout * 20) / 20}

    chosen |= {"label_smoothing": 0.1 if pairs else 0.0, **(best or {})}
    optimizer = chosen["optimizer"] = given.get("optimizer", "adamw" if tuning else "muon")
    chosen["lr"] = {"muon": 6e-3, "adamw": 3e-3, "sgd": 0.03}[optimizer] / (30 if tuning else 1)
    chosen["weight_decay"] = 0.0 if optimizer == "sgd" else 0.05
    return Settings.from_flat(chosen | dict(given))


def _even_heads(given: Mapping[str, Any]) -> bool:
    model = Settings.from_flat(given).model
    return (model.head_width or (model.width // model.heads if "width" in given else 2)) % 2 == 0
