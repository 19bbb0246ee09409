"""Causal dilated convolutions, as in WaveNet and ByteNet, forecast a chaotic series 20 steps on."""

import numpy as np

import minitrans
from minitrans import layers as L

series = [1.2] * 18  # Mackey and Glass 1977, with a delay of 17
for _ in range(12_000):
    series.append(0.9 * series[-1] + 0.2 * series[-18] / (1 + series[-18] ** 10))
series = (np.array(series) - np.mean(series)) / np.std(series)


def windows(part, length=128, ahead=20):
    """x and y, each (examples, length, 1). y is x, `ahead` steps later."""
    rows = np.lib.stride_tricks.sliding_window_view(part, length + ahead)[::8, :, None]
    return rows[:, :length], rows[:, ahead:]


def block(dilation, width=32):
    branch = L.Sequential(
        L.Convolution(width, width, 3, dilation), L.GELU(), L.Linear(width, width)
    )
    return L.PreNormResidual(branch, L.LayerNorm(width))


train, valid, (x, y) = map(windows, np.split(series, [9000, 10_500]))
model = L.Sequential(L.Linear(1, 32), *map(block, [1, 2, 4, 8, 16]), L.Linear(32, 1))
minitrans.fit(model, train, loss="mse", valid=valid, steps=1000, batch_size=16)
error = np.mean((minitrans.predict(model, x) - y)[:, -1] ** 2)
print(f"mean squared error {error:.5f}; repeating the last value has {np.mean((x - y) ** 2):.2f}")
