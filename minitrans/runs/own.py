"""The user's own class of model, and her edits. Only she ever names a class: no folder does."""

import importlib.util
import sys
import zlib
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..layers import Layer, Parameter
from ..training.faults import first_bad


def find_model(name: str) -> Any:
    """The class in "FILE.py:Class". The file is run as a module, and may import its neighbours."""
    file, _, class_name = name.rpartition(":")
    path = Path(file).resolve()
    if path.suffix != ".py" or not class_name.isidentifier():
        raise InputError(f"--model takes FILE.py:Class, not {name}")
    if not path.is_file():
        raise InputError(f"--model names {file}, which is no file")
    module_name = f"own_{path.stem}_{zlib.crc32(path.read_bytes()):08x}".replace(".", "_")
    if module_name not in sys.modules:  # pickle finds a class through its module
        spec: Any = importlib.util.spec_from_file_location(module_name, path)
        module = sys.modules[module_name] = importlib.util.module_from_spec(spec)
        sys.path.append(str(path.parent))
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[module_name]
            raise
    if not hasattr(sys.modules[module_name], class_name):
        raise InputError(f"{file} has no class {class_name}")
    return getattr(sys.modules[module_name], class_name)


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
