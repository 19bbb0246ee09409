"""Tables that map a transformers checkpoint to our Transformer, for import and export."""

import re
from collections.abc import Mapping
from dataclasses import MISSING, dataclass
from typing import Any, NamedTuple

import numpy as np

from ...backend import Array
from ...errors import InputError
from ...limits import MAX_CONTEXT
from ...models import Model


class Source(NamedTuple):
    """A checkpoint's tensor is these weights of ours, concatenated and perhaps transposed."""

    names: list[str]
    transposed: bool

    def join(self, ours: Mapping[str, Array]) -> Array:
        """Their tensor. `ours` may be weights or gradients."""
        joined = np.concatenate([ours[name] for name in self.names], axis=-1)
        return joined.T if self.transposed else joined

    def split(self, theirs: Array) -> dict[str, Array]:
        parts = np.split(theirs.T if self.transposed else theirs, len(self.names), axis=-1)
        return dict(zip(self.names, parts, strict=True))


class Field(NamedTuple):
    """A field of config.json, and its default."""

    name: str
    default: Any = MISSING


@dataclass(frozen=True)
class Family:
    """Of a list of values, the first is the usual one."""

    title: str
    architecture: str  # the class in transformers
    prefix: str  # of the names of all its tensors but the head's, in most files
    assumed: dict[str, list[Any]]  # fields of config.json, and the values that we implement
    needs: dict[str, list[Any]]  # our settings, and the values that it can hold
    activation: str  # the field that names it
    fields: dict[str, Field]  # by the setting of ours that has the same value
    written: dict[str, str]  # fields that are only written, and the setting that each repeats
    modules: dict[str, str]  # theirs, by the path of ours. {} is a block's number
    transposed: bool  # its linear maps are (outputs, inputs)
    stack: str = "decoder"  # the part of our model that it fills

    def read(self, config: Mapping[str, Any]) -> dict[str, Any]:
        """Our settings, from config.json."""
        for name, allowed in self.assumed.items():
            refuse_unless(name, config.get(name, allowed[0]), allowed)
        ours = {setting: held[0] for setting, held in self.needs.items()}
        for setting, (name, default) in self.fields.items():
            ours[setting] = config[name] if default is MISSING else config.get(name, default)
        if config.get(self.activation) == "relu":
            ours["activation"] = "relu"
        ours["context"] = min(ours["max_positions"], MAX_CONTEXT)
        if ours["positions"] != "learned":
            del ours["max_positions"]
        return ours | {"scale_embeddings": False}

    def config(self, c: Any) -> dict[str, Any]:
        """config.json, from our settings. No size may be None."""
        config = {"model_type": self.assumed["model_type"][0], "architectures": [self.architecture]}
        config |= {field.name: getattr(c, setting) for setting, field in self.fields.items()}
        config |= {name: getattr(c, setting) for name, setting in self.written.items()}
        activation = "relu" if c.activation == "relu" else self.assumed[self.activation][0]
        return config | {self.activation: activation}

    def tensors(self, model: Model) -> dict[str, Source]:
        """The checkpoint's tensors by name. Modules of ours that share one are in order."""
        found: dict[str, Source] = {}
        for name in model.parameters():
            stack, _, inner = name.partition(".")
            if stack != self.stack:
                continue
            path, kind = inner.replace(".linear.", ".").rsplit(".", 1)
            module = self.modules[re.sub(r"\d+", "{}", path)].format(*re.findall(r"\d+", path))
            theirs = f"{module}.bias" if kind == "bias" else f"{module}.weight"
            transposed = self.transposed and kind == "weight"
            found.setdefault(theirs, Source([], transposed)).names.append(name)
        return found


def refuse_unless(name: str, value: Any, allowed: list[Any]) -> None:
    if value not in allowed:
        choices = " or ".join(map(str, allowed))
        raise InputError(f"its {name} is {value}, and only {choices} is supported")
