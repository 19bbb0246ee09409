"""From the logits to the loss, and the first step back."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from .... import ops
from ....layers import Run, Softmax
from ....models.objective import TeacherForcing, token_loss
from ....packing import Batch
from ...checking.subjects import FunctionSubject
from ...checks import check_values
from ...tracing import LayerCall
from .formulas import Grid
from .scene import Scene
from .steps import Operation, Part, parse

_CROSS_ENTROPY = """
loss[t] = -log(p[t,right[t]]). The loss is the negative log-likelihood of the correct token.
L = sum(t, counts[t] * loss[t]) / n

dlogits = counts[t] * (p - q) / n

The backward pass starts with prediction minus truth: the slope of L at each score, through the
logarithm and the softmax at once.
"""
_OTHER = """
L = loss(logits)
dlogits = ∂L / ∂logits

This model has its own loss function, in place of the cross-entropy of each token.
"""


def loss_parts(
    last: LayerCall, scene: Scene, objective: Any, batch: Batch, loss: float
) -> list[Part]:
    """`last` is the call that gave the logits."""
    grids = scene.leaving(last, "logits") | {"L": Grid(np.array(loss), ())}
    if objective != TeacherForcing():
        source = objective if hasattr(objective, "__code__") else type(objective).__call__
        s = Operation("Loss", "", grids, parse(_OTHER), (source, source))
        return [Part("loss", "box", s.step(["L"]), s.step(["dlogits"], ["logits"]))]

    logits, targets, (tokens, words) = last.output, batch.targets, grids["logits"].axes
    counts = np.ones(len(targets)) if batch.weights is None else batch.weights
    summed_loss = partial(token_loss, targets=targets, smoothing=0.0, weights=counts)
    check = check_values(FunctionSubject(summed_loss, [logits], np), np.array(1 / batch.scored))

    softmax = LayerCall(Softmax(), Run(), logits, ops.softmax(logits))
    scene.columns[softmax, "inputs"] = scene.columns[softmax, "outputs"] = words
    scene.roles[softmax] = "Probabilities", {"x": "logits", "y": "p"}
    predicting = replace(scene.operation(softmax), check=check)

    grids |= {
        "p": Grid(softmax.output, (tokens, words), about="the prediction"),
        "q": Grid(targets[:, None] == np.arange(words.size), (tokens, words), about="the truth"),
        "right": Grid(targets, (tokens,), about="the correct token's id"),
        "counts": Grid(counts, (tokens,)),
        "loss": Grid(ops.cross_entropy(logits, targets), (tokens,)),
    }
    text = _CROSS_ENTROPY.replace("counts[t] * ", "") if batch.weights is None else _CROSS_ENTROPY
    sources = ops.cross_entropy, ops.cross_entropy_backward
    scoring = Operation("Loss", "", grids, parse(text, {"n": batch.scored}), sources, check)
    return [predicting.part("softmax", ["y"], []), scoring.part("loss", ["loss", "L"], ["dlogits"])]
