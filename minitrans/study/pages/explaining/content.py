"""The parts and their steps as the data that the page's script reads."""

import base64
import json
from dataclasses import asdict
from typing import Any

import numpy as np

from ....backend import Array
from ....charts import printable
from ...checking.verdict import Check
from ..page import visible
from .formulas import Axis
from .source import listing
from .steps import PageStep, Part


class Content:
    """Each axis and array is stored once. That is also how the page follows one between steps."""

    def __init__(self, diagram: Part, **heading: Any) -> None:
        self.axes: dict[Axis, int] = {}
        self.arrays: dict[bytes, int] = {}
        parts = diagram.walk()
        ahead = [part.forward for part in parts if part.forward]
        back = [part.backward for part in reversed(parts) if part.backward]
        self.steps = ahead + back
        self._numbers = {id(step): i for i, step in enumerate(self.steps)}
        self._data = heading | {
            "turn": len(ahead),
            "diagram": self._part(diagram),
            "steps": [self._step(step, i >= len(ahead)) for i, step in enumerate(self.steps)],
        }

    def json(self) -> str:
        """Safe inside a script element, since it has no "<"."""
        body = json.loads(json.dumps(self._data, default=self._stored))
        body["axes"] = [asdict(a) | {"labels": list(map(visible, a.labels))} for a in self.axes]
        body["arrays"] = [base64.b64encode(array).decode() for array in self.arrays]
        return json.dumps(body, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")

    def _stored(self, item: Axis | Array) -> int:
        if isinstance(item, Axis):
            return self.axes.setdefault(item, len(self.axes))
        return self.arrays.setdefault(np.asarray(item, "<f4").tobytes(), len(self.arrays))

    def _part(self, part: Part) -> dict[str, Any]:
        return {
            "label": printable(part.label),
            "shape": part.shape,
            "forward": self._numbers.get(id(part.forward)),
            "backward": self._numbers.get(id(part.backward)),
            "inside": [self._part(child) for child in part.inside],
        }

    def _step(self, step: PageStep, backward: bool) -> dict[str, Any]:
        shown = {name: step.grids[name] for name in step.reads + step.working + step.writes}
        return {
            "title": step.title,
            "path": step.path,
            "equation": step.equation,
            "note": step.note,
            "source": listing(step.source, backward),
            "reads": step.reads,
            "working": step.working,
            "writes": step.writes,
            "grids": {
                name: {
                    "array": np.asarray(grid.window()),
                    "axes": grid.axes,
                    "role": grid.role,
                    "about": grid.about,
                }
                for name, grid in shown.items()
            },
            "formulas": {f.name: {"letters": f.letters, "tree": f.tree()} for f in step.formulas},
            "check": None if step.check is None else _verdict(step.check),
            "cone": step.cone,
        }


def _verdict(check: Check) -> dict[str, Any]:
    """JSON has no infinity, and the script reads None as "not a number"."""
    numbers = [x if np.isfinite(x) else None for x in (*check.slopes, check.relative_error)]
    return {"passed": check.passed, "method": check.method, "numbers": numbers}
