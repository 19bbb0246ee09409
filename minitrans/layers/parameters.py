"""Parameters, and the one flat buffer that holds them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from ..backend import Array, array_module

# The buffer is in this order, so that the optimiser treats each role in one pass.
# A "statistic" is saved with the weights, but no gradient changes it.
# Frozen parameters of any role come last.
Role = Literal["matrix", "table", "vector", "statistic"]


@dataclass(eq=False)
class Parameter:
    """Starts as mean + std * normal noise. `value` is a view of its model's flat buffer."""

    shape: tuple[int, ...]
    role: Role = "vector"
    mean: float = 0.0
    std: float = 0.0
    frozen: bool = field(init=False, default=False)  # see `Layer.freeze`
    fixed: Sequence[tuple[slice, ...]] = field(init=False, default=())  # parts that do not learn
    name: str = field(init=False, default="")
    value: Array = field(init=False, default=None, repr=False)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Tensors(Mapping[str, Array]):
    """Named views of one flat array: all of a model's weights, or all of their gradients."""

    def __init__(self, shapes: Mapping[str, tuple[int, ...]], flat: Array) -> None:
        self.shapes, self.flat = shapes, flat
        self.spans: dict[str, slice] = {}
        offset = 0
        for name, shape in shapes.items():
            self.spans[name] = slice(offset, offset := offset + math.prod(shape))
        self._views = {name: flat[span].reshape(shapes[name]) for name, span in self.spans.items()}

    def __getitem__(self, name: str) -> Array:
        return self._views[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._views)

    def __len__(self) -> int:
        return len(self._views)

    def zeros_like(self) -> "Tensors":
        return Tensors(self.shapes, array_module(self.flat).zeros_like(self.flat))
