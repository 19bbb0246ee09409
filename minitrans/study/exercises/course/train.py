"""A language model learns to reverse digits, as in 3141>1413. Every gradient in it is yours."""

import numpy as np
from e01_linear import Linear
from e04_cross_entropy import cross_entropy, cross_entropy_backward
from e05_embedding import Embedding
from e06_layer_norm import LayerNorm
from e10_block import Block

from minitrans import Packing
from minitrans.layers import Layer, Run, Sequential

SYMBOLS = "0123456789>"
DIGITS, WIDTH, BATCH, STEPS = 4, 32, 16, 100


class Model(Layer):
    def __init__(self):
        self.tokens = Embedding(len(SYMBOLS), WIDTH)
        self.positions = Embedding(2 * DIGITS, WIDTH)
        self.body = Sequential(
            Block(WIDTH, heads=2, dilation=2), LayerNorm(WIDTH), Linear(WIDTH, len(SYMBOLS))
        )

    def forward(self, ids, run):
        what, tokens_backward = self.tokens(ids, run)
        where, positions_backward = self.positions(run.packing_of(ids).positions, run)
        logits, body_backward = self.body(what + where, run)

        def backward(dlogits):
            dsum = body_backward(dlogits)
            tokens_backward(dsum)
            positions_backward(dsum)

        return logits, backward


def train():
    rng = np.random.default_rng(0)
    model = Model().initialize()
    weights = model.weights.flat  # every parameter is a view of this one array
    mean, square = np.zeros((2, len(weights)), np.float32)
    packing = Packing([2 * DIGITS] * BATCH)
    in_answer = packing.positions >= DIGITS  # the question is random, so it is not predicted

    for step in range(1, STEPS + 1):
        digits = rng.integers(0, 10, (BATCH, DIGITS))
        lines = np.hstack([digits, np.full((BATCH, 1), SYMBOLS.index(">")), digits[:, ::-1]])
        ids, targets = lines[:, :-1].ravel(), lines[:, 1:].ravel()

        run = Run(model.weights.zeros_like(), packing)
        logits, backward = model(ids, run)
        loss = cross_entropy(logits, targets)[in_answer].mean()
        dlosses = (in_answer / in_answer.sum()).astype(np.float32)
        backward(cross_entropy_backward(dlosses, logits, targets))

        # Adam (Kingma and Ba, 2015), with a rate that falls to 0.
        mean += 0.1 * (run.grads.flat - mean)
        square += 0.02 * (run.grads.flat**2 - square)
        direction = mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.98**step)) + 1e-8)
        weights -= 0.01 * (1 - step / STEPS) * direction
        if step == 1 or step % 25 == 0:
            print(f"step {step}: loss {loss:.4f}")
    return model


def answer(model, question):
    """Append the likeliest next symbol, again and again."""
    ids = [SYMBOLS.index(symbol) for symbol in f"{question}>"]
    for _ in range(DIGITS):
        logits, _ = model(np.array(ids), Run())
        ids.append(logits[-1].argmax())
    return "".join(SYMBOLS[i] for i in ids[-DIGITS:])


if __name__ == "__main__":
    model = train()
    for question in ("3141", "2718", "1729"):
        print(f"{question}>{answer(model, question)}")
