"""What the page is made of: parts of a diagram, each with a step forward and a step back."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from ....backend import Array, Ids
from ....layers import Layer, Parameter
from ...checking.verdict import Check
from ...checks import check_call
from ...tracing import LayerCall
from ..example import Namer
from .formulas import WHOLE, Axis, Formula, Grid, Role

Shape = Literal["box", "fork", "join", "plain", "group", "row", "residual"]
NAME = re.compile(r"[^\W\d]\w*")


@dataclass(frozen=True)
class Rule:
    """What a step shows. `reads` and `writes` name any arrays that its formulas do not."""

    equation: str  # "^T" is raised, and "_q" lowered
    note: str
    source: Any  # the function that computes it
    formulas: str = ""
    reads: Iterable[str] = ()
    writes: Iterable[str] = ()


@dataclass(eq=False)
class PageStep:
    title: str
    path: str
    equation: str
    note: str
    source: Any
    grids: dict[str, Grid]
    reads: list[str]
    working: list[str]
    writes: list[str]
    formulas: list[Formula]
    check: Check | None = None
    cone: dict[str, Any] | None = None


@dataclass
class Part:
    label: str
    shape: Shape = "box"
    forward: PageStep | None = None
    backward: PageStep | None = None
    inside: list["Part"] = field(default_factory=list)

    def walk(self) -> list["Part"]:
        return [self, *(part for child in self.inside for part in child.walk())]


@dataclass
class Operation:
    """The arrays of one operation, under the names that its rules use."""

    title: str
    path: str
    grids: dict[str, Grid]
    check: Check | None = None
    lookups: Mapping[str, Ids] = field(default_factory=dict)
    renamed: Mapping[str, str] = field(default_factory=dict)  # {"y": "q"} also makes dy "dq"

    def part(
        self, label: str, forward: Rule | None, backward: Rule | None, shape: Shape = "box"
    ) -> Part:
        has_gradients = any(grid.role == "gradient" for grid in self.grids.values())
        ahead = self.step(forward) if forward else None
        back = self.step(backward) if backward and has_gradients else None
        return Part(label, shape, ahead, back if back and back.writes else None)

    def rename(self, words: str) -> str:
        forms = "{}", "d{}", "d{}_before"
        names = {f.format(old): f.format(new) for old, new in self.renamed.items() for f in forms}
        return NAME.sub(lambda found: names.get(found[0], found[0]), words)

    def arrays(self) -> dict[str, Grid]:
        """The grids, under the names that the page shows."""
        return {self.rename(name): grid for name, grid in self.grids.items()}

    def _lines(self, rule: Rule, given: dict[str, Grid]) -> Iterable[str]:
        for line in filter(None, map(str.strip, self.rename(rule.formulas).splitlines())):
            left, right = line.split(" = ")
            name, bracket, indices = left.partition("[")
            if f"{name}_before" in given:  # gradients accumulate
                right = f"{name}_before{bracket}{indices} + {right}"
            if name in given or not name.startswith("d"):  # a layer may have no bias
                yield f"{left} = {right}"

    def step(self, rule: Rule) -> PageStep:
        given = self.arrays()
        grids, lines = dict(given), list(self._lines(rule, given))
        formulas = [Formula(line, grids, self.lookups) for line in lines]
        defined = [formula.name for formula in formulas]
        made = dict.fromkeys([*defined, *map(self.rename, rule.writes)])
        named = dict.fromkeys([*map(self.rename, rule.reads), *NAME.findall(" ".join(lines))])
        reads = [name for name in named if name in given and name not in made]
        writes = [name for name in made if name in given]
        working = [name for name in defined if name not in given]
        words = self.rename(rule.equation), rule.note, rule.source
        return PageStep(
            self.title, self.path, *words, grids, reads, working, writes, formulas, self.check
        )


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


@dataclass
class Scene:
    """Gives the arrays of a call their labels."""

    root: Layer
    head: int
    closed: set[Layer]
    dmemory: dict[Layer, Array]  # what each layer added to the gradient of the encoder's output
    source: Side | None = None
    target: Side | None = None
    axes: dict[str, Axis] = field(default_factory=dict)  # by the names that `row_axes` may use
    memory_terms: dict[str, Grid] = field(default_factory=dict)  # as the steps so far show them
    # Where the first few features are not the ones to show:
    input_columns: dict[LayerCall, Axis | None] = field(default_factory=dict)
    output_columns: dict[LayerCall, Axis | None] = field(default_factory=dict)

    def side(self, call: LayerCall) -> Side | None:
        encodes = call.reads_memory or call.layer.path.startswith("encoder")
        return self.source if encodes else self.target

    def grid(
        self, call: LayerCall, values: Array, columns: Axis | None = None, role: Role = "value"
    ) -> Grid:
        """A row for each token. Further axes are folded into the rows."""
        values = np.asarray(values)
        if values.ndim > 2 or not values.ndim:
            values = values.reshape(-1, values.shape[-1] if values.ndim else 1)
        fitting = (axis for axis in self._row_axes(call, len(values)) if axis.size == len(values))
        rows = next(fitting, Axis.numbered(len(values), range(min(len(values), 32))))
        if values.ndim == 1:
            return Grid(values, (rows,), role)
        return Grid(values, (rows, columns or Axis.numbered(values.shape[1])), role)

    @cached_property
    def _declaring(self) -> list[Any]:
        return [layer for layer in self.root.layers().values() if hasattr(type(layer), "row_axes")]

    def _row_axes(self, call: LayerCall, count: int) -> Iterable[Axis]:
        """What the rows of an array may be, the likeliest first."""
        yield from (side.tokens for side in (self.side(call), self.source, self.target) if side)
        for layer in self._declaring:
            if call.layer in layer.layers().values() and (
                inner := self.axes.get(layer.row_axes[1])
            ):
                yield Axis.of_pairs(*self.map_axes(layer, (count // inner.size, inner.size)))

    def map_axes(self, layer: Any, shape: tuple[int, ...]) -> tuple[Axis, ...]:
        """The layer's `row_axes`. One that is not a sentence's tokens is numbered."""
        pairs = zip(layer.row_axes, shape, strict=True)
        return tuple(self.axes.get(name) or Axis.numbered(size) for name, size in pairs)

    def memory_grid(self, values: Array, role: Role = "value") -> Grid:
        axes = tuple(map(Axis.numbered, values.shape))
        fits = self.source and self.source.tokens.size == len(values)
        return Grid(values, (self.axes["source"], axes[1]) if fits else axes, role)

    def memory_term(self, call: LayerCall, grid: Grid) -> Grid:
        """Note that the call's step shows this part of the gradient of the encoder's output."""
        name = re.sub(r"\W", "_", f"dx_{call.name}")
        name += f"_{len(self.memory_terms)}" if name in self.memory_terms else ""
        self.memory_terms[name] = replace(grid, about=call.layer.path.removeprefix("decoder."))
        return grid

    def entering(self, call: LayerCall, name: str = "x") -> dict[str, Grid]:
        """The call's input, and its gradient."""
        return self._pair(call, name, call.input, call.dinput, self.input_columns.get(call))

    def leaving(self, call: LayerCall, name: str = "y") -> dict[str, Grid]:
        return self._pair(call, name, call.output, call.doutput, self.output_columns.get(call))

    def _pair(
        self, call: LayerCall, name: str, values: Any, grad: Any, columns: Axis | None
    ) -> dict[str, Grid]:
        grids = {}
        if isinstance(values, np.ndarray):
            grids[name] = self.grid(call, values, columns)
        if isinstance(grad, np.ndarray):
            grids[f"d{name}"] = self.grid(call, grad, columns, "gradient")
        return grids


def operation(title: str, call: LayerCall, scene: Scene) -> Operation:
    """A layer's call, with its input as x and its output as y."""
    grids = scene.entering(call) | scene.leaving(call)
    return Operation(title, call.layer.path, grids, check_call(call))


def weight_grids(
    call: LayerCall, name: str, parameter: Parameter | None, axes: tuple[Axis, ...], part: Any = ...
) -> dict[str, Grid]:
    """A parameter or a `part` of it, its gradient, and what that held before this call."""
    if parameter is None:
        return {}
    shape = [axis.size for axis in axes]
    grids = {name: Grid(parameter.value[part].reshape(shape), axes, "weight")}
    before, after = call.grads.get(parameter, (None, None))
    if after is not None:
        grids[f"d{name}"] = Grid(after[part].reshape(shape), axes, "gradient")
    if before is not None:
        about = "from this weight's other use"
        grids[f"d{name}_before"] = Grid(before[part].reshape(shape), axes, "gradient", about)
    return grids
