"""Combinations of settings that make no sense, refused by name."""

from collections.abc import Mapping
from typing import Any

from ..errors import InputError
from ..settings import Settings

_TRANSFORMER = (
    "heads head_width ff_width activation norm norm_position positions max_positions "
    "tie_embeddings scale_embeddings"
)
_BYTENET = "block kernel max_dilation unfold_ratio unfold_extra"
_PAIRS = (
    "source_tokens shared_vocab max_length cap_ratio cap_extra encoder_layers unfold_ratio "
    "unfold_extra"
)


def refuse_nonsense(settings: Settings, given: Mapping[str, Any]) -> None:
    """A setting that the user gave and that would have no effect is an error, too."""
    text, model, train = settings.text, settings.model, settings.train
    lm, arch, limit = text.task == "lm", model.arch, model.position_limit
    unused = [
        (_TRANSFORMER, arch == "bytenet", f"arch={arch}"),
        (_BYTENET, arch != "bytenet", f"arch={arch}"),
        (_PAIRS, lm, "task=lm"),
        ("context", not lm, "task=translate"),
        ("momentum", given.get("optimizer") == "adamw", "optimizer=adamw"),
        ("beta1 beta2", train.optimizer == "sgd", "optimizer=sgd"),
    ]
    for names, applies, reason in unused:
        for name in names.split():
            if applies and name in given:
                raise InputError(f"{name} has no meaning with {reason}")
    longest, name = (text.context, "context") if lm else (text.max_length + 1, "max_length")
    clashes = [
        (train.steps and train.minutes, "give steps or minutes, not both"),
        (lm and train.select_by != "loss", f"select_by={train.select_by} needs task=translate"),
        (train.schedule == "inverse_sqrt" and not train.warmup, "inverse_sqrt needs a warmup"),
        (name in given and limit and longest > limit, f"{name} is past max_positions={limit}"),
    ]
    for clash, message in clashes:
        if clash:
            raise InputError(message)
