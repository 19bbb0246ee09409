"""The layer: `y, backward = layer(x, run)`, and later `dx = backward(dy)`."""

import copy
import zlib
from collections.abc import Callable, Iterator
from typing import Any, Self, TypeAlias, get_args

import numpy as np

from ..backend import Array, aligned_empty, array_module, load_device, to_host
from ..errors import InputError
from ..limits import MAX_PARAMETERS
from .parameters import Parameter, Role, Tensors
from .run import Run

Backward: TypeAlias = Callable[[Array], Array]


class Layer:
    """Holds configuration, parameters and other layers, and nothing that belongs to one pass.

    A subclass sets its `Parameter`s and layers as attributes, and writes `forward`.
    """

    path = ""  # such as "decoder.blocks.0.attention"
    site = 0  # a hash of the path, which gives each layer its own random numbers
    whole_batch = False  # true if it takes statistics over a batch, which then is not sharded
    weights: Tensors  # on the layer that was initialised

    def forward(self, x: Any, run: Run) -> tuple[Array, Backward]:
        raise NotImplementedError

    def __call__(self, x: Any, run: Run) -> tuple[Array, Backward]:
        return self.forward(x, run) if run.trace is None else run.trace(self, x, run)

    def members(self) -> Iterator[tuple[str, Any]]:
        """This layer's attributes, with lists spelt out as "name.0", "name.1", ..."""
        for name, value in vars(self).items():
            if isinstance(value, list | tuple):
                yield from ((f"{name}.{i}", item) for i, item in enumerate(value))
            else:
                yield name, value

    def layers(self) -> dict[str, "Layer"]:
        """This layer, under "", and every layer inside it, by path."""
        found: dict[Layer, str] = {self: ""}
        for name, member in self.members():
            if isinstance(member, Layer):
                for path, layer in member.layers().items():
                    found.setdefault(layer, f"{name}.{path}".rstrip("."))
        return {path: layer for layer, path in found.items()}

    def parameters(self) -> dict[str, Parameter]:
        """Every parameter by name, in the order of the flat buffer. A tied one comes once."""
        found: dict[Parameter, str] = {}
        for path, layer in self.layers().items():
            for name, member in layer.members():
                if isinstance(member, Parameter):
                    found.setdefault(member, f"{path}.{name}".lstrip("."))
        return {found[p]: p for p in sorted(found, key=lambda p: get_args(Role).index(p.role))}

    def parameter_count(self) -> int:
        """The number of weights. This allocates nothing, and refuses a model past the limit."""
        size = sum(parameter.size for parameter in self.parameters().values())
        if size > MAX_PARAMETERS:
            raise InputError(f"the model has {size:,} parameters; the limit is {MAX_PARAMETERS:,}")
        return size

    def initialize(self, seed: int = 0, dtype: Any = np.float32, device: str = "cpu") -> Self:
        """Draw the weights. A seed gives the same ones for every dtype and device."""
        rng = np.random.default_rng(seed)
        self.bind(aligned_empty((self.parameter_count(),), dtype))
        for p in self.parameters().values():
            p.value[...] = p.mean + p.std * rng.standard_normal(p.shape, np.float32)
        return self.bind(load_device(device).asarray(self.weights.flat))

    def bind(self, flat: Array) -> Self:
        """Use `flat` as the buffer of weights."""
        parameters = self.parameters()
        if "weights" in parameters:
            raise InputError("a layer's `weights` are all of them: give the parameter another name")
        self.weights = Tensors({name: p.shape for name, p in parameters.items()}, flat)
        for name, parameter in parameters.items():
            parameter.name, parameter.value = name, self.weights[name]
        for path, layer in self.layers().items():
            layer.path, layer.site = path, zlib.crc32(path.encode())
        return self

    def copy(self, dtype: Any = None, device: str | None = None) -> Self:
        """An independent copy, perhaps with another dtype or on another device."""
        parameters = self.parameters().values()
        if any(parameter.value is None for parameter in parameters):
            raise InputError("the layer has no weights yet: call its initialize() first")
        values = [parameter.value for parameter in parameters] or [np.zeros(0, np.float32)]
        xp = array_module(values[0]) if device is None else load_device(device)
        flat = np.concatenate([to_host(value).ravel() for value in values], dtype=dtype)
        skipped = [*values, getattr(self, "weights", None)]
        return copy.deepcopy(self, {id(item): None for item in skipped}).bind(xp.asarray(flat))


class Sequential(Layer):
    """One layer after another, and so their backward passes in the opposite order."""

    def __init__(self, *layers: Layer, **named: Layer | None) -> None:
        self.steps = {str(i): layer for i, layer in enumerate(layers)}
        self.steps |= {name: layer for name, layer in named.items() if layer is not None}

    def members(self) -> Iterator[tuple[str, Any]]:
        return iter(self.steps.items())

    def forward(self, x: Any, run: Run) -> tuple[Array, Backward]:
        backwards = []
        for layer in self.steps.values():
            x, layer_backward = layer(x, run)
            if run.grads is not None:  # otherwise the activations can go at once
                backwards.append(layer_backward)

        def backward(dy: Array) -> Array:
            run.require_grads()
            for layer_backward in reversed(backwards):
                dy = layer_backward(dy)
            return dy

        return x, backward
