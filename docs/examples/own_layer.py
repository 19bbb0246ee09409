"""Write your own layer: a two-dimensional atrous convolution, in a miniature DeepLab.

The network labels each pixel of a noisy picture as background, disc or square. Like DeepLab it
works on a coarse grid, so its outlines are soft; a CRF then pulls them to the picture's edges.
Writes own_layer.png. Needs the `plot` extra.
"""

import numpy as np
from matplotlib.figure import Figure

from minitrans import check_layer, fit, ops, predict
from minitrans.layers import Layer, LayerNorm, Linear, Parameter, ReLU, Sequential

SIZE, CELL, CLASSES = 32, 4, 3  # a picture's side; pixels to a side of a grid cell
GRID = SIZE // CELL


class Atrous(Layer):
    """y[i, j] = b + sum over u, v in -1..1 of x[i + u rate, j + v rate] W[u, v]

    x is (pictures * side * side, channels): a row for each pixel. Outside the picture it is 0.
    """

    def __init__(self, side, inputs, outputs, rate):
        self.side, self.rate = side, rate
        self.weight = Parameter((3, 3, inputs, outputs), "matrix", std=(9 * inputs) ** -0.5)
        self.bias = Parameter((outputs,))

    def forward(self, x, run):
        n, r, weight = self.side, self.rate, self.weight.value
        padded = np.pad(x.reshape(-1, n, n, x.shape[1]), [(0, 0), (r, r), (r, r), (0, 0)])
        taps = {(u, v): np.s_[:, u * r : u * r + n, v * r : v * r + n] for u, v in np.ndindex(3, 3)}
        y = sum(padded[tap].reshape(x.shape) @ weight[at] for at, tap in taps.items())

        def backward(dy):
            """Each tap is a linear layer on a shifted picture. Its dx is shifted back."""
            dpadded = np.zeros_like(padded)
            for at, tap in taps.items():
                run.grad(self.weight)[at] += padded[tap].reshape(x.shape).T @ dy
                dpadded[tap] += (dy @ weight[at].T).reshape(dpadded[tap].shape)
            run.grad(self.bias)[...] += dy.sum(axis=0)
            return dpadded[:, r:-r, r:-r].reshape(x.shape)

        return y + self.bias.value, backward


class Upsample(Layer):
    """Bilinear, from the grid to the pixels: y = U x U^T, and so dx = U^T dy U."""

    def forward(self, x, run):
        centres = np.clip((np.arange(SIZE) + 0.5) / CELL - 0.5, 0, GRID - 1)
        u = np.maximum(0, 1 - np.abs(centres[:, None] - np.arange(GRID))).astype(x.dtype)

        def apply(matrix, rows):
            pictures = rows.reshape(-1, matrix.shape[1], matrix.shape[1], CLASSES)
            found = matrix @ pictures.transpose(0, 3, 1, 2) @ matrix.T
            return found.transpose(0, 2, 3, 1).reshape(-1, CLASSES)

        return apply(u, x), lambda dy: apply(u.T, dy)


def draw(rng, count):
    """Pictures (count, SIZE, SIZE, 3) and their labels. Colours are random: only shape tells."""
    i, j = np.indices((SIZE, SIZE))
    labels = np.zeros((count, SIZE, SIZE), int)
    pictures = np.zeros((count, SIZE, SIZE, 3)) + rng.uniform(0, 0.3, (count, 1, 1, 3))
    for picture, label in zip(pictures, labels, strict=True):
        (a, b), radius, kind = rng.uniform(11, 21, 2), rng.uniform(6, 10), rng.integers(1, 3)
        distance = np.hypot(i - a, j - b) if kind == 1 else np.maximum(abs(i - a), abs(j - b))
        label[distance < radius], picture[distance < radius] = kind, rng.uniform(0.4, 1, 3)
    return (pictures + rng.normal(0, 0.05, pictures.shape)).astype(np.float32), labels


def pooled(pictures):
    """(pictures, grid cells, 3)"""
    cells = pictures.reshape(-1, GRID, CELL, GRID, CELL, 3).mean(axis=(2, 4))
    return cells.reshape(-1, GRID * GRID, 3)


def refine(scores, picture, rounds=10):
    """Mean field: Q = softmax(u + K Q), where K ties pixels that are near and alike in colour."""

    def squared_distances(points):
        return sum((column[:, None] - column) ** 2 for column in points.astype(np.float32).T)

    near = squared_distances(np.indices((SIZE, SIZE)).reshape(2, -1).T)
    alike = squared_distances(picture.reshape(-1, 3))
    kernel = 0.2 * np.exp(-near / (2 * 8**2) - alike / (2 * 0.15**2)) + 0.3 * np.exp(-near / 2)
    np.fill_diagonal(kernel, 0)
    q = ops.softmax(scores)
    for _ in range(rounds):
        q = ops.softmax(scores + kernel @ q)
    return q


rng = np.random.default_rng(0)
checks = [
    check_layer(Atrous(5, 2, 3, rate=2), rng.standard_normal((2 * 5 * 5, 2))),
    check_layer(Upsample(), rng.standard_normal((2 * GRID * GRID, CLASSES))),
]
print(*checks, sep="\n")

stages = [
    Sequential(Atrous(GRID, inputs, 24, rate), LayerNorm(24), ReLU())
    for inputs, rate in [(3, 1), (24, 1), (24, 2), (24, 2)]
]
network = Sequential(*stages, Linear(24, CLASSES), Upsample())


def fresh_batch(step):
    pictures, labels = draw(np.random.default_rng(step + 1), 16)
    return pooled(pictures), labels


fit(network, fresh_batch, loss="cross_entropy", steps=300, lr=0.01)

pictures, labels = draw(rng, 50)
scores = predict(network, pooled(pictures))  # (pictures, pixels, classes)
coarse = scores.argmax(axis=2).reshape(labels.shape)
fine = np.array(list(map(refine, scores, pictures))).argmax(axis=2).reshape(labels.shape)
before, after = (coarse == labels).mean(), (fine == labels).mean()
print(f"pixel accuracy on 50 new pictures: {before:.1%} before the CRF, {after:.1%} after")

figure = Figure(figsize=(8, 5.4), layout="constrained")
shown = {"picture": pictures.clip(0, 1), "truth": labels, "network": coarse, "with CRF": fine}
for axes, (name, images) in zip(figure.subplots(4, 6), shown.items(), strict=True):
    axes[0].set_ylabel(name)
    for axis, image in zip(axes, images, strict=False):
        axis.imshow(image, vmin=0, vmax=CLASSES - 1)
        axis.set(xticks=[], yticks=[])
figure.savefig("own_layer.png")
