"""From the tree of calls to the parts of the diagram: chains, forks, joins and closed boxes."""

import inspect
import re
from itertools import groupby
from typing import Any

import numpy as np

from .... import layers
from ....errors import InputError
from ....layers import Layer
from ....methods.wiring import ViewAttention
from ...checks import check_call
from ...tracing import LayerCall, own_parameters
from .attention import Head
from .formulas import Axis, Grid
from .leaves import LEAVES
from .steps import Operation, Part, Rule, Scene, operation, weight_grids

_ATTENTION = {
    layers.SelfAttention: "self-attention",
    layers.CrossAttention: "cross-attention",
    ViewAttention: "cross-attention",
}


def _stacks(root: Layer) -> list[list[Layer]]:
    """The runs of blocks: the outermost numbered layers that have layers inside them."""
    found: dict[str, list[Layer]] = {}
    for path, layer in root.layers().items():
        stack = re.fullmatch(r"((?:[^\d.][^.]*\.)*)\d+", path)
        if stack and len(layer.layers()) > 1:
            found.setdefault(stack[1], []).append(layer)
    return list(found.values())


def closed_blocks(root: Layer, chosen: int | None) -> set[Layer]:
    """All but the chosen block of each stack. A stack that has no such block shows its last."""
    found = _stacks(root)
    most = max(map(len, found), default=1)
    if chosen is not None and not 0 <= chosen < most:
        raise InputError(f"there is no block {chosen}: choose from 0 to {most - 1}")
    last = most - 1 if chosen is None else chosen
    return {block for stack in found for block in stack if block is not stack[: last + 1][-1]}


def parts_of(calls: list[LayerCall], scene: Scene) -> list[Part]:
    """A run of closed blocks makes one part. Dropout is off, and makes none."""
    parts: list[Part] = []
    calls = [call for call in calls if type(call.layer) not in (layers.Dropout, layers.Identity)]
    for closed, group in groupby(calls, lambda call: call.layer in scene.closed):
        run = list(group)
        parts += [_closed(run, scene)] if closed else [_part(call, scene) for call in run]
    return parts


def _part(call: LayerCall, scene: Scene) -> Part:
    kind = type(call.layer)
    flows = call.doutput is not None and np.ndim(call.output) == 2
    if flows and kind in LEAVES and (leaf := LEAVES[kind](call, scene)):
        return leaf
    recurs = len({inner.layer for inner in call.inside}) < len(call.inside)
    pattern = call.child("pattern")
    if flows and kind in _ATTENTION and len(pattern.output) == 1:
        return _attention(call, scene)
    alone = all(type(inner.layer) is layers.Dropout for inner in call.inside)
    if alone or recurs or (pattern and not isinstance(call.layer, layers.Attention)):
        return _whole(call, scene)
    if flows and kind is layers.GatedFeedForward:
        return _gated(call, scene)
    if flows and call.forward in (layers.PreNormResidual.forward, layers.PostNormResidual.forward):
        return _residual(call, scene)
    return _parent(call, scene)


def _label(call: LayerCall) -> str:
    if re.search(r"\bblocks\.\d+$", call.layer.path):
        return f"block {call.name}"
    if call.name == "branch" and isinstance(call.layer, layers.FeedForward):
        return "feed-forward"
    anonymous = ("",) if type(call.layer) is layers.Sequential else ("", "branch")
    named = call.name not in anonymous and not call.name.isdigit()
    return call.name.replace("_", " ") if named else type(call.layer).__name__


def _equation(call: LayerCall) -> str:
    """The first line of the layer's docstring, if that is an equation."""
    line = inspect.cleandoc(type(call.layer).__doc__ or "").partition("\n")[0]
    return line if " = " in line else f"y = {type(call.layer).__name__}(x)"


def _with_weights(call: LayerCall, scene: Scene) -> tuple[Operation, list[str], list[str]]:
    """The call with the layer's own parameters, their names, and their gradients' names."""
    s, names = operation(type(call.layer).__name__, call, scene), []
    for name, parameter in own_parameters(call.layer).items():
        shape = parameter.shape
        sizes = shape if len(shape) < 2 else (parameter.size // shape[-1], shape[-1])
        names.append(f"{name}′" if name in s.grids else name)
        s.grids |= weight_grids(call, names[-1], parameter, tuple(map(Axis.numbered, sizes)))
    return s, names, [f"d{name}" for name in names]


def _whole(call: LayerCall, scene: Scene) -> Part:
    """A layer without a rule: what goes in and what comes out."""
    s, weights, grads = _with_weights(call, scene)
    if (pattern := call.child("pattern")) and scene.source and scene.target:
        square = scene.target.tokens, scene.source.tokens
        if np.shape(pattern.output)[2:] == (square[0].size, square[1].size):
            s.grids["A"] = Grid(pattern.output[0, 0], square, about="attention")
    forward = Rule(_equation(call), "", call.forward, reads=["x", *weights], writes=["A", "y"])
    backward = Rule("dx = backward(dy)", "", call.forward, reads=["dy"], writes=["dx", *grads])
    return s.part(_label(call), forward, backward)


def _closed(run: list[LayerCall], scene: Scene) -> Part:
    first, last = run[0], run[-1]
    label = f"block {first.name}" if first is last else f"blocks {first.name} to {last.name}"
    grids = scene.entering(first) | scene.leaving(last)
    check = check_call(first) if first is last else None
    s = Operation(label.capitalize(), first.layer.path, grids, check)
    note = "Only one block is shown step by step. The option --block chooses it."
    forward = Rule("y = block(x)", note, first.forward, reads=["x"], writes=["y"])
    backward = Rule("dx = backward(dy)", note, first.forward, reads=["dy"], writes=["dx"])
    return s.part(label, forward, backward)


def _fork(call: LayerCall, scene: Scene, title: str, roads: dict[str, Grid], note: str) -> Part:
    """Where x went several ways, its gradient is the sum of what comes back."""
    s = Operation(title, call.layer.path, scene.entering(call) | roads, check_call(call))
    formula = "dx[t,i] = " + " + ".join(f"{name}[t,i]" for name in roads)
    rule = Rule("dx = " + " + ".join(roads), note, call.forward, formula)
    return s.part("fork", None, rule, "fork")


def _returns(readers: list[LayerCall], scene: Scene) -> dict[str, Grid]:
    names = [re.sub(r"\W", "_", f"dx_{call.name}") for call in readers]
    return {name: scene.entering(call)["dx"] for name, call in zip(names, readers, strict=True)}


_SUM_OF_READERS = (
    "x was read more than once, so its gradient is the sum of what each reader returns."
)


def _attention(call: LayerCall, scene: Scene) -> Part:
    head = Head(call, scene)
    readers = [call.child(name) for name in ("query", "key", "value")]
    inside = [Part("", "row", inside=[_plain(_part(reader, scene)) for reader in readers])]
    if type(call.layer) is layers.SelfAttention:
        roads = _returns(readers, scene)
        inside.insert(0, _fork(call, scene, "Three readers", roads, _SUM_OF_READERS))
    inside += [*head.parts(), _part(call.child("out"), scene)]
    return Part(_ATTENTION[type(call.layer)], "group", inside=inside)


def _gated(call: LayerCall, scene: Scene) -> Part:
    gate, up, activation, down = map(call.child, ("gate", "up", "activation", "down"))
    grids = scene.leaving(activation, "g") | scene.leaving(up, "u") | scene.entering(down, "h")
    s = Operation("Gating", call.layer.path, grids, check_call(call))
    note = "The gate says how much of each number passes."
    forward = Rule("h = g ⊙ u", note, call.forward, "h[t,i] = g[t,i] * u[t,i]")
    backward = Rule(
        "dg = dh ⊙ u; du = dh ⊙ g",
        "Each factor's gradient is made of the other factor.",
        call.forward,
        "dg[t,i] = dh[t,i] * u[t,i]\ndu[t,i] = dh[t,i] * g[t,i]",
    )
    roads = [Part("", "plain", inside=parts_of(road, scene)) for road in ([gate, activation], [up])]
    inside = [
        _fork(call, scene, "Two readers", _returns([gate, up], scene), _SUM_OF_READERS),
        Part("", "row", inside=roads),
        s.part("⊙", forward, backward, "join"),
        _part(down, scene),
    ]
    return Part("SwiGLU", "group", inside=inside)


def _plain(part: Part) -> Part:
    return Part("", "plain", inside=part.inside) if part.shape == "group" else part


def _residual(call: LayerCall, scene: Scene) -> Part:
    norm, branch = call.child("norm"), call.child("branch")
    before = call.forward is layers.PreNormResidual.forward
    road = [norm, branch] if before else [branch]
    summed = scene.leaving(call) if before else scene.entering(norm, "y")
    grids = scene.entering(call) | summed | scene.leaving(branch, "update")
    s = Operation("Residual sum", call.layer.path, grids, check_call(call))
    adding = Rule(
        "y = x + update",
        "The branch does not replace the stream. It adds to it.",
        call.forward,
        "y[t,i] = x[t,i] + update[t,i]",
    )
    copying = Rule(
        "dupdate = dy",
        "A sum hands its gradient to both terms. One copy enters the branch. The other takes the "
        "skip road, and waits at the fork.",
        call.forward,
        "dupdate[t,i] = dy[t,i]",
    )
    roads = {"dx_skip": summed["dy"], "dx_branch": scene.entering(road[0])["dx"]}
    note = "The two roads meet, and their gradients add. That of the skip road is dy, untouched."
    inside = [
        _fork(call, scene, "Residual fork", roads, note),
        *parts_of(road, scene),
        s.part("+", adding, copying, "join"),
    ]
    parts = [Part("", "residual", inside=inside), *parts_of([] if before else [norm], scene)]
    return Part(*((_label(call), "group") if call.name.isdigit() else ("", "plain")), inside=parts)


def _same(a: Any, b: Any) -> bool:
    return a is b or (isinstance(a, np.ndarray) and np.array_equal(a, b))


def _parent(call: LayerCall, scene: Scene) -> Part:
    """Its children's parts, and a step for what the numbers show that it did itself."""
    first, last = call.inside[0], call.inside[-1]
    inside = parts_of(call.inside, scene)
    if 1 < len(inside) <= 4 and all(_same(c.input, call.input) for c in call.inside):
        inside = [Part("", "row", inside=list(map(_plain, inside)))]
    if not (_same(call.output, last.output) and _same(call.doutput, last.doutput)):
        s, weights, _ = _with_weights(call, scene)
        opened = [inner for inner in call.inside if inner.layer not in scene.closed]
        names = [f"y_{inner.name}" for inner in opened]
        for name, inner in zip(names, opened, strict=True):
            s.grids |= scene.leaving(inner, name)
        note = "The layer puts its parts together."
        reads = ["x", *names, *weights]
        forward = Rule(_equation(call), note, call.forward, reads=reads, writes=["y"])
        note = "The layer hands each of its parts a gradient."
        grads = [f"d{name}" for name in names]
        backward = Rule("", note, call.forward, reads=["dy"], writes=grads)
        inside.append(s.part("combine", forward, backward))
    if call.grads or not _same(call.dinput, first.dinput):
        inside.insert(0, _gathering(call, scene))
    if len(inside) == 1 or call.name == "blocks" or not call.layer.path:
        return Part("", "plain", inside=inside)
    return Part(_label(call), "group", inside=inside)


def _gathering(call: LayerCall, scene: Scene) -> Part:
    """The end of a parent's backward pass."""
    readers = [inner for inner in call.inside if _same(inner.input, call.input)]
    readers = [inner for inner in readers if inner.dinput is not None]
    roads = _returns(readers, scene)
    if len(readers) > 1 and not call.grads and np.ndim(call.dinput) == 2:
        total = sum(inner.dinput for inner in readers)
        if np.allclose(total, call.dinput, 1e-6, 1e-6 * np.abs(total).max()):
            return _fork(call, scene, type(call.layer).__name__, roads, _SUM_OF_READERS)
    s, _, grads = _with_weights(call, scene)
    s.grids |= roads
    note = "The layer gathers what its parts return."
    reads, writes = ["dy", *roads], ["dx", *grads]
    rule = Rule("dx = backward(dy)", note, call.forward, reads=reads, writes=writes)
    return s.part("fork", None, rule, "fork")
