"""One head of attention, between its projections: scores, softmax and mix."""

from dataclasses import replace
from typing import Any

import numpy as np

from .... import ops
from ....backend import Array
from ....errors import InputError
from ...checking.verdict import Check
from ...tracing import LayerCall
from .formulas import WHOLE, WINDOW, Axis, Grid
from .scene import Scene
from .steps import Operation, Part, parse

_PROJECTIONS = {
    "query": ("Queries", {"y": "Q", "weight": "W_Q", "bias": "b_Q"}),
    "key": ("Keys", {"y": "K", "weight": "W_K", "bias": "b_K"}),
    "value": ("Values", {"y": "V", "weight": "W_V", "bias": "b_V"}),
    "out": ("Output projection", {"x": "M", "weight": "W_O", "bias": "b_O"}),
}
_EQUATIONS = """
S = Q @ K.T / sqrt(width) + mask. A score is the dot product of a query (row) and a key (column).
dQ = dS @ K / sqrt(width). A score is a product, so each factor's gradient is dS times the other.
dK = dS.T @ Q / sqrt(width)
M = A @ V. Each token takes the average of the values, weighted by its row of attention.
dA = dM @ V.T. dA is the dot product of dM and a value.
dV = A.T @ dM. dV shares dM out by the weights.
"""


def focus(call: LayerCall, scene: Scene) -> list[int]:
    """Point the projections at the chosen head. Returns which of a head's columns show."""
    layer: Any = call.layer
    if not 0 <= scene.head < layer.heads:
        raise InputError(f"there is no head {scene.head}: choose from 0 to {layer.heads - 1}")
    width = layer.head_width
    shown = list(Axis.numbered(width).shown)
    if width > WHOLE and any(inner.name == "rotary" for inner in call.walk()):  # show whole pairs
        shown[WINDOW // 2 :] = [width // 2 + i for i in range(WINDOW // 2)]

    def columns(values: Array) -> Axis | None:
        """Keys and values may have fewer heads, each serving a group."""
        size = values.shape[1]
        first = scene.head * (size // width) // layer.heads * width
        whole = size <= WHOLE or size % width
        return None if whole else Axis.numbered(size, [first + i for i in shown])

    for name, role in _PROJECTIONS.items():
        projection = call.child(name)
        scene.roles[projection.child("linear") or projection] = role
        for inner in projection.walk():
            if np.array_equal(inner.input, projection.input) == (name == "out"):
                scene.columns[inner, "inputs"] = columns(inner.input)
            if name != "out":
                scene.columns[inner, "outputs"] = columns(inner.output)
    return shown


def head_parts(call: LayerCall, scene: Scene, shown: list[int], check: Check | None) -> list[Part]:
    layer: Any = call.layer
    head, width, pattern = scene.head, layer.head_width, call.child("pattern")
    whole = scene.entering(call.child("out"), "M")
    for name, letter in ("query", "Q"), ("key", "K"), ("value", "V"):
        whole |= scene.leaving(call.child(name), letter)
    grids = {name: grid.columns(head * width, width, shown) for name, grid in whole.items()}

    arrays = "input", "output", "dinput", "doutput"
    one = replace(pattern, **{name: getattr(pattern, name)[0, head] for name in arrays})
    which = f", head {head} of {layer.heads}" if layer.heads > 1 else ""
    scene.columns[one, "inputs"] = scene.columns[one, "outputs"] = grids["K"].axes[0]
    scene.roles[one] = type(pattern.layer).__name__ + which, {"x": "S", "y": "A"}
    grids |= scene.entering(one, "S") | scene.leaving(one, "A")
    square, seen = grids["S"].axes, np.isfinite(one.input)
    grids["mask"] = Grid(np.where(seen, 0, -np.inf), square, about="hides the future")
    if pattern.layer in pattern.run.hooks:
        extra = one.doutput - grids["dM"].values @ grids["V"].values.T
        grids["dA_before"] = Grid(extra, square, "gradient", "from copying")

    equations = parse(_EQUATIONS, {"width": width} | ({"mask": None} if seen.all() else {}))
    sources: Any = ops.attention_scores, ops.attention_scores_backward
    title = "Attention scores" + which
    scoring = Operation(title, layer.path, grids, equations, sources, check)
    weighing = replace(scene.operation(one, pattern), path=layer.path)
    sources = ops.attention_mix, ops.attention_mix_backward
    mixing = replace(scoring, title="Mix the values" + which, sources=sources)
    return [
        scoring.part("scores", ["S"], ["dQ", "dK"]),
        weighing.part(type(pattern.layer).__name__.lower(), ["y"], ["dx"]),
        mixing.part("mix", ["M"], ["dA", "dV"]),
    ]


def repeat_part(call: LayerCall, scene: Scene) -> Part:
    """`RepeatHeads`, for the chosen head's group."""
    layer: Any = call.layer
    s, width = scene.operation(call), layer.head_width
    shown = sorted({column % width for column in s.grids["y"].axes[1].shown})
    group = scene.head // layer.times % (call.input.shape[1] // width)
    heads = range(group * layer.times, (group + 1) * layer.times)
    for d in ("", "d"):
        s.grids[f"{d}x"] = s.grids[f"{d}x"].columns(group * width, width, shown)
        for head in heads:
            s.grids[f"{d}y_{head}"] = s.grids[f"{d}y"].columns(head * width, width, shown)
    note = f"In grouped-query attention, {layer.times} heads share one head of keys and of values."
    copies = {f"y_{head}": (f"y_{head} = x", note) for head in heads}
    note = "What was copied on the way forward is added up on the way back."
    s.equations = copies | {"dx": ("dx = " + " + ".join(f"d{y}" for y in copies), note)}
    s.sources = ops.repeat_heads, ops.repeat_heads_backward
    return s.part("repeat", copies, ["dx"])
