"""Whether a model that the user has edited can be saved as a run."""

from typing import Any

from ..errors import InputError
from ..layers import Layer, Parameter
from ..training.faults import first_bad


def refuse_if_unlike(edited: Layer, built: Layer) -> None:
    """A folder holds settings and weights, so any other edit would be lost when it is loaded."""
    ours, theirs = _structure(edited), _structure(built)
    for path in sorted(ours.keys() | theirs.keys()):
        is_addition = path not in theirs and isinstance(ours[path], int | float | str)
        if ours.get(path) != theirs.get(path) and not is_addition:
            raise InputError(
                f"{path} is not what the run's settings build, so it would not load again: "
                "make the change in a class of your own, and pass that as model="
            )
    if name := first_bad(edited.weights):
        raise InputError(f"{name} is not finite, so it would not load again")


def _structure(model: Layer) -> dict[str, Any]:
    """By path, each inner layer's class, each parameter's shape, and each plain value."""
    found: dict[str, Any] = {}
    for path, layer in model.layers().items():
        for name, member in layer.members():
            place = f"{path}.{name}".lstrip(".")
            if isinstance(member, Layer):
                found[place] = type(member).__qualname__, "forward" in vars(member)
            elif isinstance(member, Parameter):
                found[place] = member.shape
            elif isinstance(member, int | float | str) and name not in ("path", "site", "learns"):
                found[place] = member
    return found
