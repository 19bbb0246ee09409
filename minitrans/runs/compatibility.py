"""Combinations of settings that make no sense, refused by name."""

from collections.abc import Mapping
from typing import Any

from ..errors import InputError
from .settings import Settings

_ATTENTION = (
    "heads head_width ff_width activation norm norm_position positions max_positions wiring"
)
_NAT = "nat_method nat_encoder canvas_ratio canvas_extra length_range glancing"
_PAIRS = (
    "source_tokens shared_vocab max_length cap_ratio cap_extra encoder_layers unfold_ratio "
    "unfold_extra wiring copy attention coverage guided_attention coverage_loss objective select_by"
)
_ALIGNING = "copy guided_attention coverage_loss"


def refuse_nonsense(settings: Settings, given: Mapping[str, Any]) -> None:
    """A setting that the user changed and that would have no effect is an error, too."""
    text, model, train = settings.text, settings.model, settings.train
    lm, arch, limit = text.task == "lm", model.arch, model.position_limit
    convolves = arch == "bytenet" or (arch == "nat" and model.nat_encoder == "bytenet")
    on_metric, stepwise = (
        train.objective != "likelihood",
        "scheduled_sampling token_noise objective",
    )
    meaningless = [  # settings, whether they are meaningless, and the setting that makes them so
        (_PAIRS, lm, "task"),
        ("context", not lm, "task"),
        (_ATTENTION, arch in ("bytenet", "rnn"), "arch"),
        (f"tie_embeddings scale_embeddings {_ALIGNING}", arch == "bytenet", "arch"),
        ("block kernel max_dilation", not convolves, "arch"),
        ("unfold_ratio unfold_extra", arch != "bytenet", "arch"),
        (_NAT, arch != "nat", "arch"),
        (f"copy coverage_loss {stepwise}", arch == "nat", "arch"),
        ("wiring", convolves, "nat_encoder"),
        ("glancing", model.nat_method == "mask_predict", "nat_method"),
        ("label_smoothing", arch == "nat" and model.nat_method == "ctc", "nat_method"),
        ("attention coverage", arch != "rnn", "arch"),
        (f"coverage {_ALIGNING}", model.attention == "none", "attention"),
        ("multi_view", model.wiring == "last", "wiring"),
        ("label_smoothing", model.copy, "copy"),
        ("hide_words", not model.copy, "copy"),
        ("accumulate", model.norm.startswith("power"), "norm"),
        ("guided_spread", not train.guided_attention, "guided_attention"),
        ("sampling_schedule sampling_rounds", not train.scheduled_sampling, "scheduled_sampling"),
        ("reward reward_from samples sharpness", not on_metric, "objective"),
        ("sharpness", train.objective == "self_critical", "objective"),
        (
            "guided_attention coverage_loss scheduled_sampling token_noise",
            on_metric and given.get("reward_from") == 0,
            "reward_from",
        ),
        ("momentum", given.get("optimizer") == "adamw", "optimizer"),
        ("beta1 beta2", train.optimizer == "sgd", "optimizer"),
    ]
    values, usual = settings.flat(), Settings().flat()
    for names, applies, cause in meaningless:
        for name in names.split():
            if applies and given.get(name, usual[name]) != usual[name]:
                raise InputError(
                    f"{name}={given[name]} has no meaning with {cause}={values[cause]}"
                )

    longest, length = (text.context, "context") if lm else (text.max_length + 1, "max_length")
    copyable = (
        text.source_tokens == text.target_tokens in ("bare_words", "chars") and text.shared_vocab
    )
    clashes = [
        (train.steps and train.minutes, "give steps or minutes, not both"),
        (lm and arch == "nat", "arch=nat needs task=translate"),
        (model.copy and not copyable, "copy needs one shared vocabulary, of words or of chars"),
        (train.schedule == "inverse_sqrt" and not train.warmup, "inverse_sqrt needs a warmup"),
        (length in given and limit and longest > limit, f"{length} is past max_positions={limit}"),
    ]
    for clash, message in clashes:
        if clash:
            raise InputError(message)
