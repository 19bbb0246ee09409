"""Layers that the package has never seen decode as their whole pass says."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from minitrans import Batch, Sequences, ops, use_kernels
from minitrans.decoding import Rules, Search, Stepper, decode
from minitrans.decoding.fused import FusedStepper
from minitrans.decoding.stepper import stepper_for
from minitrans.decoding.steps import Steps
from minitrans.layers import (
    GRU,
    Convolution,
    FeedForward,
    Layer,
    Run,
    SelfAttention,
    Sequential,
    incremental,
)
from minitrans.methods.lora import add_lora
from minitrans.ops.attention import one_head
from minitrans.packing import Packing
from tests.decoding.test_fused import build
from tests.support.own_layers import (
    SOURCE,
    LocalAttention,
    Own,
    W,
    assert_steps_equal_the_pass,
    by_sequence,
    holding,
    shifted,
)


def hand_written_attention(self, x, run):
    parts = zip(*map(run.packing_of(x).split, self.each(x, run)), strict=True)
    return x + np.concatenate([one_head(*qkv, causal=True)[0] for qkv in parts])


def hand_written_cross_attention(self, x, run):
    sources = np.split(run.memory.states, run.memory.packing.offsets[1:-1])
    parts = zip(run.packing_of(x).split(x), sources, strict=True)
    return x + np.concatenate([one_head(q, source, source)[0] for q, source in parts])


def masked_mean(self, x, run):
    mask = np.tril(np.ones((16, 16), x.dtype))
    return by_sequence(lambda own: mask[: len(own), : len(own)] @ own, x, run)


def forgetful(self, x, run):
    self.cache = x, run
    return x * self.gru(x, run)[0]


def top_features(self, x, run):
    second = np.take_along_axis(x, x.argsort()[:, -2:-1], axis=1)
    kept = np.where(x >= second, np.arctan(x), np.sort(x, axis=1).cumsum(axis=1))
    return np.einsum("td,d->td", kept, self.gain.value) + (x.argmax(axis=1) > 3)[:, None]


def attention_of_ops(self, x, run):
    return x + ops.attention(*self.each(x, run), run.packing, run.packing, 2, True)


def dense_experts(self, x, run):
    shares = ops.softmax(x[:, :3].copy())
    shares = np.where(shares == shares.max(axis=1, keepdims=True), shares, 0)
    y = np.zeros_like(x)
    for i, output in enumerate(self.each(x, run)):
        y += shares[:, i, None] * output
    return y


def routed_experts(self, x, run):
    y, choice = x.copy(), x[:, :3].argmax(axis=1)
    for i, expert in enumerate(self.maps):
        y[choice == i] = expert(x[choice == i], run)[0]
    return y


def own_positions(self, x, run):
    angles = run.packing_of(x).positions[:, None] * 100.0 ** -np.linspace(0, 1, W)
    return x + np.sin(angles).astype(x.dtype)


def late_look(self, x, run):
    """It reads the packing only once a value is large, long after the first token."""
    if x[:, 0].max() < 50:
        return x
    return by_sequence(lambda own: own + (own[:, :1] >= 50) * shifted(own), x, run)


class ShiftedAttention(SelfAttention):
    def forward(self, x, run):
        return super().forward(x + by_sequence(shifted, x, run), run)


class RunningMean(Layer):
    @incremental
    def forward(self, x, run):
        packing = run.packing_of(x)
        if run.cache is None:
            totals = by_sequence(lambda own: own.cumsum(axis=0), x, run)
        else:
            sums = x.reshape(len(packing), -1, W).cumsum(axis=1) + run.cache.states.get(self, 0)
            run.cache.states[self] = sums[:, -1:].copy()
            totals = sums.reshape(x.shape)
        return totals / (packing.positions[:, None] + 1).astype(x.dtype), None


class Marked(Own):
    @incremental
    def forward(self, x, run):
        return super().forward(x, run)


def holding_a_gru(function=lambda s, x, run: x * s.gru(x, run)[0]):
    own = Own(function)
    own.gru = GRU(W, W)
    return own


def distance_pattern():
    """Its scores have no row for each token, so the attention round it gets the prefix."""

    def pattern(_, scores, run):
        distances = np.arange(scores.shape[2])[:, None] - np.arange(scores.shape[3])
        return ops.softmax(scores - np.square(distances).astype(scores.dtype))

    attention = SelfAttention(W, 2, causal=True)
    attention.pattern = Own(pattern)
    return attention


def sharpened_pattern():
    attention = SelfAttention(W, 2, causal=True)
    attention.pattern = Own(lambda _, scores, run: ops.softmax(2 * scores))
    return attention


def made_in_passing(self, x, run):
    return Own(lambda s, x, run: x + by_sequence(shifted, x, run))(x, run)[0]


def twice(layer):
    return Sequential(layer, layer)


def routed_blocks():
    own = Marked(routed_experts)
    own.maps = [FeedForward(W, W) for _ in range(3)]
    return own


RECORDED = {
    "arithmetic": lambda: Own(lambda s, x, run: x * (1 + s.gain.value) - np.tanh(x) ** 2),
    "attention of ops": lambda: Own(attention_of_ops),
    "dense experts": lambda: Own(dense_experts),
    "own positions": lambda: Own(own_positions),
    "one attention twice": lambda: twice(SelfAttention(W, 2, causal=True)),
}
STEPPED = {
    "marked experts": lambda: Marked(routed_experts),
    "one that holds a GRU": holding_a_gru,
    "a pattern along the keys": sharpened_pattern,
    "one GRU twice": lambda: twice(GRU(W, W)),
    "one that keeps its input": lambda: holding_a_gru(forgetful),
    "routed blocks": routed_blocks,
    "its own cache": RunningMean,
    "shared layers": lambda: Sequential(
        twice(Sequential(SelfAttention(W, 2, causal=True), Marked(routed_experts))),
        twice(Sequential(Convolution(W, W, 2), Marked(routed_experts))),
    ),
}
PREFIXED = {
    "attention": lambda: Own(hand_written_attention),
    "attention with a short mask": lambda: Own(masked_mean),
    "cross-attention": lambda: Own(hand_written_cross_attention),
    "cumulative sum": lambda: Own(lambda s, x, run: by_sequence(lambda o: o.cumsum(0), x, run)),
    "shift": lambda: Own(lambda s, x, run: x + by_sequence(shifted, x, run)),
    "one shift twice": lambda: twice(Own(lambda s, x, run: x + by_sequence(shifted, x, run))),
    "subclass": lambda: ShiftedAttention(W, 2, causal=True),
    "overridden method": lambda: LocalAttention(W, 2, causal=True),
    "functions that no record holds": lambda: Own(top_features),
    "routed experts": lambda: Own(routed_experts),
    "places": lambda: holding_a_gru(
        lambda s, x, run: s.gru(x, run)[0] + (run.packing.places > 2)[:, None]
    ),
    "pattern": distance_pattern,
    "a layer made in passing": lambda: Own(made_in_passing),
    "sum with no packing": lambda: Own(lambda s, x, run: x.cumsum(axis=0)),
    "far shift with no packing": lambda: Own(lambda s, x, run: x + shifted(x, 7)),
    "places with no packing": lambda: Own(lambda s, x, run: x + like_rows(x)),
}
LAYERS = RECORDED | STEPPED | PREFIXED


def like_rows(x):
    return np.sin(np.arange(len(x), dtype=x.dtype)[:, None] + np.arange(W, dtype=x.dtype))


@pytest.mark.parametrize("kernels", [True, False], ids=["kernels", "plain"])
@pytest.mark.parametrize("name", LAYERS)
def test_any_causal_layer_decodes_rightly_in_a_batch_that_is_reordered(name, kernels):
    model = holding(LAYERS[name]())
    with use_kernels(kernels):
        stepper = stepper_for(model, SOURCE)
        assert_steps_equal_the_pass(model, stepper)
    assert isinstance(stepper, FusedStepper) == (kernels and name in RECORDED)
    if name not in RECORDED:
        assert not stepper.cache.root_is_whole
        paths = {".".join(layer.path.split(".")[:3]) for layer in stepper.cache.whole}
        assert paths == ({"decoder.blocks.own"} if name in PREFIXED else set())


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize(
    "config",
    [
        {"positions": "rotary", "kv_heads": 1, "activation": "swiglu", "norm": "rms"},
        {"pairs": False, "norm": "power", "positions": "learned", "norm_position": "post"},
        {"copy": True, "wiring": "full"},
        {"arch": "bytenet", "block": "multiplicative"},
        {"arch": "rnn", "attention": "monotonic", "coverage": True},
        {"arch": "rnn", "attention": "location"},
        {"arch": "transducer", "ensemble": 2, "copy": True},
    ],
    ids=str,
)
def test_none_of_the_package_s_layers_needs_the_prefix(config, device, cupy):
    model = build(layers=1, **config)
    add_lora(model, 2)
    with use_kernels(False):
        stepper = Stepper(model.copy(device=device), model.encoder and SOURCE)
        stepper.feed(np.zeros((3, 1), int))
    assert not stepper.cache.root_is_whole
    assert not stepper.cache.whole


def test_a_layer_of_ops_takes_one_call_in_a_model_that_runs_as_layers():
    own = Own(lambda s, x, run: np.exp(s.gain.value) * attention_of_ops(s, x, run))
    model = holding(own, arch="rnn")
    for _ in range(2):
        stepper = stepper_for(model, SOURCE)
        assert_steps_equal_the_pass(model, stepper)
        assert (("fused", own), 0) in stepper.cache.fused
        own.gain.value[:] *= -1


def test_a_watched_attention_that_needs_the_prefix_gives_it_to_its_watcher():
    model = build(copy=True)
    attention = model.decoder.attention
    usual = attention.forward
    attention.forward = lambda x, run: usual(x + by_sequence(shifted, x, run), run)
    source = Sequences.of([[3, 4, 9, 1], [6, 1], [9, 10, 1]])
    assert_steps_equal_the_pass(model, stepper_for(model, source), source)


@pytest.mark.parametrize("name", ["attention", "subclass", "sum with no packing", "dense experts"])
def test_a_beam_s_score_is_the_score_of_its_pair(name):
    model = holding(LAYERS[name]())
    rules = Rules(
        Search(beam=3, n_best=2, length_penalty=0, min_length=3), 1, np.array([0]), np.full(3, 6)
    )
    for i, found in enumerate(decode(model, SOURCE, np.zeros((3, 1), int), rules)):
        for ids, score, _ in found:
            pair = Batch.of_pairs(SOURCE.take(np.array([i])), Sequences.of([[*ids, 1]]))
            assert score == pytest.approx(-model.negative_log_likelihood(pair)[0], abs=1e-3)


def test_a_layer_that_first_looks_at_the_packing_late_gets_the_whole_prefix():
    layer, x = Own(late_look).initialize(), np.random.default_rng(0).random((2, 6, W), np.float32)
    x[1, 4, 0] = 60
    steps = Steps(layer)
    steps.feed(x[:, :4])
    steps.select(np.array([1]))
    wanted = layer(x[1], Run(packing=Packing([6])))[0]
    assert_allclose(steps.feed(x[1:, 4:]), wanted[4:])


@pytest.mark.parametrize("config", [{"copy": True}, {"wiring": "full"}], ids=str)
def test_a_block_that_needs_the_prefix_works_inside_a_method(config):
    model = build(**config)
    block = next(x for path, x in reversed(model.layers().items()) if path.endswith("blocks.1"))
    own = Own(lambda s, x, run: s.block(x + by_sequence(shifted, x, run), run)[0])
    own.block = block
    model.replace({block: own})
    source = Sequences.of([[3, 4, 9, 1], [6, 1], [9, 10, 1]]) if "copy" in config else SOURCE
    assert_steps_equal_the_pass(model.repack(), stepper_for(model, source), source)


@pytest.mark.parametrize("kernels", [True, False], ids=["kernels", "plain"])
def test_a_model_s_own_forward_is_obeyed(kernels):
    model = build()
    usual = model.forward
    model.forward = lambda batch, run: (3 * np.tanh(usual(batch, run)[0]), None)
    with use_kernels(kernels):
        assert_steps_equal_the_pass(model, stepper_for(model, SOURCE))
