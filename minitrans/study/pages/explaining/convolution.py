"""The rule of a dilated convolution, and the cone of its stack."""

from typing import Any

from .... import ops
from ...fields import receptive_field, sees_all
from ...tracing import LayerCall
from .formulas import Axis
from .steps import Part, Rule, Scene, operation, weight_grids

_MAX_TAPS = 7  # a wider convolution shows only its inputs and outputs


def convolution(call: LayerCall, scene: Scene) -> Part | None:
    layer: Any = call.layer
    window = layer.window
    if window.padding == "none" or window.kernel > _MAX_TAPS:
        return None
    kind = "Masked convolution" if window.padding == "causal" and window.reach else "Convolution"
    s = operation(f"{kind}, dilation {window.dilation}" if window.reach else kind, call, scene)
    inputs, outputs = s.grids["x"].axes[1], s.grids["y"].axes[1]
    taps = list(enumerate(window.offsets.tolist()))
    for j, _ in taps:
        s.grids |= weight_grids(call, f"W_{j}", layer.weight, (inputs, outputs), j)
    s.grids |= weight_grids(call, "b", layer.bias, (outputs,))

    def at(offset: int) -> str:
        return f"t{offset:+}" if offset else "t"

    def each(term: str, between: str = " + ") -> str:
        return between.join(term.format(j=j, read=at(d), reader=at(-d)) for j, d in taps)

    plus_b, plus_entry = ("", "") if layer.bias is None else (" + b", " + b[o]")
    forward = Rule(
        "y[t] = " + each("x[{read}] W_{j}").replace("-", "−") + plus_b,
        "Each tap is a linear map of one neighbour. Outside the sentence, x is 0.",
        ops.convolve,
        "y[t,o] = " + each("sum(i, x[{read},i] * W_{j}[i,o])") + plus_entry,
    )
    backward = Rule(
        "dx[t] = " + each("dy[{reader}] W_{j}^T").replace("-", "−"),
        "Each input collects from every output that read it, so the taps point the other way.",
        ops.convolve_backward,
        "dx[t,i] = "
        + each("sum(o, dy[{reader},o] * W_{j}[i,o])")
        + each("\ndW_{j}[i,o] = sum(t, x[{read},i] * dy[t,o])", "")
        + "\ndb[o] = sum(t, dy[t,o])",
    )
    part = s.part("convolution", forward, backward)
    for step in filter(None, (part.forward, part.backward)):
        step.cone = _cone(call, scene, s.grids["x"].axes[0])
    return part


def _cone(call: LayerCall, scene: Scene, tokens: Axis) -> dict[str, Any] | None:
    """The taps of each level of this convolution's stack, and which level it is."""
    top = call.layer.path.partition(".")[0]
    stack = scene.root.layers()[top] if top in ("encoder", "decoder") else scene.root
    found = receptive_field(stack)
    own = getattr(call.layer, "window", None)
    levels = [window for window in found.windows if window.reach]
    places = [i for i, window in enumerate(levels) if window is own]
    if not places or sees_all(stack) or any(window.padding == "none" for window in levels):
        return None
    taps = [{"dilation": w.dilation, "offsets": w.offsets.tolist()} for w in levels]
    return {"tokens": tokens, "levels": taps, "level": places[0]}
