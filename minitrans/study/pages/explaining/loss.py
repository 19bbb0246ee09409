"""From the logits to the loss, and the first step back."""

from functools import partial

import numpy as np

from .... import ops
from ....models.objective import token_loss
from ....packing import Batch
from ...checking.subjects import FunctionSubject
from ...checks import check_values
from .attention import softmax_formulas
from .formulas import Grid
from .steps import Operation, Part, Rule


def cross_entropy_parts(logits: Grid, dlogits: Grid, batch: Batch, loss: float) -> list[Part]:
    targets, n, (tokens, words) = batch.targets, batch.scored, logits.axes
    counts = np.ones(len(targets)) if batch.weights is None else batch.weights
    weighted = "" if batch.weights is None else "counts[t] * "
    grids = {
        "logits": logits,
        "dlogits": dlogits,
        "p": Grid(ops.softmax(logits.values), logits.axes, about="the prediction"),
        "q": Grid(targets[:, None] == np.arange(words.size), logits.axes, about="the truth"),
        "counts": Grid(counts, (tokens,)),
        "loss": Grid(ops.cross_entropy(logits.values, targets), (tokens,)),
        "L": Grid(np.array(loss), ()),
    }

    summed_loss = partial(token_loss, targets=targets, smoothing=0.0, weights=counts)
    check = check_values(FunctionSubject(summed_loss, [logits.values], np), np.array(1 / n))
    predicting = Rule(
        "p = exp(logits) / Σ exp(logits)",
        "Each row becomes the probabilities of the next token, or of the classes.",
        ops.softmax,
        softmax_formulas("logits", "p", grids),
    )
    scoring = Rule(
        "loss = −log p[right]; L = mean(loss)",
        "The loss is the negative log-likelihood of the correct token, in natural logarithms.",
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
        Operation("Probabilities", "", grids, check).part("softmax", predicting, None),
        Operation("Loss", "", grids, check, {"right": targets}).part("loss", scoring, returning),
    ]


def objective_part(logits: Grid, dlogits: Grid, objective: object, loss: float) -> Part:
    """Any other loss, such as CTC."""
    grids = {"logits": logits, "dlogits": dlogits, "L": Grid(np.array(loss), ())}
    source = objective if hasattr(objective, "__code__") else type(objective).__call__
    note = "This model has its own loss function, in place of the cross-entropy of each token."
    forward = Rule("L = loss(logits)", note, source, reads=["logits"], writes=["L"])
    backward = Rule("dlogits = ∂L / ∂logits", note, source, reads=["logits"], writes=["dlogits"])
    return Operation("Loss", "", grids).part("loss", forward, backward)
