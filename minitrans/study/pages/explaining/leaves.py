"""Steps that a docstring cannot state, as they depend on a layer's settings or show an op."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from .... import layers, ops
from ....layers import Run
from ....methods.copying import OpenEmbedding
from ...tracing import LayerCall
from .convolution import convolution
from .formulas import Axis, Grid
from .stated import stated_operation, stated_rule
from .steps import Part, Rule, Scene, operation, weight_grids

# A linear map's title and letters, by its name in an attention layer.
_PROJECTIONS = {
    "query": ("Queries", {"y": "Q", "W": "W_Q", "b": "b_Q"}),
    "key": ("Keys", {"y": "K", "W": "W_K", "b": "b_K"}),
    "value": ("Values", {"y": "V", "W": "W_V", "b": "b_V"}),
    "out": ("Output projection", {"x": "M", "W": "W_O", "b": "b_O"}),
}


def _linear(call: LayerCall, scene: Scene) -> Part | None:
    layer: Any = call.layer
    name = layer.path.removesuffix(".linear").rpartition(".")[2]
    title, renamed = _PROJECTIONS.get(name, ("Linear map", {}))
    s = replace(operation(title, call, scene), renamed=renamed)
    inputs, outputs = s.grids["x"].axes[1], s.grids["y"].axes[1]
    s.grids |= weight_grids(call, "W", layer.weight, (inputs, outputs))
    s.grids |= weight_grids(call, "b", layer.bias, (outputs,))
    biased = layer.bias is not None
    forward = Rule(
        "y = x W + b" if biased else "y = x W",
        "Each output is the dot product of a row of the input and a column of the weights."
        + (" This x is the encoder's output." if call.reads_memory else ""),
        ops.linear,
        "y[t,o] = sum(i, x[t,i] * W[i,o])" + (" + b[o]" if biased else ""),
    )
    backward = Rule(
        "dx = dy W^T; dW += x^T dy" + ("; db += Σ_t dy" if biased else ""),
        "The gradient returns through the same weights, transposed. Every token used them, so "
        "every token adds to their gradient."
        + (" This dx goes back to the encoder." if call.reads_memory else ""),
        ops.linear_backward,
        """dx[t,i] = sum(o, dy[t,o] * W[i,o])
        dW[i,o] = sum(t, x[t,i] * dy[t,o])
        db[o] = sum(t, dy[t,o])""",
    )
    return s.part(name if name.isidentifier() else "linear", forward, backward)


def _vocabulary(call: LayerCall, scene: Scene, size: int) -> Axis:
    side = scene.side(call)
    if side:
        return side.vocabulary(size)
    ids = call.input
    return Axis.numbered(size, np.unique(ids).tolist() if ids.dtype.kind in "iu" else None)


def _embedding(call: LayerCall, scene: Scene) -> Part | None:
    layer: Any = call.layer
    s = operation("Embedding", call, scene)
    tokens, features = s.grids["y"].axes
    words = _vocabulary(call, scene, layer.table.shape[0])
    ids = call.input.clip(max=words.size - 1)
    s.lookups = {"id": ids}
    s.grids["id"] = Grid(ids, (tokens,))
    s.grids["onehot"] = Grid(ids[:, None] == np.arange(words.size), (tokens, words))
    s.grids |= weight_grids(call, "E", layer.table, (words, features))
    scale = f"{layer.scale!r} * " if layer.scale != 1 else ""
    factor = f"{layer.scale:.3g} " if layer.scale != 1 else ""
    forward = Rule(
        f"y = {factor}E[id]",
        "Each token looks up its row of the table.",
        ops.gather_rows,
        f"y[t,i] = {scale}E[id[t],i]",
    )
    backward = Rule(
        f"dE += {factor}onehot^T dy",
        "The gradient ends in the rows that were read. A token that came twice collects twice.",
        ops.gather_rows_backward,
        f"dE[v,i] = {scale}sum(t, onehot[t,v] * dy[t,i])",
    )
    return s.part("embed", forward, backward)


def _unembedding(call: LayerCall, scene: Scene) -> Part | None:
    layer: Any = call.layer
    scene.output_columns[call] = words = _vocabulary(call, scene, layer.table.shape[0])
    s = replace(operation("A score for every token", call, scene), renamed={"y": "logits"})
    s.grids |= weight_grids(call, "E", layer.table, (words, s.grids["x"].axes[1]))
    forward = Rule(
        "y = x E^T",
        "Each position gives every token of the vocabulary a score, or logit, for coming next.",
        ops.dot_rows,
        "y[t,v] = sum(i, x[t,i] * E[v,i])",
    )
    backward = Rule(
        "dx = dy E; dE += dy^T x",
        "Gradient descent moves x towards the correct token's row of E, and away from the others.",
        ops.dot_rows_backward,
        """dx[t,i] = sum(v, dy[t,v] * E[v,i])
        dE[v,i] = sum(t, dy[t,v] * x[t,i])""",
    )
    return s.part("logits", forward, backward)


def _positions(call: LayerCall, scene: Scene) -> Part | None:
    s = operation("Positions", call, scene)
    x, y, table = s.grids["x"], s.grids["y"], getattr(call.layer, "table", None)
    s.grids["P"] = Grid(y.values - x.values, x.axes, about="sines and cosines")
    s.grids |= weight_grids(call, "P", table, x.axes, slice(len(x.values)))
    forward = Rule(
        "y = x + P",
        "Attention ignores the order of tokens, so a vector for each position is added to them.",
        call.forward,
        "y[t,i] = x[t,i] + P[t,i]",
    )
    backward = Rule(
        "dx = dy" if table is None else "dx = dy; dP += dy",
        "A sum hands its gradient on unchanged.",
        call.forward,
        "dx[t,i] = dy[t,i]\ndP[t,i] = dy[t,i]",
    )
    return s.part("positions", forward, backward)


def _rotary(call: LayerCall, scene: Scene) -> Part | None:
    layer: Any = call.layer
    s = operation("Rotary positions", call, scene)
    x, half = s.grids["x"], layer.head_width // 2
    features = np.arange(x.values.shape[1])
    first = features % layer.head_width < half
    pair = np.where(first, features + half, features - half)
    turned = layer.forward(np.ones_like(x.values) * first, Run(None, call.run.packing))[0]
    s.lookups = {"pair": pair}  # (1, 0) turns into (cos, sin)
    s.grids["cos"] = Grid(np.where(first, turned, turned[:, pair]), x.axes)
    s.grids["sin"] = Grid(np.where(first, -turned[:, pair], turned), x.axes, about="with its sign")
    forward = Rule(
        "y = x ⊙ cos + pair(x) ⊙ sin",
        "Features pair up, and each pair turns by an angle that grows with the position.",
        ops.rotate,
        "y[t,i] = x[t,i] * cos[t,i] + x[t,pair[i]] * sin[t,i]",
    )
    backward = Rule(
        "dx = dy ⊙ cos − pair(dy) ⊙ sin",
        "The transpose of a rotation turns by the opposite angle.",
        ops.rotate_backward,
        "dx[t,i] = dy[t,i] * cos[t,i] - dy[t,pair[i]] * sin[t,i]",
    )
    return s.part("rotary", forward, backward)


def _repeat(call: LayerCall, scene: Scene) -> Part | None:
    layer: Any = call.layer
    s, width = operation("One head for a group", call, scene), layer.head_width
    shown = sorted({column % width for column in s.grids["y"].axes[1].shown})
    group = scene.head // layer.times % (s.grids["x"].values.shape[1] // width)
    heads = range(group * layer.times, (group + 1) * layer.times)
    for d in ("", "d"):
        s.grids[f"{d}x"] = s.grids[f"{d}x"].columns(group * width, width, shown)
        for head in heads:
            s.grids[f"{d}y_{head}"] = s.grids[f"{d}y"].columns(head * width, width, shown)
    forward = Rule(
        " = ".join(f"y_{head}" for head in heads) + " = x",
        f"In grouped-query attention, {layer.times} heads share one head of keys and of values.",
        ops.repeat_heads,
        "\n".join(f"y_{head}[t,i] = x[t,i]" for head in heads),
    )
    backward = Rule(
        "dx = " + " + ".join(f"dy_{head}" for head in heads),
        "What was copied on the way forward is added up on the way back.",
        ops.repeat_heads_backward,
        "dx[t,i] = " + " + ".join(f"dy_{head}[t,i]" for head in heads),
    )
    return s.part("repeat", forward, backward)


def _norm(call: LayerCall, scene: Scene) -> Part | None:
    layer: Any = call.layer
    centres, bias = isinstance(layer, layers.LayerNorm), getattr(layer, "bias", None)
    s = operation(type(layer).__name__, call, scene)
    features = s.grids["x"].axes[1]
    if layer.gain.size != features.size:
        return None
    s.grids |= weight_grids(call, "γ", layer.gain, (features,))
    s.grids |= weight_grids(call, "β", bias, (features,))
    n, centred = features.size, "(x[t,i] - μ[t])" if centres else "x[t,i]"
    mean = f"μ[t] = sum(i, x[t,i]) / {n}" if centres else ""
    normalise = f"""{mean}
        σ[t] = sqrt(sum(i, {centred} ** 2) / {n} + {layer.eps!r})
        z[t,i] = {centred} / σ[t]"""
    plus_beta, plus_entry = ("", "") if bias is None else (" + β", " + β[i]")
    forward = Rule(
        f"z = {'(x − μ)' if centres else 'x'} / σ; y = γ ⊙ z{plus_beta}",
        f"Each token's row is {'centred and ' if centres else ''}scaled to a mean square of 1.",
        ops.layer_norm if centres else ops.rms_norm,
        f"{normalise}\ny[t,i] = γ[i] * z[t,i]{plus_entry}",
    )
    ahead = s.step(forward)
    s.grids |= {name: ahead.grids[name] for name in ("z", "σ")}
    shift = f"mean_g[t] = sum(i, g[t,i]) / {n}" if centres else ""
    backward = Rule(
        f"g = γ ⊙ dy; dx = (g{' − mean(g)' if centres else ''} − z mean(g ⊙ z)) / σ",
        f"{'Shifting or stretching' if centres else 'Stretching'} a row of x does not change z, "
        "so that part of the gradient is taken out.",
        ops.layer_norm_backward if centres else ops.rms_norm_backward,
        f"""g[t,i] = γ[i] * dy[t,i]
        {shift}
        mean_gz[t] = sum(i, g[t,i] * z[t,i]) / {n}
        dx[t,i] = (g[t,i]{" - mean_g[t]" if centres else ""} - z[t,i] * mean_gz[t]) / σ[t]
        dγ[i] = sum(t, dy[t,i] * z[t,i])
        dβ[i] = sum(t, dy[t,i])""",
    )
    back = s.step(backward)
    for name in back.working:
        back.grids[name] = replace(back.grids[name], role="gradient")
    return Part("norm", "box", ahead, back)


def _activation(call: LayerCall, scene: Scene) -> Part | None:
    """The layer states its equations. Its source is only a call, so the op's is shown."""
    s = stated_operation(call, scene)
    op = s.title.lower()
    forward = replace(
        stated_rule(call, s, ["x"], ["y"]),
        note="The function is applied to each number on its own.",
        source=getattr(ops, op),
    )
    backward = replace(
        stated_rule(call, s, ["dy"], ["dx"]),
        note="Each gradient is multiplied by the function's slope at that number's input.",
        source=getattr(ops, f"{op}_backward"),
    )
    return s.part(s.title, forward, backward)


# By exact class, since a subclass may compute something else. With None, the docstring serves.
LEAVES: dict[type, Callable[[LayerCall, Scene], Part | None]] = {
    layers.Linear: _linear,
    layers.Embedding: _embedding,
    OpenEmbedding: _embedding,
    layers.Unembedding: _unembedding,
    layers.SinusoidalPositions: _positions,
    layers.LearnedPositions: _positions,
    layers.RotaryPositions: _rotary,
    layers.RepeatHeads: _repeat,
    layers.LayerNorm: _norm,
    layers.RMSNorm: _norm,
    layers.ReLU: _activation,
    layers.GELU: _activation,
    layers.SiLU: _activation,
    layers.Tanh: _activation,
    layers.Sigmoid: _activation,
    layers.Convolution: convolution,
}
