"""From equations over named arrays to the steps of the page.

Equations are written one to a line, as docs/explain.md sets out. The prose after one is its note.
"""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import pairwise, takewhile
from typing import Any, Literal

from ...checking.verdict import Check
from .formulas import Formula, Grid

type Shape = Literal["box", "fork", "join", "plain", "group", "row", "residual"]
type Equations = dict[str, tuple[str, str]]  # each with its note, by the name that it defines

NAME = re.compile(r"(?<![\w∂])[^\W\d]\w*")
_EQUATION = re.compile(r"(\w+)(\[[^=]*\])? \+?= ")
_CHAIN_RULE = "By the chain rule, a gradient is a transposed Jacobian times the output's gradient."
_TYPESET = {  # from Python's notation to a textbook's. The page raises "^T" and lowers "_q".
    r"sum\((\w+), (\w+)\)": r"Σ_\1 \2",
    r"sum\((\w+), ": r"Σ_\1 (",
    r"mean\(\w+, ": "mean(",
    r"sqrt\(": "√(",
    r" \*\* ": "^",
    r"\.T\b": "^T",
    r" @": "",
    r"(\.\d{6})\d+": r"\1",
    r"(\]|\b[\d.]+) \* ": r"\1 ",
    r"\*": "⊙",
    r"-": "−",
}


@dataclass(eq=False)
class PageStep:
    title: str
    path: str
    equation: str
    note: str
    source: Any  # the function that computes it
    grids: dict[str, Grid]
    reads: list[str]
    working: list[str]
    writes: list[str]
    formulas: list[Formula]
    check: Check | None = None
    cone: dict[str, Any] | None = None


@dataclass
class Part:
    """A piece of the diagram."""

    label: str
    shape: Shape = "box"
    forward: PageStep | None = None
    backward: PageStep | None = None
    inside: list["Part"] = field(default_factory=list)

    def walk(self) -> list["Part"]:
        return [self, *(part for child in self.inside for part in child.walk())]


def renamed(text: str, symbols: Mapping[str, str]) -> str:
    """{"y": "q"} also makes dy "dq", and y_0 "q_0"."""
    pattern = rf"\b(d?)({'|'.join(symbols)})((?:_\d+)?(?:_before)?)\b"
    return re.sub(pattern, lambda m: m[1] + symbols.get(m[2], m[2]) + m[3], text)


def parse(text: str, constants: Mapping[str, float | None] | None = None) -> Equations:
    """A constant's name gives way to its value. A term that is None is left out."""
    paragraphs = re.sub(r"(?m)^ +|`", "", text).strip().split("\n\n")
    found = {}
    for paragraph, following in pairwise([*paragraphs, ""]):
        for line in takewhile(_EQUATION.match, paragraph.splitlines()):
            equation, _, note = line.partition(". ")
            for name, value in (constants or {}).items():
                if value is None:
                    equation = re.sub(rf" [+-] {name}\b(\[t\])?", "", equation)
                else:
                    equation = re.sub(rf"\b{name}\b", str(value), equation).replace(" 1.0 *", "")
            note = note or ("" if _EQUATION.match(following) else following)
            found[NAME.findall(line)[0]] = equation, note
    return found


@dataclass
class Operation:
    """Arrays, and the equations between them."""

    title: str
    path: str
    grids: dict[str, Grid]
    equations: Equations
    sources: tuple[Any, Any]  # the functions of the forward and the backward pass
    check: Check | None = None
    symbols: Mapping[str, str] = field(default_factory=dict)  # what the page calls some arrays
    derived: list[str] = field(default_factory=list)  # what the forward pass gives beside y

    def part(
        self, label: str, forward: Iterable[str], backward: Iterable[str], shape: Shape = "box"
    ) -> Part:
        """With the steps that compute these arrays."""
        return Part(label, shape, self.step(forward, ["x"]), self.step(backward, ["dy"]))

    def step(self, writes: Iterable[str], reads: Iterable[str] = ()) -> PageStep | None:
        """The step that computes those of `writes` that exist.

        `reads` show where no formula tells what is read. Going backward, dy is the first of them.
        """
        grids = {renamed(name, self.symbols): grid for name, grid in self.grids.items()}
        given = set(grids)
        writes = [renamed(name, self.symbols) for name in writes if name in self.grids]
        reads = [renamed(name, self.symbols) for name in reads]
        if not writes:
            return None
        backward = grids[writes[0]].role == "gradient"
        shown = self._needed(writes, given)
        for name in (name for name in writes if name not in shown):
            if backward:
                shown[name] = f"{name} = (∂{reads[0][1:]}/∂{name[1:]})^T {reads[0]}", _CHAIN_RULE
            elif name == writes[-1]:
                inputs = ", ".join(n for n in reads if n in given and grids[n].role == "value")
                shown[name] = f"{name} = {self.title.partition(',')[0]}({inputs})", ""

        formulas = []
        for line, _ in shown.values():
            with suppress(Exception):  # a docstring may hold any notation, and is then only shown
                formulas.append(Formula(line, grids))
        working = [formula.name for formula in formulas if formula.name not in given]
        for name in working:
            if backward:
                grids[name] = replace(grids[name], role="gradient")
            else:  # the backward pass may read it
                self.grids[name] = grids[name]

        equation = "; ".join(line for line, _ in shown.values())
        named = [*NAME.findall(equation), *(f"{name}_before" for name in writes)]
        if not {formula.name for formula in formulas}.issuperset(writes):
            named = [*reads, *named]
        reads = [name for name in dict.fromkeys(named) if name in given and name not in writes]
        for pattern, replacement in _TYPESET.items():
            equation = re.sub(pattern, replacement, equation)
        note = " ".join(dict.fromkeys(note for _, note in shown.values())).strip()
        heading = self.title, self.path, equation, note, self.sources[backward]
        return PageStep(*heading, grids, reads, working, writes, formulas, self.check)

    def uses(self, name: str, other: str) -> bool:
        """Whether one array's equation names another."""
        equation, _ = self.equations.get(renamed(name, self.symbols), ("", ""))
        return renamed(other, self.symbols) in NAME.findall(equation)

    def _needed(self, names: list[str], given: set[str]) -> Equations:
        """The equations of these names, each after those of the intermediate values it uses."""
        found: Equations = {}
        for name in filter(self.equations.get, names):
            used = NAME.findall(self.equations[name][0])
            found |= self._needed([n for n in used if n not in given | {name}], given | {name})
            found[name] = self.equations[name]
        return found
