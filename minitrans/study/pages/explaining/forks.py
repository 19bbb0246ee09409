"""Where an array is read more than once, its gradient is the sum of what each reader returns."""

from dataclasses import replace
from typing import Any

import numpy as np

from ....backend import Array
from ....layers import Backward, Layer, Run
from ....models import Model
from ...checks import check_call
from ...tracing import LayerCall, Trace
from .formulas import Grid
from .stated import child_name
from .steps import Operation, Part, Rule, Scene

_SUM_OF_READERS = (
    "x was read more than once, so its gradient is the sum of what each reader returns."
)


class MemoryTrace(Trace):
    """A detailed trace that also notes what each layer adds to the gradient of the memory."""

    def __init__(self, closed: set[Layer]) -> None:
        super().__init__(closed, detailed=True)
        self.dmemory: dict[Layer, Array] = {}

    def __call__(self, layer: Layer, x: Any, run: Run) -> tuple[Array, Backward]:
        y, backward = super().__call__(layer, x, run)

        def measured_backward(dy: Array) -> Array:
            before = run.require_memory().grad().copy()
            dx = backward(dy)
            self.dmemory[layer] = run.require_memory().grad() - before
            return dx

        return y, measured_backward if run.memory else backward


def same(a: Any, b: Any) -> bool:
    return a is b or (isinstance(a, np.ndarray) and np.array_equal(a, b))


def fork(
    call: LayerCall, title: str, dx: Grid, terms: dict[str, Grid], note: str = _SUM_OF_READERS
) -> Part:
    """The backward step of `call` that adds up the terms of dx."""
    s = Operation(title, call.layer.path, {"dx": dx} | terms, check_call(call))
    formula = "dx[t,i] = " + " + ".join(f"{name}[t,i]" for name in terms)
    if any(term.values.shape != dx.values.shape for term in terms.values()):
        formula = ""  # each reader has its own rows
    rule = Rule("dx = " + " + ".join(terms), note, call.forward, formula, terms, ["dx"])
    return s.part("fork", None, rule, "fork")


def readers_fork(parent: LayerCall, x: Array, dx: Grid | None, scene: Scene) -> Part | None:
    """The fork at x, if several of the parent's children read it and nothing else does."""
    readers = [child for child in parent.inside if same(child.input, x)]
    terms = {f"dx_{child_name(parent, c)}": scene.entering(c).get("dx") for c in readers}
    found = {name: term for name, term in terms.items() if term}
    if dx is None or len(dx.axes) != 2 or len(found) < 2 or _remainder(dx, found):
        return None
    return fork(parent, f"Sum over {len(found)} readers", dx, found)


def memory_fork(encoder: LayerCall, decoder: LayerCall, scene: Scene) -> Part | None:
    """The gradient that enters the encoder. The decoder's steps must have been made."""
    dx, terms = scene.leaving(encoder).get("dy"), scene.memory_terms
    if dx is None or not terms:
        return None
    note = (
        "x is the encoder's output, or memory. Its gradient is the sum of what its readers return."
    )
    part = fork(decoder, "Back into the encoder", dx, terms | _remainder(dx, terms), note)
    return replace(part, backward=part.backward and replace(part.backward, source=Model.encode))


def _remainder(dx: Grid, terms: dict[str, Grid]) -> dict[str, Grid]:
    """What the terms leave of dx, as one more term, unless that is only rounding."""
    if any(term.values.shape != dx.values.shape for term in terms.values()):
        return {}
    rest = dx.values - sum(term.values for term in terms.values())
    if np.abs(rest).max() <= 1e-5 * np.abs(dx.values).max():
        return {}
    return {"dx_other": Grid(rest, dx.axes, "gradient", "from outside the layers shown")}
