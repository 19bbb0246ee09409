"""Each mistake that is planted in a layer must fail, with the right diagnosis."""

import re

import numpy as np
import pytest

from minitrans import Packing, check_layer, ops
from minitrans.layers import (
    Convolution,
    Layer,
    LayerNorm,
    Linear,
    Memory,
    Parameter,
    Run,
    SelfAttention,
    Sequential,
)
from minitrans.layers.cache import incremental
from minitrans.methods.power_norm import PowerNorm

rng = np.random.default_rng(0)
X, SQUARE = rng.standard_normal((5, 4)), rng.standard_normal((4, 4))


class Scale(Layer):
    """y = gain x, right, in steps that a subclass gets wrong."""

    def __init__(self):
        self.gain = Parameter((4,), mean=1)

    def forward(self, x, run):
        def backward(dy):
            self.add(run.grad(self.gain), (dy * x).sum(axis=0))
            return self.dx(dy, x, run)

        return x * self.gain.value, backward

    def add(self, grad, term):
        grad += term

    def dx(self, dy, x, run):
        return dy * self.gain.value


class Overwrites(Scale):
    def add(self, grad, term):
        grad[...] = term


class Rebinds(Scale):
    def add(self, grad, term):
        grad = grad + term


class Descends(Scale):
    def add(self, grad, term):
        grad -= term


class Learns(Scale):
    def forward(self, x, run):
        y, backward = super().forward(x, run)

        def step(dy):
            dx = backward(dy)
            self.gain.value -= 0.1 * run.grad(self.gain)
            return dx

        return y, step


class ChangesDy(Scale):
    def dx(self, dy, x, run):
        dy *= self.gain.value
        return dy


class ReturnsBoth(Scale):
    def dx(self, dy, x, run):
        return dy * self.gain.value, (dy * x).sum(axis=0)


class ReturnsNothing(Scale):
    def dx(self, dy, x, run):
        dy * self.gain.value


class WideGradient(Scale):
    def dx(self, dy, x, run):
        return np.zeros(x.shape) + dy * self.gain.value


class Wide(Layer):
    def forward(self, x, run):
        return x / np.sqrt(4), lambda dy: dy / 2


class Remembers(Layer):
    def forward(self, x, run):
        self.x = x
        return x * x, lambda dy: 2 * dy * self.x


class Clips(Layer):
    def forward(self, x, run):
        return np.clip(x, -9, 9), lambda dy: dy


class RebindsX(Layer):
    def forward(self, x, run):
        def backward(dy):
            return dy * np.cos(x)

        x = np.sin(x)
        return x, backward


class RunningSum(Layer):
    """The backward pass runs across the ends of sequences."""

    def forward(self, x, run):
        y = np.concatenate([rows.cumsum(axis=0) for rows in run.packing_of(x).split(x)])
        return y, lambda dy: dy[::-1].cumsum(axis=0)[::-1]


class AlwaysDrops(Layer):
    def forward(self, x, run):
        mask = (2 * np.random.default_rng(run.key).integers(2, size=x.shape)).astype(x.dtype)
        return x * mask if run.training else x, lambda dy: dy * mask


class DrawsAgain(Layer):
    def forward(self, x, run):
        def mask(generator):
            return generator.integers(2, size=x.shape).astype(x.dtype)

        return x * mask(np.random.default_rng(run.key)), lambda dy: dy * mask(rng)


class Lookup(Layer):
    def __init__(self):
        self.table = Parameter((6, 3), "table", std=1)

    def forward(self, ids, run):
        def backward(dy):
            run.grad(self.table)[ids] += dy

        return self.table.value[ids], backward


class FirstRow(Scale):
    def forward(self, x, run):
        def backward(dy):
            run.grad(self.gain)[...] += (dy * x)[0]
            return dy * self.gain.value

        return x * self.gain.value, backward


class Chain(Layer):
    def __init__(self):
        self.first, self.second = Linear(4, 4), Linear(4, 4)

    def forward(self, x, run):
        h, first_backward = self.first(x, run)
        y, second_backward = self.second(h, run)
        return y, lambda dy: second_backward(first_backward(dy))


class OverwritesMemory(Layer):
    def forward(self, x, run):
        def backward(dy):
            run.memory.grad()[...] = dy.sum(axis=0)
            return dy

        return x + run.memory.states.sum(axis=0), backward


class WholeBatch(Layer):
    """An inner layer that is not told where the sequences lie."""

    def __init__(self, inner):
        self.inner = inner

    def forward(self, x, run):
        return self.inner(x, Run(run.grads))


class Counts(Layer):
    def forward(self, x, run):
        return x + np.arange(len(x)).astype(x.dtype)[:, None], lambda dy: dy


class Cumulative(Layer):
    def forward(self, x, run):
        return x.cumsum(axis=0), lambda dy: dy[::-1].cumsum(axis=0)[::-1]


class Delay(Layer):
    """y[t] = x[t - 1], with a cache that is planted."""

    def __init__(self, store):
        self.store = store

    @incremental
    def forward(self, x, run):
        packing = run.packing_of(x)
        before = np.where(packing.places > 0, np.arange(len(x)) - 1, -1)
        y = ops.gather_rows(x, before)
        if run.cache is not None:
            y[packing.starts] = self.store(run.cache).get(self, 0)
            self.store(run.cache)[self] = x[packing.offsets[1:] - 1]
        return y, lambda dy: ops.scatter_rows(dy, before, len(x))


def layer(subject, x=X, *arguments, **options):
    return lambda: check_layer(subject, x, *arguments, **options)


def inside(subject):
    return layer(Sequential(Linear(4, 4), Sequential(LayerNorm(4), subject), Linear(4, 2)))


LONG = rng.standard_normal((9, 4))
LAYERS = {
    "overwrites": (layer(Overwrites()), r"overwrites the gradient of gain.*in place of `\+=`"),
    "overwrites inside": (inside(Overwrites()), r"in 1.1 \(Overwrites\).*gradient of 1.1.gain"),
    "overwrites memory": (
        layer(OverwritesMemory(), X, None, Memory(SQUARE, Packing([4]))),
        "overwrites the gradient of the memory",
    ),
    "rebinds its gradient": (layer(Rebinds()), "gain is wrong.*nothing was added"),
    "subtracts": (layer(Descends()), "gain is wrong.*a sign"),
    "updates its weights": (layer(Learns()), "changes gain in place"),
    "changes dy": (layer(ChangesDy()), "changes dy in place"),
    "changes dy inside": (inside(ChangesDy()), r"\(ChangesDy\).*changes dy in place"),
    "returns a tuple": (layer(ReturnsBoth()), "returns dx alone"),
    "returns nothing inside": (inside(ReturnsNothing()), r"\(ReturnsNothing\).*missing return"),
    "float64 output": (inside(Wide()), r"\(Wide\).*float64 output.*float32 that became"),
    "float64 gradient": (layer(WideGradient()), "gradient of the input is float64"),
    "state on self": (layer(Remembers()), "second forward pass.*self.x = x"),
    "rebinds x": (layer(RebindsX()), "the gradient of the input is wrong"),
    "one sequence only": (
        layer(RunningSum()),
        r"for several sequences.*reads the wrong entries of dy",
    ),
    "one token only": (layer(FirstRow(), X[:1]), "for several sequences.*gain is wrong"),
    "training only": (layer(AlwaysDrops()), "FAILED outside training"),
    "another mask": (layer(DrawsAgain()), "random numbers of its own"),
    "distinct ids only": (layer(Lookup(), np.arange(5)), "with a repeated id.*np.add.at"),
    "order of a chain": (layer(Chain()), "Chain FAILED: its own backward.*right alone"),
    "small inputs only": (
        layer(Sequential(Linear(4, 4), Clips())),
        r"in 1 \(Clips\) for inputs as large as 50",
    ),
    "no causal mask": (layer(SelfAttention(4, 2), causal=True), "not causal: position 0"),
    "centred": (layer(Convolution(4, 4, 3, 2, "centred"), causal=True), "not causal"),
    "batch statistics": (layer(PowerNorm(4, running=False), causal=True), "not causal"),
    "leaks": (
        layer(WholeBatch(SelfAttention(4, 2, causal=True)), causal=True, separate=True),
        "leaks: sequence 1 depends on sequence 0",
    ),
    "positions run on": (layer(Counts(), separate=True), "another output alone"),
    "cache forgets": (layer(Delay(lambda cache: {}), LONG, cached=True), "position 2 differs"),
    "mixes rows unasked": (
        layer(Cumulative(), LONG, cached=True),
        "without asking for the packing",
    ),
    "cache stays behind": (
        layer(Delay(lambda cache: cache.fixed), LONG, cached=True),
        "does not follow the beams",
    ),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_planted_mistake_fails_with_its_diagnosis(name):
    run, diagnosis = LAYERS[name]
    check = run()
    assert not check
    assert re.search(diagnosis, f"{check.summary} {check.cause}", re.S), check


def test_the_layers_that_the_mistakes_are_planted_in_are_right():
    assert check_layer(Scale(), X, causal=True, separate=True, cached=True)
    assert check_layer(Delay(lambda cache: cache.states), LONG, causal=True, cached=True)


def test_a_failure_has_a_row_for_every_tensor_with_both_values():
    check = check_layer(Descends(), X)
    right, wrong = check.rows
    assert [(row.tensor, row.passed) for row in check.rows] == [
        ("the input", True),
        ("gain", False),
    ]
    np.testing.assert_allclose(right.claimed, right.true)
    np.testing.assert_allclose(wrong.claimed, -wrong.true)
    assert re.search(rf"gain .* WRONG .* {wrong.claimed[0]:.6g} +{wrong.true[0]:.6g}", str(check))
