"""From the tree of calls to the parts of the diagram: chains, forks, joins and closed boxes."""

import re
from itertools import groupby

import numpy as np

from .... import layers
from ....errors import InputError
from ....layers import Layer
from ....methods.wiring import ViewAttention
from ...checks import check_call
from ...tracing import LayerCall
from .attention import Head
from .forks import fork, memory_fork, readers_fork, same
from .formulas import Grid
from .leaves import LEAVES
from .stated import child_name, equations, stated_operation, stated_rule
from .steps import NAME, Operation, Part, Rule, Scene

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


def parts_of(calls: list[LayerCall], scene: Scene, parent: LayerCall | None = None) -> list[Part]:
    """A run of closed blocks makes one part. Dropout is off, and makes none.

    The last is made first, so that the memory's readers are known when the encoder is reached.
    """
    parts: list[Part | None] = []
    calls = [call for call in calls if type(call.layer) not in (layers.Dropout, layers.Identity)]
    for closed, group in groupby(reversed(calls), lambda call: call.layer in scene.closed):
        if closed:
            parts.append(_closed(list(group)[::-1], scene))
            continue
        for call in group:
            if call.layer is getattr(scene.root, "encoder", None) and call is not calls[-1]:
                parts.append(memory_fork(call, calls[calls.index(call) + 1], scene))
            elif parent:
                dy = scene.leaving(call).get("dy")
                parts.append(readers_fork(parent, call.output, dy, scene))
            parts += [_part(call, scene), _input_of(call, parent, scene) if parent else None]
    return [part for part in reversed(parts) if part]


def _part(call: LayerCall, scene: Scene) -> Part:
    kind = type(call.layer)
    flows = call.doutput is not None and np.ndim(call.output) == 2
    if flows and kind in LEAVES and (leaf := LEAVES[kind](call, scene)):
        return leaf
    pattern = call.child("pattern")
    alone = all(type(inner.layer) is layers.Dropout for inner in call.inside)
    recurs = len({inner.layer for inner in call.inside}) < len(call.inside)
    if alone or recurs or (pattern and not isinstance(call.layer, layers.Attention)):
        return _whole(call, scene)
    for inner in call.inside:
        if inner.reads_memory and inner.dinput is not None and not call.reads_memory:
            scene.memory_term(inner, scene.entering(inner)["dx"])
    if flows and kind in _ATTENTION and len(pattern.output) == 1:
        return _attention(call, scene)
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


def _weights(s: Operation) -> list[str]:
    return [name for name, grid in s.grids.items() if grid.role == "weight"]


def _dmemory(run: list[LayerCall], scene: Scene) -> dict[str, Grid]:
    """What calls that are shown as one step add to the gradient of the encoder's output."""
    total = sum(scene.dmemory.get(call.layer, 0) for call in run)
    if not np.any(total):
        return {}
    return {"dmemory": scene.memory_term(run[0], scene.memory_grid(total, "gradient"))}


def _whole(call: LayerCall, scene: Scene) -> Part:
    """A layer as one step each way."""
    s = stated_operation(call, scene)
    s.grids |= _dmemory([call], scene)
    if scene.source and scene.target:
        square = scene.target.tokens, scene.source.tokens
        if np.shape(call.weights)[2:] == (square[0].size, square[1].size):
            s.grids["A"] = Grid(call.weights[0, 0], square, about="attention")
    grads = ["dx", "dmemory", *(f"d{name}" for name in _weights(s))]
    forward = stated_rule(call, s, ["x", *_weights(s)], ["A", "y"])
    return s.part(_label(call), forward, stated_rule(call, s, ["dy"], grads))


def _closed(run: list[LayerCall], scene: Scene) -> Part:
    first, last = run[0], run[-1]
    label = f"block {first.name}" if first is last else f"blocks {first.name} to {last.name}"
    grids = scene.entering(first) | scene.leaving(last) | _dmemory(run, scene)
    check = check_call(first) if first is last else None
    s = Operation(label.capitalize(), first.layer.path, grids, check)
    note = "Only one block is shown step by step. The option --block chooses it."
    forward = Rule("y = block(x)", note, first.forward, reads=["x"], writes=["y"])
    backward = Rule("dx = (∂y/∂x)^T dy", note, first.forward, "", ["dy"], ["dx", "dmemory"])
    return s.part(label, forward, backward)


def _input_fork(call: LayerCall, scene: Scene) -> Part | None:
    return readers_fork(call, call.input, scene.entering(call).get("dx"), scene)


def _attention(call: LayerCall, scene: Scene) -> Part:
    head = Head(call, scene)
    readers = [call.child(name) for name in ("query", "key", "value")]
    row = Part("", "row", inside=[_plain(_part(reader, scene)) for reader in readers])
    inside = [_input_fork(call, scene), row, *head.parts(), _part(call.child("out"), scene)]
    return Part(_ATTENTION[type(call.layer)], "group", inside=list(filter(None, inside)))


def _gated(call: LayerCall, scene: Scene) -> Part:
    gate, up, activation, down = map(call.child, ("gate", "up", "activation", "down"))
    paths = [Part("", "plain", inside=parts_of(path, scene)) for path in ([gate, activation], [up])]
    row = Part("", "row", inside=paths)
    inside = [_input_fork(call, scene), row, _input_of(down, call, scene), _part(down, scene)]
    return Part("SwiGLU", "group", inside=list(filter(None, inside)))


def _plain(part: Part) -> Part:
    return Part("", "plain", inside=part.inside) if part.shape == "group" else part


def _residual(call: LayerCall, scene: Scene) -> Part:
    norm, branch = call.child("norm"), call.child("branch")
    before = call.forward is layers.PreNormResidual.forward
    path = [norm, branch] if before else [branch]
    summed = scene.leaving(call) if before else scene.entering(norm, "y")
    grids = scene.entering(call) | summed | scene.leaving(branch, "update")
    s = Operation("Residual sum", call.layer.path, grids, check_call(call))
    adding = Rule(
        "y = x + update",
        "The branch computes an update, which is added to its input.",
        call.forward,
        "y[t,i] = x[t,i] + update[t,i]",
    )
    copying = Rule(
        "dupdate = dy",
        "A sum passes its gradient to both terms. One copy enters the branch, and the other "
        "takes the skip connection round it.",
        call.forward,
        "dupdate[t,i] = dy[t,i]",
    )
    terms = {"dx_skip": summed["dy"], "dx_branch": scene.entering(path[0])["dx"]}
    note = "x fed both the branch and the skip connection, so their gradients add. dx_skip is dy."
    inside = [
        fork(call, "Residual fork", grids["dx"], terms, note),
        *parts_of(path, scene),
        s.part("+", adding, copying, "join"),
    ]
    parts = [Part("", "residual", inside=inside), *parts_of([] if before else [norm], scene)]
    return Part(*((_label(call), "group") if call.name.isdigit() else ("", "plain")), inside=parts)


def _input_of(child: LayerCall, parent: LayerCall, scene: Scene) -> Part | None:
    """The step in which the parent computes a child's input, if it states that equation."""
    name = f"x_{child_name(parent, child)}"
    stated = equations(parent).get(getattr(type(parent.layer), "symbols", {}).get(name, name))
    if not stated:
        return None
    s = stated_operation(parent, scene)
    grads = [f"d{used}" for used in s.grids if s.rename(used) in NAME.findall(stated[0])[1:]]
    forward = stated_rule(parent, s, [], [name], name)
    backward = stated_rule(parent, s, [f"d{name}"], grads, name)
    return s.part("⊙" if "*" in stated[0] else "+", forward, backward, "join")


def _parent(call: LayerCall, scene: Scene) -> Part:
    """Its children's parts, and a step for what the numbers show that it did itself."""
    first, last = call.inside[0], call.inside[-1]
    inside = parts_of(call.inside, scene, call)
    if 1 < len(inside) <= 4 and all(same(c.input, call.input) for c in call.inside):
        inside = [Part("", "row", inside=list(map(_plain, inside)))]
    if not (same(call.output, last.output) and same(call.doutput, last.doutput)):
        inside.append(_combining(call, inside, scene))
    if call.grads or not same(call.dinput, first.dinput):
        inside.insert(0, _gathering(call, scene))
    if len(inside) == 1 or call.name == "blocks" or not call.layer.path:
        return Part("", "plain", inside=inside)
    return Part(_label(call), "group", inside=inside)


def _combining(call: LayerCall, inside: list[Part], scene: Scene) -> Part:
    """From the children's outputs to the parent's. Those that other steps take are left out."""
    s = stated_operation(call, scene)
    steps = [part.backward for part in inside if part.backward]
    taken = [step.grids[name].values for step in steps for name in step.writes]
    taken += [child.dinput for child in call.inside]
    direct = [c for c in call.inside if not any(same(c.doutput, grad) for grad in taken)]
    outputs = [f"y_{child_name(call, c)}" for c in direct if c.layer not in scene.closed]
    forward = stated_rule(call, s, [*outputs, *_weights(s)], ["alignment", "y"])
    return s.part("combine", forward, stated_rule(call, s, ["dy"], [f"d{y}" for y in outputs]))


def _gathering(call: LayerCall, scene: Scene) -> Part:
    """The end of a parent's backward pass."""
    if not call.grads and (part := _input_fork(call, scene)):
        return part
    s = stated_operation(call, scene)
    returned = [f"dx_{child_name(call, c)}" for c in call.inside if same(c.input, call.input)]
    rule = stated_rule(call, s, ["dy", *returned], ["dx", *(f"d{name}" for name in _weights(s))])
    return s.part("fork", None, rule, "fork")
