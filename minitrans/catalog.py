"""The settings of every architecture and of the methods that wrap one, as one flat group."""

from functools import cache
from typing import Any, ClassVar, Literal

from .config import OWN
from .errors import InputError
from .methods import MODEL_METHODS
from .models.architectures import ARCHITECTURES
from .models.base import Model
from .models.config import Vocabulary

_GROUPS = sorted(  # a group must come before those that it extends
    {kind.Settings: None for kind in ARCHITECTURES.values()}, key=lambda group: -len(group.__mro__)
)


class ModelConfig(*MODEL_METHODS, *_GROUPS):  # type: ignore[misc]
    arch: Literal[tuple(ARCHITECTURES)] = "transformer"  # type: ignore[valid-type]
    own: ClassVar[type[Model] | None] = None  # the user's class
    declared: ClassVar[dict[str, Any]] = {}  # the defaults that it states, which `train` keeps

    @property
    def architecture(self) -> type[Model]:
        return self.own or ARCHITECTURES[self.arch]

    def __reduce__(self) -> Any:
        return _rebuilt, (self.own, self.values())


def config_for(model: Any) -> type[ModelConfig]:
    """`ModelConfig`, with the settings that this class of model adds. None adds none."""
    if model is not None and not (isinstance(model, type) and issubclass(model, Model)):
        raise InputError(f"model must be a subclass of Model, such as Transformer, not {model!r}")
    return ModelConfig if model is None else _extended(model)


@cache
def _extended(model: type[Model]) -> type[ModelConfig]:
    known = {kind: name for name, kind in ARCHITECTURES.items()}
    arch = known.get(model, OWN + model.__name__)
    groups = () if issubclass(ModelConfig, model.Settings) else (model.Settings,)
    added: list[Any] = [g for g in model.Settings.__mro__ if not issubclass(ModelConfig, g)]
    kinds = {name: kind for g in added[::-1] for name, kind in g.kinds().items() if name in vars(g)}
    defaults = {name: getattr(model.Settings, name) for name in kinds}
    members = {
        "__annotations__": kinds | {"arch": Literal[arch]},
        "own": None if model in known else model,
        "declared": defaults,
    }
    return type("ModelConfig", (*groups, ModelConfig), members | defaults | {"arch": arch})


def _rebuilt(model: type[Model] | None, values: dict[str, Any]) -> Any:
    return config_for(model)(**values)


def build_model(config: ModelConfig, vocabulary: Vocabulary) -> Model:
    """A model without weights: call its `initialize` next."""
    return config.architecture(config, vocabulary)
