"""How a gradient fares on its way down 24 Transformer blocks at initialisation.

The norms keep the gradient at each block's input alive in all three stacks. The query weights tell
the real story: without a residual, attention averages the tokens until they are all alike, and
then there is nothing to choose between. Post-norm slows that collapse, and pre-norm avoids it.

Writes gradient_depth.png. Needs the `plot` extra.
"""

import numpy as np
from matplotlib.figure import Figure

from minitrans import Packing, trace
from minitrans.layers import (
    FeedForward,
    LayerNorm,
    PostNormResidual,
    PreNormResidual,
    SelfAttention,
    Sequential,
)

WIDTH, DEPTH = 64, 24
WRAPPERS = {
    "no residual": lambda branch, norm: Sequential(branch=branch, norm=norm),
    "post-norm": PostNormResidual,
    "pre-norm": PreNormResidual,
}

x, dy = np.random.default_rng(0).standard_normal((2, 128, WIDTH))
figure, norms = Figure(figsize=(10, 3.6), layout="constrained"), {}
left, right = figure.subplots(1, 2)
for name, wrap in WRAPPERS.items():
    blocks = [
        Sequential(
            attention=wrap(SelfAttention(WIDTH, heads=4), LayerNorm(WIDTH)),
            feed_forward=wrap(FeedForward(WIDTH, 4 * WIDTH), LayerNorm(WIDTH)),
        )
        for _ in range(DEPTH)
    ]
    stack = Sequential(*blocks, LayerNorm(WIDTH)).initialize(dtype=np.float64)
    record = trace(stack, x, dy / np.linalg.norm(dy), Packing([16] * 8))
    inputs = [np.linalg.norm(record[str(i)].dinput) for i in range(DEPTH)]
    queries = [record.grads[f"{i}.attention.branch.query.weight"] for i in range(DEPTH)]
    norms[name] = [np.linalg.norm(grad) for grad in queries]
    left.semilogy(inputs, "o-", markersize=3, label=name)
    right.semilogy(norms[name], "o-", markersize=3)
    print(f"{name:12} query gradient: {norms[name][0]:.1e} first, {norms[name][-1]:.1e} last")

left.set(title="At each block's input", xlabel="block", ylabel="gradient norm")
right.set(title="Of each block's query weights", xlabel="block")
left.legend()
figure.savefig("gradient_depth.png")
