"""Layers against hand-worked values."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from minitrans import Packing, check_layer
from minitrans.errors import InputError
from minitrans.layers import (
    AdditiveAttention,
    CrossAttention,
    Dropout,
    Embedding,
    LayerNorm,
    Linear,
    MeanPool,
    Memory,
    RMSNorm,
    Run,
    SelfAttention,
    Sequential,
    Unembedding,
)
from minitrans.methods.copying import PointerGenerator
from minitrans.methods.power_norm import PowerNorm
from minitrans.methods.wiring import Wiring
from minitrans.models.bytenet import MultiplicativeUnit

rng = np.random.default_rng(0)


def test_head_width_is_free_of_the_model_width():
    layer = SelfAttention(4, heads=3, head_width=2).initialize()
    assert layer.weights["query.weight"].shape == layer.weights["out.weight"].T.shape == (4, 6)
    assert layer(np.ones((5, 4), np.float32), Run())[0].shape == (5, 4)


def test_weights_are_views_of_one_buffer_and_a_tied_table_is_there_once():
    embed = Embedding(5, 2)
    stack = Sequential(embed, Linear(2, 2), Unembedding(5, 2, tied_to=embed)).initialize()
    assert list(stack.weights) == ["1.weight", "0.table", "1.bias"]
    copy = stack.copy(np.float64)
    stack.weights.flat[:] = 7
    assert (embed.table.value == 7).all()
    assert (copy.weights.flat != 7).all()


def test_gradients_accumulate():
    layer = Linear(2, 1).initialize(dtype=np.float64)
    run = Run(layer.weights.zeros_like())
    for _ in range(2):
        layer(np.ones((3, 2)), run)[1](np.ones((3, 1)))
    assert_array_equal(run.grads.flat, [6, 6, 6])


def test_multiplicative_unit_with_zero_weights():
    unit = MultiplicativeUnit(3, 2).initialize(dtype=np.float64)
    unit.weights.flat[:] = 0
    assert_allclose(unit(np.ones((2, 3)), Run())[0], 0.231059, atol=1e-6)


def power_step(layer):
    run = Run(layer.weights.zeros_like(), training=True)
    return layer(np.array([[1.0], [3.0]]), run)[1](np.ones((2, 1)))[:, 0]


def test_pn_v():
    layer = PowerNorm(1, running=False, layer_scale=False, eps=0).initialize(dtype=np.float64)
    assert_allclose(power_step(layer), [0.268328, -0.089443], atol=1e-6)


def test_pn_follows_its_running_estimates():
    layer = PowerNorm(1, layer_scale=False, eps=0).initialize(dtype=np.float64)
    assert_allclose(power_step(layer), [1, 1])
    assert_allclose([layer.power.value, layer.nu.value], [[1.4], [0.2]])
    assert_allclose(power_step(layer), [0.702297, 0.416583], atol=1e-6)


def test_pn_is_an_approximation_in_dx_once_nu_has_moved():
    layer, x = PowerNorm(4).initialize(), rng.standard_normal((6, 4))
    layer.nu.value[:] = 0.2
    check = check_layer(layer, x)
    assert (check.passed, check.tensor) == (False, "the input")
    assert check_layer(layer, x, training=False)


def test_power_norm_learns_nothing_outside_training():
    layer = PowerNorm(2).initialize(dtype=np.float64)
    before = layer.weights.flat.copy()
    layer(rng.standard_normal((3, 2)), Run(layer.weights.zeros_like()))[1](np.ones((3, 2)))
    assert_array_equal(layer.weights.flat, before)


def test_pointer_generator_adds_the_attention_on_repeated_words():
    attention = CrossAttention(1, 1)
    body = Sequential(Embedding(2, 1), attention)
    layer = PointerGenerator(body, attention, Linear(1, 2), 1, 2).initialize(dtype=np.float64)
    layer.weights.flat[:] = 0
    attention.query.bias.value[:] = attention.key.weight.value[:] = 1
    layer.head.bias.value[:] = np.log([0.6, 0.4])
    memory = Memory(np.log([[0.2], [0.3], [0.5]]), Packing([3]), np.array([0, 2, 2]))
    assert_allclose(np.exp(layer(np.array([0]), Run(memory=memory))[0]), [[0.4, 0.2, 0.4]])


@pytest.mark.parametrize(
    ("kind", "read"),
    [("consistent", [2, 1, 0]), ("parallel", [0, 1, 2]), ("fine", [0, 0, 0])],
)
def test_fixed_wirings_and_adaptive_weights_that_imitate_them(kind, read):
    states = rng.standard_normal((3, 2, 4))
    wanted = np.concatenate(states[read])
    assert_array_equal(Wiring(kind, 3, 3, 4, multi_view=False)(states, Run())[0], wanted)
    adaptive = Wiring("adaptive", 3, 3, 4, multi_view=False).initialize(dtype=np.float64)
    adaptive.scores.value[:] = 100 * np.eye(3)[read]
    assert_allclose(adaptive(states, Run())[0], wanted)


def attend(layer, training=False):
    local = np.random.default_rng(1)
    run = Run(
        packing=Packing([4, 2]), memory=Memory(local.standard_normal((9, 4)), Packing([3, 6]))
    )
    run.training = training
    seen = []
    layer(local.standard_normal((6, 4)), run.hooked(layer.pattern, seen.append))
    return seen[0]


def test_location_attention_with_zero_filters_is_additive():
    plain = AdditiveAttention(4, 3).initialize(dtype=np.float64)
    located = AdditiveAttention(4, 3, "location").initialize(dtype=np.float64)
    for name, value in located.weights.items():
        value[...] = plain.weights.get(name, 0)
    assert_allclose(attend(located), attend(plain))


def test_monotonic_attention_is_soft_in_training_and_never_goes_back_outside_it():
    layer = AdditiveAttention(4, 3, "monotonic").initialize(dtype=np.float64)
    layer.energy.offset.value[:] = 0.2
    assert len(np.unique(attend(layer, training=True))) > 10
    hard = attend(layer)[:, 0]
    assert set(np.unique(hard)) == {0, 1}
    for rows in hard:
        assert (np.diff(rows.argmax(axis=1)[rows.any(axis=1)]) >= 0).all()


def test_mean_pool_averages_each_sequence():
    x, packing = np.random.default_rng(0).standard_normal((7, 3), np.float32), Packing([4, 0, 1, 2])
    y, _ = MeanPool()(x, Run(packing=packing))
    assert_allclose(y, [x[:4].mean(axis=0), np.zeros(3), x[4], x[5:].mean(axis=0)], atol=1e-6)


SHAPES = {
    "tokens": lambda p: (p.tokens, 40),
    "tokens by heads": lambda p: (p.tokens, 4, 10),
    "a number a token": lambda p: (p.tokens,),
    "pooled": lambda p: (len(p), 40),
    "seven rows a sequence": lambda p: (7 * len(p), 40),
    "padded attention weights": lambda p: (len(p), 8, p.longest, p.longest),
}


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_dropout_is_blind_to_sharding(shape):
    """In the second shard there are as many tokens as sequences, so the shape cannot tell which."""
    lengths = [90, 30, 1, 1, 2, 50]

    def mask(first, stop):
        packing = Packing(lengths[first:stop], before=lengths[:first])
        run = Run(packing=packing, training=True, key=5)
        return Dropout(0.25)(np.ones(shape(packing), np.float32), run)[0]

    rest = mask(0, 6)
    assert abs((rest == 0).mean() - 0.25) < 0.1
    assert_allclose(np.unique(rest), [0, 1 / 0.75])
    for shard in (mask(0, 2), mask(2, 4), mask(4, 6)):
        assert (shard == rest[tuple(map(slice, shard.shape))]).all()
        rest = rest[len(shard) :]


@pytest.mark.parametrize("layer", [Linear(4, 2), LayerNorm(4), RMSNorm(4)], ids=type)
def test_three_axes_are_refused_with_the_remedy(layer):
    with pytest.raises(InputError, match=r"\(2, 3, 4\).*a row for each token"):
        layer.initialize()(np.ones((2, 3, 4), np.float32), Run())
