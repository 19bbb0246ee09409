"""How a checkpoint of transformers' maps on to our Transformer, and back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...backend import Array
from ...errors import InputError
from ...models.transformer import TransformerSettings


class Source(NamedTuple):
    """One of their tensors is these of ours side by side, perhaps transposed."""

    names: list[str]
    transposed: bool = False

    def join(self, ours: Mapping[str, Array]) -> Array:
        """Their tensor. `ours` may be weights or gradients."""
        joined = np.concatenate([ours[name] for name in self.names], axis=-1)
        return joined.T if self.transposed else joined

    def split(self, theirs: Array) -> dict[str, Array]:
        parts = np.split(theirs.T if self.transposed else theirs, len(self.names), axis=-1)
        return dict(zip(self.names, parts, strict=True))


@dataclass(frozen=True)
class Family:
    title: str
    prefix: str  # of the names of all its tensors but the head's, in most files
    assumed: Mapping[str, list[Any]]  # fields of config.json and the values that we implement
    settings: Callable[[Mapping[str, Any]], dict[str, Any]]  # ours, from config.json
    tensors: Callable[[TransformerSettings], dict[str, Source]]
    needs: Mapping[str, list[Any]]  # our settings, and the values that it can hold
    config: Callable[[TransformerSettings], dict[str, Any]]  # the way back: no size may be None

    def read(self, config: Mapping[str, Any]) -> dict[str, Any]:
        """Our settings. A field that is absent counts as the first value that we implement."""
        for name, allowed in self.assumed.items():
            refuse_unless(name, config.get(name, allowed[0]), allowed)
        return self.settings(config)


def refuse_unless(name: str, value: Any, allowed: list[Any]) -> None:
    if value not in allowed:
        choices = " or ".join(map(str, allowed))
        raise InputError(f"its {name} is {value}, and only {choices} is supported")
