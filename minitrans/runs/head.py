"""A new head for a trained encoder, fitted alone before anything else may change.

A random head's gradients would first undo what the encoder has learnt (Kumar et al. 2022).
"""

import numpy as np

from ..backend import Array, like, to_host
from ..layers import Linear, Run, Sequential
from ..models.encoder import Encoder
from ..models.objective import token_loss
from ..packing import Batch
from ..training.batching import Examples
from ..training.optimizer import Optimizer
from ..workers import Workers

_PIECES, _MOST_BATCHES = 1024, 48  # of training text to read
_STEPS, _ROWS = 300, 1024
_PRIOR = 400  # over the number of classes, the precision of a normal prior on the weights


def fit_head(model: Encoder, examples: Examples, workers: Workers, seed: int) -> None:
    """Logistic regression on the states that reach the head, for a sample of the examples."""
    *layers, head = model.decoder
    rng = np.random.default_rng(seed)
    batches = list(map(examples.batch, examples.plan(_PIECES, rng)[:_MOST_BATCHES]))

    def states(batch: Batch) -> Array:
        memory, _ = model.encode(batch.source, Run())
        run = Run().over(batch.inputs.packing, memory)
        return to_host(Sequential(*layers)(batch.inputs.ids, run)[0])

    x = np.concatenate(workers.map(states, batches))  # (outputs, width)
    y = np.concatenate([batch.targets for batch in batches])
    mean, spread = x.mean(axis=0), float(x.std(axis=0).mean()) + 1e-9
    x = (x - mean) / spread

    probe = Linear(x.shape[1], model.vocabulary.target, 0.0).initialize()
    optimizer = Optimizer(probe, weight_decay=0.0)
    penalty = _PRIOR / (model.vocabulary.target * len(x))  # the loss gains penalty |W|^2 / 2
    for step in range(_STEPS):
        rows, grads = rng.permutation(len(x))[:_ROWS], probe.zero_grads()
        logits, backward = probe(x[rows], Run(grads))
        backward(token_loss(logits, y[rows], 0.0)[1](1 / len(rows)))
        grads["weight"][...] += penalty * probe.weights["weight"]
        optimizer.step(grads, 0.01 * (1 - step / _STEPS))

    weight = probe.weights["weight"] / spread
    head.weight.value[...] = like(weight, head.weight.value)
    head.bias.value[...] = like(probe.weights["bias"] - mean @ weight, head.bias.value)
