"""Find a language model's induction heads, and take them out.

On a text that repeats itself, such a head attends from a token to the one that followed it last
time (Olsson et al. 2022, "In-context Learning and Induction Heads").

    minitrans import gpt2 distilbert/distilgpt2 --out runs/gpt2
    python docs/examples/induction_heads.py runs/gpt2
"""

import sys

import numpy as np

import minitrans
from minitrans import Batch, Sequences, ops
from minitrans.layers import Run

model = minitrans.load(sys.argv[1]).model
patterns = [block.attention.branch.pattern for block in model.decoder.blocks]

TEXTS, HALF = 4, 24  # each text is HALF random tokens, twice
rng = np.random.default_rng(0)
halves = rng.integers(3, min(model.vocabulary.target, 20_000), (TEXTS, HALF))
batch = Batch.of_text(Sequences.of(np.tile(halves, 2)))
again = np.arange(HALF, 2 * HALF - 1)  # the places whose next token has been seen before


def loss_on_the_repeat(run):
    logits, _ = model(batch, run)
    return ops.cross_entropy(logits, batch.targets).reshape(TEXTS, -1)[:, again].mean()


# Read: a hook that returns None only looks. Each pattern is (texts, heads, queries, keys).
seen, run = [], Run()
for pattern in patterns:
    run = run.hooked(pattern, output=seen.append)
losses = {"whole model": loss_on_the_repeat(run)}
scores = np.array([a[:, :, again, again - HALF + 1].mean(axis=(0, 2)) for a in seen])
induction = scores > 0.3  # (blocks, heads)
for block, head in np.argwhere(induction):
    print(f"block {block}, head {head}: {scores[block, head]:.0%} of its attention")


# Replace: a hook that returns an array puts it in the output's place.
def without(heads):
    run = Run()
    for pattern, silenced in zip(patterns, heads, strict=True):
        run = run.hooked(pattern, output=lambda a, kept=~silenced: a * kept[:, None, None])
    return run


others = np.zeros(scores.size, bool)
others[rng.permutation(np.flatnonzero(~induction))[: induction.sum()]] = True
losses["without those heads"] = loss_on_the_repeat(without(induction))
losses["without as many others"] = loss_on_the_repeat(without(others.reshape(scores.shape)))
for name, loss in losses.items():
    print(f"{name:24}{loss:6.2f} nats a token")
