"""A training loop written out by hand: a Transformer learns to sort digits."""

import numpy as np

from minitrans import Batch, Sequences, ops
from minitrans.layers import Run
from minitrans.models import ModelConfig, Transformer, Vocabulary

rng = np.random.default_rng(0)
model = Transformer(ModelConfig(width=32, layers=2), Vocabulary(13, 13)).initialize()
weights, grads = model.weights, model.weights.zeros_like()
mean, square = np.zeros_like(weights.flat), np.zeros_like(weights.flat)

for step in range(1, 801):
    rows = [rng.integers(3, 13, rng.integers(3, 9)) for _ in range(32)]  # ids 0 to 2 are special
    source, target = Sequences.of(rows), Sequences.of(map(sorted, rows))
    batch = Batch.of_pairs(source.ended(1), target.ended(1))

    # Forward. Each call also returns the function that sends a gradient back through it.
    logits, backward = model(batch, Run(grads, training=True, key=step))
    losses = ops.cross_entropy(logits, batch.targets)

    # Backward. The loss is the mean, so each token's share of the gradient is 1 / tokens.
    grads.flat[:] = 0
    dlosses = np.full_like(losses, 1 / len(losses))
    backward(ops.cross_entropy_backward(dlosses, logits, batch.targets))

    # Adam, on all the parameters at once.
    mean += 0.1 * (grads.flat - mean)
    square += 0.02 * (grads.flat**2 - square)
    direction = mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.98**step)) + 1e-8)
    weights.flat -= 5e-3 * (1 - step / 800) * direction

    accuracy = (logits.argmax(axis=1) == batch.targets).mean()
    if step % 100 == 0:
        print(f"step {step}: loss {losses.mean():.3f}, {accuracy:.0%} of tokens right")
