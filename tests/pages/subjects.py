"""Explanations that the tests of the data and of the browser share."""

from functools import cache

import numpy as np

from minitrans import explain
from minitrans.layers import Layer, Linear, Parameter, Tanh

PAIR = {"source": "the cat sat", "target": "le chat est assis"}
LLAMA = {"norm": "rms", "positions": "rotary", "activation": "swiglu", "bias": False}
GPT2 = {"activation": "gelu", "positions": "learned", "tie_embeddings": True}
WIDE = {"width": 64, "heads": 4, "ff_width": 40, "layers": 3}
MANY_WORDS = "a b c d e f g h i j k l m a"

CASES = {
    "tiny": {},
    "post-norm pair": PAIR | {"settings": {"norm_position": "post", "heads": 2}, "head": 1},
    "bytenet": {"settings": {"arch": "bytenet"}, "block": 1},
    "multiplicative": PAIR | {"settings": {"arch": "bytenet", "block": "multiplicative"}},
    "wide gpt2": {"source": MANY_WORDS, "settings": GPT2 | WIDE | {"scale_embeddings": True}},
    "wide llama": {"settings": LLAMA | WIDE | {"kv_heads": 2}, "block": 1, "head": 3},
    "rnn": PAIR | {"settings": {"arch": "rnn"}, "block": 1},
    "nat": {"settings": {"arch": "nat"}},
    "transducers": PAIR | {"settings": {"arch": "transducer", "ensemble": 2}},
    "wired": PAIR | {"settings": {"wiring": "full", "layers": 2}},
}


@cache
def explained(name):
    return explain(**CASES[name])


class Highway(Layer):
    """y = x + strength tanh(x W + b)"""

    def __init__(self, width, mistake=1.0):
        self.linear, self.squash = Linear(width, width), Tanh()
        self.strength = Parameter((width,), mean=0.5, std=0.2)
        self.mistake = mistake

    def forward(self, x, run):
        h, linear_backward = self.linear(x, run)
        t, squash_backward = self.squash(h, run)

        def backward(dy):
            run.grad(self.strength)[...] += (dy * t).sum(axis=0)
            return self.mistake * dy + linear_backward(squash_backward(dy * self.strength.value))

        return x + self.strength.value * t, backward


X = np.random.default_rng(1).standard_normal((3, 4))
