"""Your own model: a Transformer whose feed-forward blocks are mixtures of experts.

Each token goes to one expert, as in Fedus et al. 2022, "Switch Transformers". From a shell:

    minitrans train pairs.tsv --model docs/examples/mixture_of_experts.py:Switch --out runs/switch
"""

import numpy as np

import minitrans
from minitrans import ops
from minitrans.backend import array_module, to_host
from minitrans.layers import FeedForward, Layer, Linear, incremental
from minitrans.models import Transformer


class Experts(Layer):
    """y = p[e] expert_e(x), where p = softmax(x W + b) and e is the likeliest expert"""

    def __init__(self, width, count):
        self.router = Linear(width, count)
        self.experts = [FeedForward(width, 2 * width) for _ in range(count)]

    @incremental  # it treats each token on its own, so decoding may give it only the newest
    def forward(self, x, run):
        xp = array_module(x)
        scores, router_backward = self.router(x, run)
        p = ops.softmax(scores)  # (tokens, experts)
        choice = to_host(p.real.argmax(axis=1))  # a choice has no gradient; its probability has
        chosen = xp.asarray(choice[:, None] == np.arange(p.shape[1]))  # (tokens, experts)
        gate = (p * chosen).sum(axis=1, keepdims=True)  # (tokens, 1)

        answers, backwards = xp.zeros_like(x), []
        for e, expert in enumerate(self.experts):
            rows = np.flatnonzero(choice == e)
            answer, expert_backward = expert(ops.gather_rows(x, rows), run.over(None))
            answers += ops.scatter_rows(answer, rows, len(x))
            backwards.append((rows, expert_backward))

        def backward(dy):
            dgate = (dy * answers).sum(axis=1, keepdims=True)
            dx = router_backward(ops.softmax_backward(dgate * chosen, p))
            for rows, expert_backward in backwards:
                dx += ops.scatter_rows(
                    expert_backward(ops.gather_rows(gate * dy, rows)), rows, len(x)
                )
            return dx

        return gate * answers, backward


class Switch(Transformer):
    class Settings(Transformer.Settings):
        experts: int = 4

    def __init__(self, config, vocabulary):
        super().__init__(config, vocabulary)
        for block in self.decoder.blocks:
            block.feed_forward.branch = Experts(config.width, config.experts)


if __name__ == "__main__":
    import tempfile

    check = minitrans.check_layer(Experts(4, 3), np.random.default_rng(0).standard_normal((9, 4)))
    pairs = [(str(n), str(n)[::-1]) for n in range(1000, 3000)]
    with tempfile.TemporaryDirectory() as run:
        minitrans.train(pairs, run, model=Switch, experts=3, steps=200, width=32, layers=1)
        output = minitrans.load(run, model=Switch).translate("2718")
    print(check, output, sep="\n")
