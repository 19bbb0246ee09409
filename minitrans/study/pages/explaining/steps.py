"""What the page is made of: parts of a diagram, each with a step forward and a step back."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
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
_NAME = re.compile(r"[^\W\d]\w*")


@dataclass(frozen=True)
class Rule:
    """How a step is told. Without formulas, it names the grids that it reads and writes."""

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

    def _rename(self, words: str) -> str:
        names = {f"d{old}": f"d{new}" for old, new in self.renamed.items()} | dict(self.renamed)
        return _NAME.sub(lambda found: names.get(found[0], found[0]), words)

    def _lines(self, rule: Rule) -> Iterable[str]:
        for line in filter(None, map(str.strip, rule.formulas.splitlines())):
            left, right = line.split(" = ")
            name, bracket, indices = left.partition("[")
            if f"{name}_before" in self.grids:  # gradients accumulate
                right = f"{name}_before{bracket}{indices} + {right}"
            if name in self.grids or not name.startswith("d"):  # a layer may have no bias
                yield self._rename(f"{left} = {right}")

    def step(self, rule: Rule) -> PageStep:
        given = {self._rename(name): grid for name, grid in self.grids.items()}
        grids, lines = dict(given), list(self._lines(rule))
        formulas = [Formula(line, grids, self.lookups) for line in lines]
        made = [formula.name for formula in formulas]
        named = [*map(self._rename, rule.reads), *_NAME.findall(" ".join(lines))]
        reads = [name for name in dict.fromkeys(named) if name in given and name not in made]
        writes = [name for name in [*made, *map(self._rename, rule.writes)] if name in given]
        working = [name for name in made if name not in given]
        words = self._rename(rule.equation), rule.note, rule.source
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
    source: Side | None = None
    target: Side | None = None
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
        sides = (side for side in (self.side(call), self.source, self.target) if side)
        fitting = (side.tokens for side in sides if side.tokens.size == len(values))
        rows = next(fitting, Axis.numbered(len(values), range(min(len(values), 32))))
        if values.ndim == 1:
            return Grid(values, (rows,), role)
        return Grid(values, (rows, columns or Axis.numbered(values.shape[1])), role)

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
