"""The layer: `y, backward = layer(x, run)`, and later `dx = backward(dy)`."""

import copy
import zlib
from collections.abc import Iterable, Iterator, Mapping
from difflib import get_close_matches
from fnmatch import fnmatchcase
from typing import Any, Self, get_args

import numpy as np

from ..backend import Array, aligned_empty, array_module, like, load_device, to_host
from ..errors import InputError
from ..limits import MAX_PARAMETERS
from ..packing import Packing
from .parameters import Parameter, Role, Tensors
from .run import Backward as Backward
from .run import Run


class Layer:
    """Holds configuration, parameters and other layers, and nothing that belongs to one pass.

    A subclass sets its `Parameter`s and layers as attributes, alone or in lists and dicts, and
    writes `forward`.
    """

    path = ""  # such as "decoder.blocks.0.attention"
    site = 0  # a hash of the path, which gives each layer its own random numbers
    whole_batch = False  # true if it takes statistics over a batch, which then is not sharded
    learns = True  # false if none of its parameters, or its inner layers', is trained
    weights: Tensors  # on the layer that was initialised
    _paths: frozenset[str] = frozenset()  # of its model. Layers initialised together share one set.

    def forward(self, x: Any, run: Run) -> tuple[Array, Backward]:
        raise NotImplementedError

    def packing_after(self, packing: Packing) -> Packing:
        """Where the sequences lie in the output. Only a layer that resizes them has to say."""
        return packing

    def __call__(self, x: Any, run: Run) -> tuple[Array, Backward]:
        if run.trace is not None:
            y, backward = run.trace(self, x, run)
        elif run.cache is not None:
            y, backward = run.cache.call(self, x, run)
        else:
            y, backward = self.forward(x, run)
        for hook in run.hooks:
            self._check_hook(hook.layer)
            if hook.is_on(self):
                y, backward = hook(y, backward)
        return y, backward

    def _check_hook(self, hooked: "Layer | str") -> None:
        """A hook may be anywhere in the model that this layer is a part of, but not outside it."""
        if isinstance(hooked, str):
            if self._paths and hooked not in self._paths:
                (nearest,) = get_close_matches(hooked, self._paths, 1, 0)
                raise InputError(f"no layer has the hook's path {hooked!r}; {nearest!r} is nearest")
            if not (self._paths or any(layer._paths for layer in self.layers().values())):
                raise InputError(f"{type(self).__name__} has no path: call the model's repack()")
            return
        # A layer that was added after `initialize` has no paths, so only the root can judge it.
        foreign = hooked._paths is not self._paths and (hooked._paths or "weights" in vars(self))
        if self._paths and foreign and hooked not in self.layers().values():
            raise InputError(
                f"the hooked {hooked.path or type(hooked).__name__} is not in this model: a "
                "copy has layers of its own, so name the layer by its path"
            )

    # What lies inside

    def members(self) -> Iterator[tuple[str, Any]]:
        """This layer's attributes, with list and dict items named "name.0" and "name.key"."""
        for name, value in vars(self).items():
            yield from _spelt_out(name, value)

    def layers(self) -> dict[str, "Layer"]:
        """This layer, under "", and every layer inside it, by path."""
        found: dict[Layer, str] = {self: ""}
        for name, member in self.members():
            if isinstance(member, Layer):
                for path, layer in member.layers().items():
                    found.setdefault(layer, f"{name}.{path}".rstrip("."))
        return {path: layer for layer, path in found.items()}

    def _uses(self) -> Iterator[tuple[str, Parameter]]:
        """Every parameter by path. A tied one comes under each of its names."""
        for path, layer in self.layers().items():
            for name, member in layer.members():
                if isinstance(member, Parameter):
                    yield f"{path}.{name}".lstrip("."), member

    def parameters(self) -> dict[str, Parameter]:
        """Every parameter by name, in the order of the flat buffer. A tied one comes once."""
        names: dict[Parameter, str] = {}
        for name, parameter in self._uses():
            names.setdefault(parameter, name)
        ordered = sorted(names, key=lambda p: (p.frozen, get_args(Role).index(p.role)))
        return {names[parameter]: parameter for parameter in ordered}

    def parameter_count(self) -> int:
        """The number of weights. This allocates nothing, and refuses a model past the limit."""
        size = sum(parameter.size for parameter in self.parameters().values())
        if size > MAX_PARAMETERS:
            raise InputError(f"the model has {size:,} parameters; the limit is {MAX_PARAMETERS:,}")
        return size

    def replace(self, changes: Mapping["Layer", "Layer"]) -> None:
        """Replace layers inside this one, as {old: new}. A new layer may wrap the old one."""
        for layer in self.layers().values():
            _swapped(vars(layer), changes)

    # The flat buffer of weights

    def initialize(self, seed: int = 0, dtype: Any = np.float32, device: str = "cpu") -> Self:
        """Initialise the weights at random. A seed gives the same ones on any dtype and device."""
        for parameter in self.parameters().values():
            parameter.value = None
        return self.repack(seed, dtype, device)

    def repack(self, seed: int = 0, dtype: Any = None, device: str | None = None) -> Self:
        """Move the weights into a new flat buffer, and initialise those that have no value yet.

        Call this after adding or replacing a layer that has parameters.
        """
        old = {parameter: parameter.value for parameter in self.parameters().values()}
        sample = next((value for value in old.values() if value is not None), np.zeros(0, "f"))
        xp = array_module(sample) if device is None else load_device(device)
        self.bind(aligned_empty((self.parameter_count(),), dtype or sample.dtype))
        for parameter, value in old.items():
            if value is not None:
                parameter.value[...] = to_host(value)
        self.draw(seed, [parameter.name for parameter, value in old.items() if value is None])
        return self.bind(xp.asarray(self.weights.flat))

    def is_packed(self) -> bool:
        """Whether `weights` holds exactly this layer's parameters, so that it needs no `repack`."""
        weights, parameters = vars(self).get("weights"), self.parameters()
        if not isinstance(weights, Tensors) or list(weights) != list(parameters):
            return False
        return all(p.value is weights[name] for name, p in parameters.items())

    def draw(self, seed: int, names: Iterable[str]) -> None:
        """Give these parameters their starting values."""
        rng, parameters = np.random.default_rng(seed), self.parameters()
        for p in map(parameters.__getitem__, names):
            p.value[...] = like(p.mean + p.std * rng.standard_normal(p.shape, np.float32), p.value)

    def bind(self, flat: Array) -> Self:
        """Use `flat` as the buffer of weights."""
        parameters = self.parameters()
        if "weights" in parameters:
            raise InputError("`weights` names a layer's whole buffer: rename the parameter")
        paths = frozenset(self.layers())
        for path, layer in reversed(self.layers().items()):  # inner layers first
            layer._paths = paths
            layer.path = path
            layer.site = zlib.crc32(path.encode())
            layer.learns = any(_learns(member) for _, member in layer.members())
            if isinstance(vars(layer).get("weights"), Tensors):  # it was initialised on its own
                del layer.weights
        self.weights = Tensors({name: p.shape for name, p in parameters.items()}, flat)
        for name, parameter in parameters.items():
            parameter.name = name
            parameter.value = self.weights[name]
        return self

    def freeze(self, pattern: str) -> Self:
        """Train no parameter at or under these paths, as in "encoder,*.embed,*.blocks.[01]"."""
        uses = list(self._uses())
        for part in map(str.strip, pattern.split(",")):
            found = [p for name, p in uses if fnmatchcase(f"{name}.", f"{part}.*")]
            if not found:
                raise InputError(f"freeze={part} matches no parameter; one is named {uses[0][0]}")
            for parameter in found:
                parameter.frozen = True
        return self.repack() if hasattr(self, "weights") else self

    def zero_grads(self) -> Tensors:
        """Zeros for each parameter that is not frozen. Those lie first in the flat buffer."""
        trained = {name: p for name, p in self.parameters().items() if not p.frozen}
        size = sum(parameter.size for parameter in trained.values())
        flat = array_module(self.weights.flat).zeros(size, self.weights.flat.dtype)
        return Tensors({name: parameter.shape for name, parameter in trained.items()}, flat)

    # Copies

    def copy(self, dtype: Any = None, device: str | None = None) -> Self:
        """An independent copy, perhaps with another dtype or on another device."""
        values = [parameter.value for parameter in self.parameters().values()]
        if any(value is None for value in values):
            raise InputError("the layer has no weights yet: call its initialize() first")
        shared = {id(value): value for value in values}  # until `repack` copies them
        bare = copy.copy(self)
        vars(bare).pop("weights", None)
        return copy.deepcopy(bare, shared).repack(0, dtype, device)

    def __copy__(self) -> Self:
        """A second layer with the same members and weights."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __getstate__(self) -> dict[str, Any]:
        """The flat buffer is left out, as pickle and deepcopy would not keep views into it."""
        return {name: None if isinstance(v, Tensors) else v for name, v in vars(self).items()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if state.get("weights", ...) is None:
            self.repack()


def _learns(member: Any) -> bool:
    if isinstance(member, Parameter):
        return not member.frozen
    return isinstance(member, Layer) and member.learns


def _spelt_out(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, list | tuple | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _spelt_out(f"{name}.{key}", item)
    else:
        yield name, value


def _swapped(value: Any, changes: Mapping[Layer, Layer]) -> Any:
    """`value` with new layers for old. Lists and dicts change in place."""
    if isinstance(value, dict):
        value.update({key: _swapped(item, changes) for key, item in value.items()})
    elif isinstance(value, list):
        value[:] = [_swapped(item, changes) for item in value]
    elif type(value) is tuple:
        return tuple(_swapped(item, changes) for item in value)
    return changes.get(value, value) if isinstance(value, Layer) else value
