"""The steps of a layer that describes itself, as docs/explain.md sets out.

Its docstring has the equations, one to a line, and the prose that follows one is its note.
"""

import inspect
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise, takewhile

from ...tracing import LayerCall, own_parameters
from .formulas import Axis, Grid
from .steps import NAME, Operation, Rule, Scene, operation, weight_grids

_EQUATION = re.compile(r"\w+(\[[^=]*\])? = ")
_CHAIN_RULE = "By the chain rule, a gradient is a transposed Jacobian times the output's gradient."
_TYPESET = {  # from Python's notation to a textbook's
    r"sum\((\w+), ": r"Σ_\1 (",
    r" \*\* ": "^",
    r"(\.\d{6})\d+": r"\1",
    r"(\]|\b[\d.]+) \* ": r"\1 ",
    r"\*": "⊙",
    r"-": "−",
}


def equations(call: LayerCall) -> dict[str, tuple[str, str]]:
    """Each equation and its note, by the name that it defines."""
    kind = next(k for k in type(call.layer).__mro__ if k.__doc__ or "forward" in vars(k))
    paragraphs = inspect.cleandoc(kind.__doc__ or "").replace("`", "").split("\n\n")
    found = {}
    for paragraph, following in pairwise([*paragraphs, ""]):
        for line in takewhile(_EQUATION.match, paragraph.splitlines()):
            equation, _, note = line.partition(". ")
            note = note or ("" if _EQUATION.match(following) else following)
            found[NAME.findall(line)[0]] = equation, note
    return found


def child_name(parent: LayerCall, child: LayerCall) -> str:
    """The attribute `gates[0]` is "gates_0" in an equation."""
    return re.sub(r"\W", "_", child.layer.path.removeprefix(parent.layer.path).lstrip("."))


def stated_operation(call: LayerCall, scene: Scene) -> Operation:
    """Every array that the layer's equations may name."""
    layer, kind = call.layer, type(call.layer)
    s = replace(operation(kind.__name__, call, scene), renamed=getattr(kind, "symbols", {}))
    for name, parameter in own_parameters(layer).items():
        shape = parameter.shape
        sizes = shape if len(shape) < 2 else (parameter.size // shape[-1], shape[-1])
        name = f"{name}′" if name in s.grids else name
        s.grids |= weight_grids(call, name, parameter, tuple(map(Axis.numbered, sizes)))
    for child in call.inside:
        s.grids |= scene.entering(child, f"x_{child_name(call, child)}")
        s.grids |= scene.leaving(child, f"y_{child_name(call, child)}")
    if memory := call.run.memory:
        s.grids["memory"] = scene.memory_grid(memory.states)
    if hasattr(kind, "token_maps"):
        for name, values in kind.token_maps(layer, call.input, call.run).items():
            s.grids[name] = Grid(values, scene.map_axes(layer, values.shape))
    return s


def stated_rule(
    call: LayerCall, s: Operation, reads: Iterable[str], writes: Iterable[str], output: str = "y"
) -> Rule:
    """The equations for `writes`. One that is not stated gets a general form, about `output`.

    `reads` are the arrays to show if no equation can be evaluated, and so tell which it reads.
    """
    stated, arrays = equations(call), s.arrays()
    writes, output = [s.rename(name) for name in writes if name in s.grids], s.rename(output)
    if stated and output not in stated and not next(iter(stated)).startswith("d"):
        stated[output] = next(iter(stated.values()))  # the docstring has its own name for y
    told: dict[str, tuple[str, str]] = {}

    def tell(name: str) -> None:
        """An equation, after those of the intermediate values that it uses."""
        equation, note = stated.pop(name)
        for used in NAME.findall(equation):
            if used in stated and used not in arrays:
                tell(used)
        told[name] = equation, note

    for name in writes:
        if name in stated:
            tell(name)
        elif name == output:
            told[name] = f"{name} = {s.title}({s.rename('x')})", ""
        elif arrays[name].role == "gradient":
            told[name] = f"{name} = (∂{output}/∂{name[1:]})^T d{output}", _CHAIN_RULE

    lines = [equation for equation, _ in told.values()]
    formulas = _formulas(lines, s)
    shown = "; ".join(lines)
    named = NAME.findall(re.sub(r"∂\w+", "", shown))
    reads = named if formulas else [*reads, *named]
    for pattern, replacement in _TYPESET.items():
        shown = re.sub(pattern, replacement, shown)
    note = " ".join(dict.fromkeys(note for _, note in told.values())).strip()
    return Rule(shown, note, call.forward, "\n".join(formulas), reads, writes)


def _formulas(lines: list[str], s: Operation) -> list[str]:
    """The lines that can be evaluated. One without indices is taken to be elementwise."""
    arrays = s.arrays()

    def indexed(name: re.Match[str]) -> str:
        is_vector = name[0] in arrays and len(arrays[name[0]].axes) == 1
        return name[0] + ("[i]" if is_vector else "[t,i]")

    kept: list[str] = []
    for line in lines:
        formula = line if "[" in line else re.sub(rf"\b{NAME.pattern}\b(?!\()", indexed, line)
        with suppress(Exception):  # a docstring may hold any notation, and is then only shown
            s.step(Rule("", "", None, "\n".join([*kept, formula]))).formulas[len(kept)].evaluate()
            kept.append(formula)
    return kept
