"""From the logits to the loss, and the first step back."""

import numpy as np

from .... import ops
from ....backend import Array
from ....packing import Batch
from .agreement import agreement
from .attention import softmax_formulas
from .formulas import Grid
from .steps import Part, Rule, Subject


def cross_entropy_parts(logits: Grid, dlogits: Grid, batch: Batch, loss: float) -> list[Part]:
    targets, n, (tokens, words) = batch.targets, batch.scored, logits.axes
    counts = np.ones(len(targets)) if batch.weights is None else batch.weights
    weighted = "counts[t] * " * (batch.weights is not None)
    grids = {
        "logits": logits,
        "dlogits": dlogits,
        "p": Grid(ops.softmax(logits.values), logits.axes, about="the prediction"),
        "q": Grid(targets[:, None] == np.arange(words.size), logits.axes, about="the truth"),
        "counts": Grid(counts, (tokens,)),
        "loss": Grid(ops.cross_entropy(logits.values, targets), (tokens,)),
        "L": Grid(np.array(loss), ()),
    }

    def mean_loss(logits: Array) -> Array:
        return (counts * ops.cross_entropy(logits, targets)).sum() / n

    found = agreement(
        mean_loss, [logits.values], [dlogits.values], np.ones((), logits.values.dtype)
    )
    predicting = Rule(
        "p = exp(logits) / Σ exp(logits)",
        "Each row becomes the probabilities of the next token.",
        ops.softmax,
        softmax_formulas("logits", "p", grids),
    )
    scoring = Rule(
        "loss = −log p[right]; L = mean(loss)",
        "The loss is the surprise at the right token, in nats. The forward pass ends here.",
        ops.cross_entropy,
        f"loss[t] = -log(p[t,right[t]])\nL = sum(t, {weighted}loss[t]) / {n}",
        reads=["p", "q"],
    )
    returning = Rule(
        f"dlogits = (p − q) / {n:g}",
        "The backward pass starts with prediction minus truth: the slope of L at each score, "
        "through the logarithm and the softmax at once.",
        ops.cross_entropy_backward,
        f"dlogits[t,v] = {weighted}(p[t,v] - q[t,v]) / {n}",
    )
    return [
        Subject("Probabilities", "", grids, found).part("softmax", predicting, None),
        Subject("Loss", "", grids, found, {"right": targets}).part("loss", scoring, returning),
    ]


def objective_part(logits: Grid, dlogits: Grid, objective: object, loss: float) -> Part:
    """Any other loss, such as CTC."""
    grids = {"logits": logits, "dlogits": dlogits, "L": Grid(np.array(loss), ())}
    source = objective if hasattr(objective, "__code__") else type(objective).__call__
    note = "This model has an objective of its own."
    forward = Rule("L = loss(logits)", note, source, reads=["logits"], writes=["L"])
    backward = Rule("dlogits = ∂L / ∂logits", note, source, reads=["logits"], writes=["dlogits"])
    return Subject("Loss", "", grids).part("loss", forward, backward)
