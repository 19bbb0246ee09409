"""Find the training rows that most influenced a wrong prediction, and so find mislabelled ones.

Removing training row i changes a test loss by about g_test^T (G + damping I)^-1 g_i / n, where each
g is a gradient and G is the Gauss-Newton matrix of the training loss (Koh and Liang 2017,
"Understanding Black-box Predictions via Influence Functions"). The rows whose removal would lower
the loss of a wrong prediction the most are the ones to blame for it.
"""

import numpy as np

import minitrans
from minitrans.layers import Linear, Sequential, Tanh
from minitrans.study import example_gradients, gauss_newton_product

ROWS, PLANTED, DAMPING, LOSS = 200, 10, 0.01, "cross_entropy"
rng = np.random.default_rng(0)


def clusters(count):
    """Points around three centres, with the centre as the class."""
    classes = rng.integers(3, size=count)
    return 5 * np.eye(6)[classes] + rng.standard_normal((count, 6)), classes


(x, y), (test_x, test_y) = clusters(ROWS), clusters(1000)
planted = rng.choice(ROWS, PLANTED, replace=False)
y[planted] = (y[planted] + 1) % 3

model = Sequential(Linear(6, 32), Tanh(), Linear(32, 3))
minitrans.fit(model, (x, y), loss=LOSS, steps=400, batch_size=ROWS, lr=0.03, threads=1, quiet=True)
predicted = minitrans.predict(model, test_x, threads=1).argmax(axis=1)
wrong = np.flatnonzero(predicted != test_y)


def gradients(x, y):
    """(rows, weights)"""
    return np.stack([grads.flat for grads in example_gradients(model, (x, y), loss=LOSS)])


# This model is small enough to build G, a column at a time. For a large one, solve by conjugate
# gradients, which needs only the products.
identity = np.eye(model.parameter_count())
curvature = np.stack([gauss_newton_product(model, (x, y), v, loss=LOSS).flat for v in identity])
solved = np.linalg.solve(curvature + DAMPING * identity, gradients(x, y).T)  # (weights, rows)
change = gradients(test_x[wrong], test_y[wrong]) @ solved / ROWS  # (wrong predictions, rows)

blamed = change.argmin(axis=1)
for point, row in zip(wrong, blamed, strict=True):
    verdict = "a planted error" if row in planted else "labelled correctly"
    print(f"test point {point:3} is wrong mostly because of row {row:3}, which is {verdict}")
found = np.isin(blamed, planted)
print(f"{found.sum()} of {len(wrong)} blame a planted error; by chance, {PLANTED / ROWS:.0%} would")
print(f"They point to {len(set(blamed[found]))} of the {PLANTED} planted errors")
