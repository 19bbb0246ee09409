"""The parts and their steps as the data that the page's script reads."""

import ast
import base64
import inspect
import json
import textwrap
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from ....backend import Array
from ....charts import printable
from ...checking.verdict import Check
from ..page import visible
from .formulas import Axis, Grid
from .steps import PageStep, Part


def content(diagram: Part, **heading: Any) -> tuple[list[PageStep], str]:
    """The steps in order, and JSON that is safe inside a script element, since it has no "<".

    Each axis and array is stored once. That is also how the page follows one between steps.
    """
    ahead = [part.forward for part in diagram.walk() if part.forward]
    steps = ahead + [part.backward for part in reversed(diagram.walk()) if part.backward]
    numbers = {step: i for i, step in enumerate(steps)}
    axes: dict[Axis, int] = {}
    arrays: dict[bytes, int] = {}

    def stored(item: Part | PageStep | Grid | Axis | Array) -> Any:
        match item:
            case Part():
                return vars(item) | {"label": printable(item.label)}
            case PageStep():
                return numbers[item]
            case Grid(_, own_axes, role, about):
                window = np.asarray(item.window())
                return {"array": window, "axes": own_axes, "role": role, "about": about}
            case Axis():
                return axes.setdefault(item, len(axes))
        return arrays.setdefault(np.asarray(item, "<f4").tobytes(), len(arrays))

    told = [_step(step, backward=i >= len(ahead)) for i, step in enumerate(steps)]
    data = heading | {"turn": len(ahead), "diagram": diagram, "steps": told}
    body = json.loads(json.dumps(data, default=stored))
    body["axes"] = [asdict(axis) | {"labels": list(map(visible, axis.labels))} for axis in axes]
    body["arrays"] = [base64.b64encode(array).decode() for array in arrays]
    return steps, json.dumps(body, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")


def _step(step: PageStep, backward: bool) -> dict[str, Any]:
    return vars(step) | {
        "source": _listing(step.source, backward),
        "grids": {name: step.grids[name] for name in step.reads + step.working + step.writes},
        "formulas": {f.name: {"letters": f.letters, "tree": f.tree} for f in step.formulas},
        "check": None if step.check is None else _verdict(step.check),
    }


def _verdict(check: Check) -> dict[str, Any]:
    """JSON has no infinity, and the script reads None as "not a number"."""
    numbers = [x if np.isfinite(x) else None for x in (*check.slopes, check.relative_error)]
    return {"passed": check.passed, "method": check.method, "numbers": numbers}


def _listing(function: Any, backward: bool) -> dict[str, Any] | None:
    """A function's body under a short form of its signature, as {file, lines}.

    A layer's `forward` holds both passes. Its inner functions are the backward one.
    """
    function = inspect.unwrap(function)
    try:
        lines, first_line = inspect.getsourcelines(function)
        lines = textwrap.dedent("".join(lines)).splitlines()
        definition: Any = ast.parse("\n".join(lines)).body[0]
    except (OSError, TypeError, SyntaxError):  # typed at a prompt, or not written in Python
        return None
    if not isinstance(definition, ast.FunctionDef):
        return None
    body = definition.body[bool(ast.get_docstring(definition)) :] or definition.body
    inner = [n for s in body for n in ast.walk(s) if isinstance(n, ast.FunctionDef | ast.Lambda)]
    shown = dict(enumerate(lines[body[0].lineno - 1 :], body[0].lineno))
    if backward and inner:
        shown = {i: lines[i - 1] for n in inner for i in range(n.lineno, (n.end_lineno or 0) + 1)}
    elif not backward:
        for node in (node for node in inner if isinstance(node, ast.FunctionDef)):
            shown |= dict.fromkeys(range(node.lineno, (node.end_lineno or 0) + 1), "")
    arguments = ", ".join(argument.arg for argument in definition.args.args)
    lines = [f"def {definition.name}({arguments}):", *filter(str.strip, shown.values())]
    place = "/".join(Path(function.__code__.co_filename).parts[-2:])
    return {"file": f"{place}:{first_line + definition.lineno - 1}", "lines": lines}
