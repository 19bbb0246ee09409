"""Combinations of settings that make no sense, refused by name."""

from collections.abc import Mapping
from typing import Any

from ..errors import InputError
from ..models import ARCHITECTURES, NAT, ByteNet, Encoder
from ..text.config import CLASS_TASKS
from .settings import Settings

_ENCODER = (
    "source_tokens shared_vocab cap_ratio encoder_layers unfold_ratio unfold_extra wiring copy "
    "attention coverage guided_attention coverage_loss objective"
)
_ALIGNING = "copy guided_attention coverage_loss"


def refuse_nonsense(settings: Settings, given: Mapping[str, Any], prompted: bool = False) -> None:
    """A setting that the user changed and that would have no effect is an error, too.

    A language model that learns pairs is `prompted`.
    """
    text, model, train = settings.text, settings.model, settings.train
    kind = model.architecture
    lm = text.task in ("lm", "lines")
    classifies = text.task in CLASS_TASKS
    nat = issubclass(kind, NAT)
    running = text.task == "lm" and not prompted
    limit = model.position_limit
    parallel = not kind.stepwise
    on_metric = train.objective != "likelihood"
    stepwise = "scheduled_sampling token_noise objective"
    every = [name for other in ARCHITECTURES.values() for name in other.Settings.names()]
    others = [name for name in every if name not in kind.Settings.names()]
    meaningless = [  # settings, whether they are meaningless, and the setting that makes them so
        (_ENCODER, lm, "task"),
        ("cap_extra labels", lm and not prompted, "task"),
        ("select_by", lm and not prompted and train.select_by != "last", "task"),
        (f"{_ENCODER} cap_extra normalize", classifies, "task"),
        ("max_length heads", classifies and model.body == "ngrams", "body"),
        ("layers ff_width", text.task == "labels" and model.body == "ngrams", "task"),
        ("max_length", running, "task"),
        ("context", text.task != "lm", "task"),
        ("freeze", train.lora, "lora"),
        (" ".join(others), not model.own, "arch"),
        ("wiring", "heads" in others and not model.own, "arch"),
        (_ALIGNING, issubclass(kind, ByteNet), "arch"),
        (f"copy coverage_loss ensemble {stepwise}", parallel, "arch"),
        ("block kernel max_dilation", nat and model.nat_encoder != "bytenet", "nat_encoder"),
        ("wiring", nat and model.nat_encoder == "bytenet", "nat_encoder"),
        ("rotary_base", "positions" in given and model.positions != "rotary", "positions"),
        ("norm_eps", model.norm == "none", "norm"),
        ("glancing", model.nat_method == "mask_predict", "nat_method"),
        ("label_smoothing", nat and model.nat_method == "ctc", "nat_method"),
        (f"coverage {_ALIGNING}", model.attention == "none", "attention"),
        ("multi_view", model.wiring == "last", "wiring"),
        ("label_smoothing", model.copy, "copy"),
        ("hide_words stems", not model.copy, "copy"),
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

    longest, length = (text.context, "context") if running else (text.max_length + 1, "max_length")
    copyable = (
        text.source_tokens == text.target_tokens in ("bare_words", "chars") and text.shared_vocab
    )
    clashes = [
        (train.steps and train.minutes, "give steps or minutes, not both"),
        (classifies != issubclass(kind, Encoder), "labels and tags are the tasks of arch=encoder"),
        (classifies and model.per_word != (text.task == "tags"), "per_word follows the task"),
        ((model.body == "bert") != (text.source_tokens == "imported"), "body=bert needs --init"),
        (classifies != (text.target_tokens == "classes"), "only an encoder's targets are classes"),
        (
            given.get("select_by") and classifies != (train.select_by == "accuracy"),
            "an encoder, and no other model, has select_by=accuracy",
        ),
        (lm and parallel, f"arch={model.arch} needs task=translate"),
        (model.copy and not copyable, "copy needs one shared vocabulary, of words or of chars"),
        (
            length in given and limit and longest > limit,
            f"{length} is past this model's limit of {limit} positions",
        ),
    ]
    for clash, message in clashes:
        if clash:
            raise InputError(message)
