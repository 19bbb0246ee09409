"""A Vision Transformer (Dosovitskiy et al. 2021) reads scikit-learn's handwritten digits."""

import numpy as np
from sklearn.datasets import load_digits

import minitrans
from minitrans import layers as L

digits, WIDTH = load_digits(), 64
patches = np.lib.stride_tricks.sliding_window_view(digits.images / 8 - 1, (4, 4), axis=(1, 2))
x, y = patches[:, ::2, ::2].reshape(-1, 9, 16), digits.target  # nine overlapping 4 by 4 patches
test, valid, train = np.split(np.random.default_rng(0).permutation(len(x)), [360, 540])


def block():
    attention = L.PreNormResidual(L.SelfAttention(WIDTH, heads=4), L.LayerNorm(WIDTH), dropout=0.1)
    mlp = L.PreNormResidual(L.FeedForward(WIDTH, 2 * WIDTH, "gelu"), L.LayerNorm(WIDTH), 0.1)
    return L.Sequential(attention, mlp)


stem = L.Linear(16, WIDTH), L.LearnedPositions(9, WIDTH)  # (pictures * 9, width)
head = L.LayerNorm(WIDTH), L.MeanPool(), L.Linear(WIDTH, 10)  # (pictures, 10)
model = L.Sequential(*stem, block(), block(), *head)
minitrans.fit(
    model, (x[train], y[train]), loss="cross_entropy", valid=(x[valid], y[valid]),
    epochs=60, batch_size=64, weight_decay=0.1,
)  # fmt: skip
accuracy = np.mean(minitrans.predict(model, x[test]).argmax(axis=1) == y[test])
print(f"{accuracy:.1%} of {len(test)} new digits are right")
