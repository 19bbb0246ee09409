"""Single layers, forward and backward, on shapes drawn at random, beside eager PyTorch."""

import random
import statistics

import numpy as np

from minitrans import Packing
from minitrans import layers as L
from minitrans.workers import Workers, even_cuts

from .common import interleaved, print_table
from .shapes import draw_sizes

DRAWS = 10  # for each kind of layer


def _kinds(width, heads):
    """name: a function that gives our layer and the peer's"""
    from .peers import pytorch_layers as P

    hidden = 3 * width + 1
    return {
        "Linear": lambda: (L.Linear(width, hidden), P.nn.Linear(width, hidden)),
        "LayerNorm": lambda: (L.LayerNorm(width), P.nn.LayerNorm(width)),
        "RMSNorm": lambda: (L.RMSNorm(width), P.nn.RMSNorm(width)),
        "FeedForward, ReLU": lambda: (L.FeedForward(width, hidden), P.feed_forward(width, hidden)),
        "FeedForward, GELU": lambda: (
            L.FeedForward(width, hidden, "gelu"),
            P.feed_forward(width, hidden, gelu=True),
        ),
        "SelfAttention": lambda: (L.SelfAttention(width, heads), P.attention(width, heads)),
        "SelfAttention, causal, rotary": lambda: (
            L.SelfAttention(width, heads, causal=True, rotary=True),
            P.attention(width, heads, causal=True, positions="rotary"),
        ),
        "Convolution": lambda: (L.Convolution(width, width, 3, 2), P.Convolution(width, 3, 2)),
        "GRU": lambda: (L.GRU(width, width), P.GRU(width)),
    }


def _ours(layer, x, workers, threads):
    """As in training: whole sequences for each team, whose gradients are then added up."""
    sequences, length, width = x.shape
    shards = [
        (x[a:b].reshape(-1, width), L.Run(layer.zero_grads(), Packing([length] * (b - a))))
        for a, b in even_cuts(np.ones(sequences), threads)
    ]
    total, *others = (run.grads.flat for _, run in shards)

    def both_ways(shard):
        shard[1].grads.flat.fill(0)
        y, backward = layer(*shard)
        backward(y)

    def step():
        workers.map(both_ways, shards)
        for other in others:
            np.add(total, other, out=total)

    return step


def run(options):
    from .peers import pytorch_layers

    every, rows = [], []
    for name in options.only or _kinds(1, 1):
        rng, found = random.Random(name), []
        for _ in range(DRAWS):
            (width, heads, sequences, length), threads = draw_sizes(rng, 5e8), rng.randint(1, 2)
            layer, peer = _kinds(width, heads)[name]()
            x = np.random.default_rng(0).standard_normal((sequences, length, width), np.float32)
            with Workers(threads) as workers:
                # The better of one team and two: PyTorch too leaves small work to one thread.
                ours = {n: _ours(layer.initialize(), x, workers, n) for n in {1, threads}}
                theirs = pytorch_layers.prepare(peer, x, threads)
                seconds = interleaved(ours | {"peer": theirs}, 1, 0.03)
            shape = f"{sequences} × {length} × {width}, {threads} thread{'s' * (threads > 1)}"
            found.append((seconds.pop("peer") / min(seconds.values()), shape))
        every += [{"layer": name, "shape": shape, "× PyTorch": ratio} for ratio, shape in found]
        mean = statistics.geometric_mean(ratio for ratio, _ in found)
        rows.append(
            {"layer": name, "× PyTorch": mean, "lowest": min(found)[0], "at": min(found)[1]}
        )
    print_table(rows)
    return every
