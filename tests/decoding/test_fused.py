"""The one-call stepper against the layers that it stands in for."""

import gc
import weakref

import numpy as np
import pytest
from hypothesis import given, settings
from numpy.testing import assert_allclose

from minitrans import InputError, Sequences, use_kernels
from minitrans.decoding import Stepper, fused
from minitrans.decoding.fused import FusedStepper
from minitrans.decoding.stepper import stepper_for
from minitrans.layers import Linear, ReLU, Tanh
from minitrans.models import ModelConfig, Vocabulary, build_model
from minitrans.workers import Workers
from tests.support.toys import draws

SOURCE, START = Sequences.of([[3, 4, 5, 1], [6, 1]]), np.array([[0], [0]])


def build(pairs=True, symbols=9, seed=0, **config):
    vocabulary = Vocabulary(symbols, symbols if pairs else None, "copy" in config)
    model = build_model(ModelConfig(**{"width": 8, "layers": 2} | config), vocabulary)
    flat = model.initialize(seed).weights.flat
    flat += 0.1 * np.random.default_rng(seed).standard_normal(len(flat), np.float32)
    return model


def drawn_config(d, arch):
    shape = {"arch": arch, "width": d.choice([6, 16, 35]), "layers": d.size(1, 3), "dropout": 0.3}
    if arch == "bytenet":
        block = d.choice(["relu", "multiplicative"])
        return shape | {"block": block, "kernel": d.size(1, 4), "max_dilation": d.choice([1, 4])}
    return shape | {
        "heads": d.choice([1, 3, 34]),
        "kv_heads": d.choice([None, 1]),
        "bias": d.flag(),
        "head_width": d.choice([2, 6, 18, 32]),
        "ff_width": d.choice([5, 70]),
        "activation": d.choice(["relu", "gelu", "swiglu"]),
        "norm": d.choice(["layer", "rms", "power"]),
        "norm_position": d.choice(["pre", "post"]),
        "positions": d.choice(["sinusoidal", "learned", "rotary", "none"]),
        "tie_embeddings": d.flag(),
        "scale_embeddings": d.flag(),
    }


@pytest.mark.parametrize("pairs", [True, False], ids=["pairs", "lm"])
@pytest.mark.parametrize("arch", ["transformer", "bytenet"])
@settings(max_examples=15)
@given(draws)
def test_the_steps_equal_the_layers(arch, pairs, d):
    symbols, rows = d.choice([5, 37]), d.size(1, 7)
    model = build(pairs, symbols, d.seed, **drawn_config(d, arch))
    packing = d.packing(rows, 0, d.choice([3, 40]))
    source = Sequences(d.ids(packing.tokens, symbols), packing) if pairs else None
    window = None if pairs else d.choice([None, 20])
    quick, plain = stepper_for(model, source, window), Stepper(model.copy(float), source, window)
    assert isinstance(quick, FusedStepper)
    for _ in range(30):  # long enough for the store to move
        if d.rng.random() < 0.3:
            chosen = d.ids(d.rng.integers(1, 8), rows)
            quick.select(chosen)
            plain.select(chosen)
            rows = len(chosen)
        tokens = d.rng.integers(0, symbols, (rows, d.rng.choice([1, 1, 1, 2, 35])))
        wanted = plain.feed(tokens)
        assert_allclose(quick.feed(tokens), wanted, atol=1e-4 * np.abs(wanted).max())


@pytest.mark.parametrize(
    "config", [{"copy": True}, {"wiring": "adaptive"}, {"arch": "transducer"}], ids=str
)
def test_blocks_take_one_call_each_in_a_model_that_runs_as_layers(config):
    model, rows = build(**config), 2
    quick, plain = stepper_for(model, SOURCE), Stepper(model.copy(float), SOURCE)
    for count, chosen in [(3, [1, 0, 1]), (1, [2, 0, 0]), (30, [1]), (1, [0, 0])]:
        tokens = np.random.default_rng(count).integers(3, 9, (rows, count))
        assert_allclose(quick.feed(tokens), plain.feed(tokens), atol=1e-3)
        quick.select(np.array(chosen))
        plain.select(np.array(chosen))
        rows = len(chosen)
    assert len(quick.cache.fused) >= 2


def test_a_long_prompt_and_history_equal_the_layers():
    model, ids = (
        build(False, positions="rotary"),
        np.random.default_rng(0).integers(0, 9, (2, 1103)),
    )
    quick, plain = stepper_for(model, None), Stepper(model, None)
    for tokens in np.split(ids, [1100, 1101, 1102], axis=1):
        assert_allclose(quick.feed(tokens), plain.feed(tokens), atol=1e-4)


class Doubled(ReLU):
    def forward(self, x, run):
        return 2 * super().forward(x, run)[0], None


def swap_norm(layer):
    return lambda model: model.decoder.steps.update(norm=layer)


CHANGES = {
    "weights in place": lambda m: m.weights.flat.__imul__(1.5),
    "new weights": lambda m: m.initialize(seed=5),
    "a block dropped": lambda m: m.decoder.steps["blocks"].steps.pop("1"),
    "blocks reordered": lambda m: m.decoder.blocks.steps.update(
        {"0": m.decoder.blocks.steps.pop("0")}
    ),
    "a setting": lambda m: setattr(m.decoder.steps["embed"], "scale", 0.5),
    "another built-in layer": swap_norm(Tanh()),
    "a subclass": swap_norm(Doubled()),
    "a layer with its own weights": swap_norm(Linear(8, 8).initialize()),
    "a value replaced": lambda m: setattr(m.decoder.steps["norm"].gain, "value", np.ones(8, "f")),
    "a forward replaced": lambda m: setattr(m.decoder.steps["norm"], "forward", Tanh().forward),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_model_changed_after_decoding_decodes_as_it_now_is(change):
    model = build()
    before = stepper_for(model, SOURCE).feed(START)
    CHANGES[change](model)
    after = stepper_for(model, SOURCE).feed(START)
    assert np.abs(after - before).max() > 1e-2
    assert_allclose(after, Stepper(model, SOURCE).feed(START), atol=1e-4)


def test_the_layers_run_whatever_has_no_steps():
    for config in [{"arch": "rnn"}, {"wiring": "full"}]:
        assert type(stepper_for(build(**config), SOURCE)) is Stepper
    assert type(stepper_for(build().copy(float), SOURCE)) is Stepper
    assert type(stepper_for(build(), SOURCE, noise=3)) is Stepper
    with use_kernels(False):
        assert type(stepper_for(build(), SOURCE)) is Stepper


@pytest.mark.parametrize(
    ("source", "tokens", "message"),
    [
        (SOURCE, [[0], [9]], "id 9 is outside"),
        (SOURCE, [[0], [-1]], "id -1 is outside"),
        (Sequences.of([[3, 9]]), [[0]], "id 9 is outside"),
        (SOURCE, [[0]], "tokens for 1 sequences, but 2"),
        (SOURCE, [[0] * 7] * 2, "7 tokens is past the 6 learned"),
        (Sequences.of([[3] * 7]), [[0]], "7 tokens is past the 6 learned"),
        (None, [[0]], "needs a source"),
    ],
)
def test_bad_input_is_refused(source, tokens, message):
    with pytest.raises(InputError, match=message):
        stepper_for(build(positions="learned", max_positions=6), source).feed(np.array(tokens))


@pytest.mark.parametrize("rows", [1, 4, 13])
def test_a_team_of_threads_changes_nothing(rows, monkeypatch):
    monkeypatch.setattr(fused, "GRAIN", 1)
    model = build(symbols=150, width=36, ff_width=200, heads=6, kv_heads=3)
    source = Sequences.of([range(3, 9 + i) for i in range(rows)])
    feeds = [np.random.default_rng(n).integers(0, 150, (rows, n)) for n in (40, 1, 1)]
    alone = stepper_for(model, source)
    wanted = [alone.feed(tokens) for tokens in feeds]
    with Workers(3) as workers, workers.team():
        shared = stepper_for(model, source)
        for tokens, logits in zip(feeds, wanted, strict=True):
            assert_allclose(shared.feed(tokens), logits, atol=1e-5)


@pytest.mark.parametrize("width", [6, 40, 136])
def test_bfloat16_copies_equal_the_layers_even_after_an_edit(width, monkeypatch):
    monkeypatch.setattr(fused, "LEAST_HALVED_WEIGHTS", 0)
    model = build(False, symbols=37, width=width, heads=1, layers=1)
    model.weights.flat.view(np.uint32)[:] &= 0xFFFF0000
    up = model.decoder.blocks[0].feed_forward.branch.up.weight.value
    for halved, edit in [(7, 0.5), (7, 2.0), (6, 1.001)]:
        up[-1, -1] = edit
        quick, plain = stepper_for(model, None), Stepper(model.copy(float))
        for count in (3, 1, 2):
            tokens = np.arange(2 * count).reshape(2, count)
            assert_allclose(quick.feed(tokens), plain.feed(tokens), atol=1e-4)
        assert np.count_nonzero(quick.steps["halves"][:, 1]) == halved


def test_tokens_for_rows_that_were_dropped_are_refused():
    stepper = stepper_for(build(), SOURCE)
    stepper.feed(START)
    stepper.select(np.array([1]))
    with pytest.raises(InputError, match="tokens for 2 sequences, but 1"):
        stepper.feed(START)


def test_bytenet_generates_in_constant_memory():
    stepper, sizes = stepper_for(build(False, arch="bytenet"), None), []
    for _ in range(200):
        stepper.feed(START)
        sizes.append(stepper.capacity + stepper.history.size)
    assert max(sizes[100:]) == max(sizes[:100])


def test_decoding_does_not_keep_a_model_alive():
    model = build()
    stepper_for(model, SOURCE).feed(START)
    weights = weakref.ref(model.weights.flat)
    del model
    gc.collect()
    assert weights() is None
