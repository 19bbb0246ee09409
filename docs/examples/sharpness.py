"""The sharpness of a Transformer's loss, through full-batch gradient descent.

On a quadratic, descent diverges once the Hessian's top eigenvalue passes 2 / rate. A network's
sharpness rises as it learns. Below that line the loss falls at every step. Past it the loss jumps,
but training goes on: Cohen et al. (2021) call this the edge of stability.

Writes sharpness.png. Needs the `plot` extra.
"""

import numpy as np
from matplotlib.figure import Figure

from minitrans import Batch, Sequences, ops
from minitrans.layers import Run
from minitrans.models import ModelConfig, Transformer, Vocabulary
from minitrans.study.curvature import sharpness

RATES, STEPS, EVERY = (0.05, 0.2), 300, 20

rng = np.random.default_rng(0)
batch = Batch.of_text(Sequences.of(rng.integers(3, 9, (24, 6))))  # random text, to learn by heart
config = ModelConfig(width=8, heads=2, layers=1, activation="gelu", dropout=0.0)

figure = Figure(figsize=(10, 3.6), layout="constrained")
losses, curves = {}, {}
left, right = figure.subplots(1, 2)
for rate in RATES:
    model = Transformer(config, Vocabulary(9)).initialize(dtype=np.float64)
    losses[rate], curves[rate], vector = [], [], None
    for step in range(STEPS + 1):
        if step % EVERY == 0:
            top = sharpness(model, batch, start=vector, tolerance=1e-2)
            vector = top.vector
            curves[rate].append(top.value)
        run = Run(model.weights.zeros_like())
        logits, backward = model(batch, run)
        losses[rate].append(ops.cross_entropy(logits, batch.targets).mean())
        dlosses = np.full(len(logits), 1 / len(logits))
        backward(ops.cross_entropy_backward(dlosses, logits, batch.targets))
        model.weights.flat -= rate * run.grads.flat

    (line,) = left.plot(losses[rate], label=f"rate {rate}")
    right.plot(range(0, STEPS + 1, EVERY), curves[rate], "o-", markersize=3)
    right.axhline(2 / rate, color=line.get_color(), linestyle="--")
    print(f"rate {rate}: sharpness {curves[rate][-1]:.1f} at the end; 2 / rate is {2 / rate:.1f}")

left.set(title="Loss", xlabel="step")
right.set(title="Sharpness, and 2 / rate (dashed)", xlabel="step")
left.legend()
figure.savefig("sharpness.png")
