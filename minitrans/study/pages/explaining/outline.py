"""From the tree of calls to the parts of the diagram: chains, forks, joins and closed boxes."""

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache, partial
from itertools import groupby
from typing import Any

import numpy as np

from .... import layers
from ....errors import InputError
from ....layers import Layer
from ....methods.wiring import ViewAttention
from ....models import Model
from ...checks import check_call
from ...fields import receptive_field, sees_all
from ...tracing import LayerCall
from .attention import focus, head_parts, repeat_part
from .formulas import Grid
from .scene import Scene, child_name
from .steps import Operation, Part, parse

_ATTENTION = {
    layers.SelfAttention: "self-attention",
    layers.CrossAttention: "cross-attention",
    ViewAttention: "cross-attention",
}
_CLOSED = """
y = block(x)
dx = (∂y/∂x)^T dy

Only one block is shown step by step. The option --block chooses it.
"""
_RESIDUAL = """
y = x + update. The branch computes an update, which is added to its input.

dupdate = dy

A sum passes its gradient to both terms. One copy enters the branch, and the other takes the skip
connection round it.
"""


def closed_blocks(root: Layer, chosen: int | None) -> set[Layer]:
    """All but the chosen block of each stack. A stack that has no such block shows its last."""
    stacks: dict[str, list[Layer]] = {}  # the outermost numbered layers that have layers inside
    for path, layer in root.layers().items():
        stack = re.fullmatch(r"((?:[^\d.][^.]*\.)*)\d+", path)
        if stack and len(layer.layers()) > 1:
            stacks.setdefault(stack[1], []).append(layer)
    most = max(map(len, stacks.values()), default=1)
    if chosen is not None and not 0 <= chosen < most:
        raise InputError(f"there is no block {chosen}: choose from 0 to {most - 1}")
    last = most - 1 if chosen is None else chosen
    return {b for blocks in stacks.values() for b in blocks if b is not blocks[: last + 1][-1]}


def outline(calls: list[LayerCall], scene: Scene) -> list[Part]:
    """The parts of a trace's outermost calls."""
    run = next((call.run for call in calls if call.run.memory), calls[0].run)
    top = LayerCall(scene.root, run, calls[0].input, inside=calls)
    return _children(top, scene, partial(scene.operation, top))[0]


def _among(x: Any, arrays: Iterable[Any]) -> bool:
    return any(isinstance(other, np.ndarray) and np.array_equal(x, other) for other in arrays)


def _is_new(x: Any, known: Iterable[Any]) -> bool:
    return isinstance(x, np.ndarray) and x.dtype.kind == "f" and not _among(x, known)


def _acts(call: LayerCall) -> bool:
    return type(call.layer) not in (layers.Dropout, layers.Identity)  # dropout is off


def _part(call: LayerCall, scene: Scene) -> Part:
    kind, pattern = type(call.layer), call.child("pattern")
    flows = call.doutput is not None and np.ndim(call.output) == 2
    if flows and kind is layers.RepeatHeads:
        return repeat_part(call, scene)
    if flows and call.forward in (layers.PreNormResidual.forward, layers.PostNormResidual.forward):
        return _residual(call, scene)
    recurs = len({inner.layer for inner in call.inside}) < len(call.inside)
    own_attention = pattern and not isinstance(call.layer, layers.Attention)
    if recurs or own_attention or not any(map(_acts, call.inside)):
        return _whole(call, scene)
    for inner in call.inside:
        if inner.reads_memory and inner.dinput is not None and not call.reads_memory:
            scene.memory_terms.append((inner, scene.entering(inner)["dx"]))
    if flows and kind in _ATTENTION and len(pattern.output) == 1:
        return _attention(call, scene)
    return _parent(call, scene)


def _label(call: LayerCall) -> str:
    if re.search(r"\bblocks\.\d+$", call.layer.path):
        return f"block {call.name}"
    if call.name == "branch" and isinstance(call.layer, layers.FeedForward):
        return "feed-forward"
    anonymous = ("",) if type(call.layer) is layers.Sequential else ("", "branch", "activation")
    named = call.name not in anonymous and not call.name.isdigit()
    return call.name.replace("_", " ") if named else type(call.layer).__name__


def _plain(part: Part) -> Part:
    return Part("", "plain", inside=part.inside) if part.shape == "group" else part


# A layer as one step each way


def _weights(s: Operation) -> list[str]:
    return [name for name, grid in s.grids.items() if grid.role == "weight"]


def _grads(names: list[str]) -> list[str]:
    return [f"d{name}" for name in names]


def _dmemory(run: list[LayerCall], scene: Scene) -> dict[str, Grid]:
    """What calls that are shown as one step add to the gradient of the encoder's output."""
    total = sum(call.dmemory for call in run)
    if not np.any(total):
        return {}
    grid = scene.grid(run[0], total, "source features", "gradient")
    scene.memory_terms.append((run[0], grid))
    return {"dmemory": grid}


def _whole(call: LayerCall, scene: Scene) -> Part:
    s = scene.operation(call)
    s.grids |= _dmemory([call], scene)
    if np.ndim(call.weights) == 4:
        s.grids["A"] = scene.grid(call, call.weights[0, 0], "target source")
        s.derived.append("A")
    cone = None
    if isinstance(call.layer, layers.Convolution) and (window := call.layer.window).reach:
        kind = "Masked convolution" if window.padding == "causal" else "Convolution"
        s.title, cone = f"{kind}, dilation {window.dilation}", _cone(call, scene)
    forward = s.step([*s.derived, "y"], ["x", *_weights(s)])
    backward = s.step(["dx", "dmemory", *_grads(_weights(s))], ["dy"])
    for step in filter(None, (forward, backward)):
        step.cone = cone
    return Part(_label(call), "box", forward, backward)


def _cone(call: LayerCall, scene: Scene) -> dict[str, Any] | None:
    """The taps of each level of this convolution's stack, and which level it is."""
    top = call.layer.path.partition(".")[0]
    stack = scene.root.layers()[top] if top in ("encoder", "decoder") else scene.root
    levels = [window for window in receptive_field(stack).windows if window.reach]
    places = [i for i, window in enumerate(levels) if window is vars(call.layer)["window"]]
    if not places or sees_all(stack) or any(window.padding == "none" for window in levels):
        return None
    taps = [{"dilation": w.dilation, "offsets": w.offsets.tolist()} for w in levels]
    return {"tokens": scene.entering(call)["x"].axes[0], "levels": taps, "level": places[0]}


def _closed(run: list[LayerCall], scene: Scene) -> Part:
    first, last = run[0], run[-1]
    label = f"block {first.name}" if first is last else f"blocks {first.name} to {last.name}"
    grids = scene.entering(first) | scene.leaving(last) | _dmemory(run, scene)
    check, sources = check_call(first) if first is last else None, (first.forward, first.forward)
    s = Operation(label.capitalize(), first.layer.path, grids, parse(_CLOSED), sources, check)
    return s.part(label, ["y"], ["dx", "dmemory"])


# Where an array is read more than once, its gradient is the sum of what each reader returns


def _fork(s: Operation, title: str, dx: Grid, terms: dict[str, Grid], note: str) -> Part:
    """The backward step of an operation that adds up the terms of dx."""
    aligned = all(term.values.shape == dx.values.shape for term in terms.values())
    total = " + ".join(name if aligned else f"scatter({name})" for name in terms)
    equations = {"dx": (f"dx = {total}", note)}
    s = replace(s, title=title, grids={"dx": dx} | terms, equations=equations, symbols={})
    return s.part("fork", [], ["dx"], "fork")


def _remainder(dx: Grid, terms: dict[str, Grid]) -> dict[str, Grid]:
    """What the terms leave of dx, as one more term, unless that is only rounding."""
    if any(term.values.shape != dx.values.shape for term in terms.values()):
        return {}
    rest = dx.values - sum(term.values for term in terms.values())
    if np.abs(rest).max() <= 1e-5 * np.abs(dx.values).max():
        return {}
    return {"dx_other": Grid(rest, dx.axes, "gradient", "from outside the layers shown")}


def _readers_fork(call: LayerCall, s: Operation, name: str, x: Any) -> Part | None:
    """The fork at the array of that name, if several children read it and nothing else does."""
    readers = (f"dx_{child_name(call, c)}" for c in call.inside if _among(c.input, [x]))
    terms = {reader: s.grids[reader] for reader in readers if reader in s.grids}
    dx = s.grids.get(f"d{name}")
    if dx is None or len(dx.axes) != 2 or len(terms) < 2 or _remainder(dx, terms):
        return None
    note = "x was read more than once, so its gradient is the sum of what each reader returns."
    return _fork(s, f"Sum over {len(terms)} readers", dx, terms, note)


def _memory_fork(encoder: LayerCall, decoder: LayerCall, scene: Scene) -> Part:
    """The gradient that enters the encoder. The decoder's steps must have been made."""
    dx, terms = scene.leaving(encoder)["dy"], {}
    for i, (call, grid) in enumerate(scene.memory_terms):
        name = re.sub(r"\W", "_", f"dx_{call.name}")
        about = call.layer.path.removeprefix("decoder.")
        terms[f"{name}_{i}" if name in terms else name] = replace(grid, about=about)
    s = Operation("", decoder.layer.path, {}, {}, (None, Model.encode), check_call(decoder))
    note = "x is the encoder's output, or memory. Its gradient sums what its readers return."
    return _fork(s, "Back into the encoder", dx, terms | _remainder(dx, terms), note)


# A layer with the steps of those inside it


def _attention(call: LayerCall, scene: Scene) -> Part:
    shown = focus(call, scene)
    readers = [_plain(_part(call.child(name), scene)) for name in ("query", "key", "value")]
    s = scene.operation(call)
    inside = [
        _readers_fork(call, s, "x", call.input),
        Part("", "row", inside=readers),
        *head_parts(call, scene, shown, s.check),
        _part(call.child("out"), scene),
    ]
    return Part(_ATTENTION[type(call.layer)], "group", inside=list(filter(None, inside)))


def _residual(call: LayerCall, scene: Scene) -> Part:
    norm, branch = call.child("norm"), call.child("branch")
    before = call.forward is layers.PreNormResidual.forward
    path, after = ([norm, branch], []) if before else ([branch], [norm])
    summed = scene.leaving(call) if before else scene.entering(norm, "y")
    grids = scene.entering(call) | summed | scene.leaving(branch, "update")
    sources, check = (call.forward, call.forward), check_call(call)
    s = Operation("Residual sum", call.layer.path, grids, parse(_RESIDUAL), sources, check)
    terms = {"dx_skip": summed["dy"], "dx_branch": scene.entering(path[0])["dx"]}
    note = "x fed both the branch and the skip connection, so their gradients add. dx_skip is dy."
    inside = [
        _fork(s, "Residual fork", grids["dx"], terms, note),
        *(_part(inner, scene) for inner in filter(_acts, path)),
        s.part("+", ["y"], ["dupdate"], "join"),
    ]
    parts = [Part("", "residual", inside=inside), *(_part(c, scene) for c in filter(_acts, after))]
    return Part(*((_label(call), "group") if call.name.isdigit() else ("", "plain")), inside=parts)


def _children(
    call: LayerCall, scene: Scene, operation: Callable[[], Operation]
) -> tuple[list[Part], list[str]]:
    """The children's parts. An array that no child made gets a step of the parent's own.

    Also returns the names of the outputs whose gradients are still to be given a step.
    """
    runs: list[list[LayerCall]] = []  # closed blocks in a row make one part
    for closed, group in groupby(filter(_acts, call.inside), lambda c: c.layer in scene.closed):
        children = list(group)
        runs += [children] if closed else [[child] for child in children]
    boxes = [_closed(r, scene) if r[0].layer in scene.closed else _part(r[0], scene) for r in runs]
    values = [call.input, call.run.memory and call.run.memory.states]
    grads = [call.doutput, *(child.dinput for child in filter(_acts, call.inside))]
    parts: list[Part] = []
    waiting: list[str] = []
    for i, (run, box) in enumerate(zip(runs, boxes, strict=True)):
        first, last = run[0], run[-1]
        x, y = f"x_{child_name(call, first)}", f"y_{child_name(call, last)}"
        if _is_new(first.input, values):
            s = operation()
            used = [name for name in waiting if s.uses(x, name)]
            forward = s.step([x], used or ["x", "memory", *waiting])
            parts.append(Part("combine", "box", forward, s.step(_grads(used), [f"d{x}"])))
            waiting = [name for name in waiting if name not in used]
        parts.append(box)
        values += [first.input, last.output]
        if last.layer is getattr(scene.root, "encoder", None) and scene.memory_terms:
            parts.append(_memory_fork(last, runs[i + 1][0], scene))
        elif _is_new(last.doutput, grads):
            if fork := _readers_fork(call, operation(), y, last.output):
                parts.append(fork)
            else:
                waiting.append(y)
    return parts, waiting


def _parent(call: LayerCall, scene: Scene) -> Part:
    operation = cache(partial(scene.operation, call))  # its check is slow, and often not needed
    inside, waiting = _children(call, scene, operation)
    readers = [child for child in call.inside if _among(child.input, [call.input])]
    if 1 < len(inside) == len(readers) <= 4:
        inside = [Part("", "row", inside=list(map(_plain, inside)))]
    if waiting or _is_new(call.output, (child.output for child in call.inside)):
        s = operation()
        forward = s.step([*s.derived, "y"], ["x", *waiting, *_weights(s)])
        inside.append(Part("combine", "box", forward, s.step(_grads(waiting), ["dy"])))
    if call.grads or _is_new(call.dinput, (child.dinput for child in readers)):
        s = operation()
        returned = [f"dx_{child_name(call, child)}" for child in readers]
        step = s.step(["dx", *_grads(_weights(s))], ["dy", *returned])
        fork = None if call.grads else _readers_fork(call, s, "x", call.input)
        inside.insert(0, fork or Part("fork", "fork", None, step))
    if len(inside) == 1 or call.name == "blocks" or not call.layer.path:
        return Part("", "plain", inside=inside)
    return Part(_label(call), "group", inside=inside)
