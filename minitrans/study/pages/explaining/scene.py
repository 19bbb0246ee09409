"""A traced call as an `Operation`: labelled arrays, and the equations that its layer states."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from .... import ops
from ....backend import Array, Ids
from ....compiler.plan import is_foreign
from ....layers import Layer, Parameter
from ...checks import check_call
from ...tracing import LayerCall
from ..example import Namer
from .formulas import WHOLE, Axis, Grid, Role
from .steps import Operation, parse, renamed

_MOST_SLICES = 7  # of a parameter with three axes, such as a convolution's taps, to show one by one


@dataclass
class Side:
    """The encoder's tokens, or the decoder's."""

    tokens: Axis
    names: Namer
    ids: Ids  # those to show of a large vocabulary

    def vocabulary(self, size: int) -> Axis:
        wanted = range(size) if size <= WHOLE else self.ids.clip(max=size - 1).tolist()
        ids = tuple(dict.fromkeys(wanted))
        return Axis(size, ids, tuple(self.names(np.array(ids))), words=True)


def statement(layer: Layer) -> str:
    """The text with a layer's equations. It is not inherited past a `forward` of the user's."""
    kind: Any
    for kind in type(layer).__mro__:
        text = kind.equations(layer) if "equations" in vars(kind) else kind.__doc__ or ""
        if parse(text) or ("forward" in vars(kind) and is_foreign(kind.forward)):
            return text
    return ""


def child_name(parent: LayerCall, child: LayerCall) -> str:
    """The attribute `gates[0]` is "gates_0" in an equation."""
    return re.sub(r"\W", "_", child.layer.path.removeprefix(parent.layer.path).lstrip("."))


@dataclass
class Scene:
    """Gives the arrays of a call their labels."""

    root: Layer
    head: int
    closed: set[Layer]
    source: Side | None = None
    target: Side | None = None
    axes: dict[str, Axis] = field(default_factory=dict)  # "source", "target" and "output"
    # By call, and "inputs" or "outputs": the columns to show, if they are not the first few.
    columns: dict[tuple[LayerCall, str], Axis | None] = field(default_factory=dict)
    # By call, the title and the symbols that its parent gives it.
    roles: dict[LayerCall, tuple[str, Mapping[str, str]]] = field(default_factory=dict)
    # The parts of the memory's gradient that the steps so far show.
    memory_terms: list[tuple[LayerCall, Grid]] = field(default_factory=list)

    def side(self, call: LayerCall) -> Side | None:
        encodes = call.reads_memory or call.layer.path.startswith("encoder")
        return self.source if encodes else self.target

    def axis(self, call: LayerCall, name: str, size: int) -> Axis:
        """The axis of that name, if there is one of that size. Any other is numbered."""
        if name == "tokens":
            fitting = (axis for axis in self._rows(call, size) if axis.size == size)
            return next(fitting, Axis.numbered(size, range(min(size, 32))))
        if name == "positions":
            return Axis.numbered(size, self.axis(call, "tokens", len(call.input)).shown)
        if name == "vocabulary":
            side, ids = self.side(call), np.unique(call.input.clip(max=size - 1))
            return side.vocabulary(size) if side else Axis.numbered(size, ids.astype(int).tolist())
        found = self.columns.get((call, name)) or self.axes.get(name)
        return found if found and found.size == size else Axis.numbered(size)

    @cached_property
    def _declaring(self) -> list[Any]:
        return [layer for layer in self.root.layers().values() if hasattr(type(layer), "row_axes")]

    def _rows(self, call: LayerCall, count: int) -> Iterable[Axis]:
        """What the rows of an array may be, the likeliest first."""
        yield from (side.tokens for side in (self.side(call), self.source, self.target) if side)
        for layer in self._declaring:
            outer, inner = layer.row_axes[0], self.axes.get(layer.row_axes[1])
            if inner and call.layer in layer.layers().values():
                yield Axis.of_pairs(self.axis(call, outer, count // inner.size), inner)

    def grid(self, call: LayerCall, values: Array, axes: str, role: Role = "value") -> Grid:
        """`axes` names those of a matrix. An array with more is folded into the rows."""
        values = np.atleast_1d(values)
        values = values.reshape(-1, values.shape[-1]) if values.ndim > 2 else values
        sizes = zip(axes.split(), values.shape, strict=False)
        return Grid(values, tuple(self.axis(call, name, size) for name, size in sizes), role)

    def entering(self, call: LayerCall, name: str = "x") -> dict[str, Grid]:
        """The call's input, and its gradient."""
        return self._pair(call, name, call.input, call.dinput, "tokens inputs")

    def leaving(self, call: LayerCall, name: str = "y") -> dict[str, Grid]:
        return self._pair(call, name, call.output, call.doutput, "tokens outputs")

    def _pair(
        self, call: LayerCall, name: str, values: Any, grad: Any, axes: str, role: Role = "value"
    ) -> dict[str, Grid]:
        grids = {}
        if isinstance(values, np.ndarray):
            grids[name] = self.grid(call, values, axes, role)
        if isinstance(grad, np.ndarray):
            grids[f"d{name}"] = self.grid(call, grad, axes, "gradient")
        return grids

    def _weight(self, call: LayerCall, name: str, p: Parameter, axes: str) -> dict[str, Grid]:
        """A parameter, its gradient, and what that held before this call."""
        slices: dict[str, Any] = {name: ...}
        if len(p.shape) == 3 and p.shape[0] <= _MOST_SLICES:
            slices = {f"{name}_{j}": j for j in range(p.shape[0])}
        before, after = call.grads.get(p, (None, None))
        grids: dict[str, Grid] = {}
        for symbol, j in slices.items():
            grad = None if after is None else after[j]
            grids |= self._pair(call, symbol, p.value[j], grad, axes, "weight")
            if before is not None:
                earlier = self.grid(call, before[j], axes, "gradient")
                grids[f"d{symbol}_before"] = replace(earlier, about="from this weight's other use")
        return grids

    def operation(self, call: LayerCall, checked: LayerCall | None = None) -> Operation:
        """Every array that the layer's equations may name. Its check is that of `checked`."""
        layer, kind = call.layer, type(call.layer)
        grids = self.entering(call) | self.leaving(call)
        for child in call.inside:
            grids |= self.entering(child, f"x_{child_name(call, child)}")
            grids |= self.leaving(child, f"y_{child_name(call, child)}")
        if call.run.memory:
            grids["memory"] = self.grid(call, call.run.memory.states, "source features")
        declared = getattr(kind, "array_axes", {})
        for name, p in layer.members():
            if isinstance(p, Parameter) and p.role != "statistic":
                axes = declared.get(name, "inputs outputs" if len(p.shape) > 1 else "outputs")
                grids |= self._weight(call, f"{name}′" if name in grids else name, p, axes)
        maps = kind.token_maps(layer, call.input, call.run) if hasattr(kind, "token_maps") else {}
        usual = " ".join(getattr(kind, "row_axes", ["tokens", "inputs"]))
        for name, values in maps.items():
            grids |= self._pair(call, name, values, None, declared.get(name, usual))

        title, given = self.roles.get(call, (kind.__name__, {}))
        own = getattr(kind, "symbols", {})
        symbols = {**own, **given}
        text = renamed(statement(layer), {own.get(name, name): to for name, to in given.items()})
        constants = {
            renamed(name, symbols): value
            for name, value in (vars(layer) | maps).items()
            if value is None or type(value) in (int, float)
        }
        op = "".join(re.findall(r"`ops\.(\w+)`", text)[:1])
        sources = getattr(ops, op, call.forward), getattr(ops, f"{op}_backward", call.forward)
        equations, check = parse(text, constants), check_call(checked or call)
        derived = [name for name in maps if renamed(name, symbols) in equations]
        return Operation(title, layer.path, grids, equations, sources, check, symbols, derived)
