"""Grokking (Power et al. 2022): a Transformer learns sums mod 53 by heart, and later the rule."""

import numpy as np

import minitrans
from minitrans import layers as L

P, WIDTH = 53, 64
x = np.random.default_rng(0).permutation(np.indices((P, P)).reshape(2, -1).T)  # (pairs, 2) ids
y, seen = x.sum(axis=1) % P, 2 * len(x) // 5

model = L.Sequential(
    L.Embedding(P, WIDTH),
    L.LearnedPositions(2, WIDTH),
    L.PreNormResidual(L.SelfAttention(WIDTH, heads=4), L.Identity()),
    L.MeanPool(),  # (pairs, width)
    L.PreNormResidual(L.FeedForward(WIDTH, 4 * WIDTH), L.Identity()),
    L.Linear(WIDTH, P),
)
history = minitrans.fit(
    model, (x[:seen], y[:seen]), loss="cross_entropy", valid=(x[seen:], y[seen:]),
    steps=2000, batch_size=256, lr=0.01, weight_decay=1.0, validations=20,
)  # fmt: skip

memorised = history.steps("loss")[history["loss"] < 0.1][0]
understood = history.steps("valid_accuracy")[history["valid_accuracy"] > 95][0]
print(f"It knew its training pairs by step {memorised}, and the others by step {understood}.")
