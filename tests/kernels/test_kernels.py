import itertools

import numpy as np
import pytest
from hypothesis import given, settings

from minitrans import Packing, Sequences, ops, use_kernels
from minitrans.backend import kernels_for
from minitrans.layers import Run
from minitrans.models.objective import TeacherForcing
from minitrans.ops.contract import OPS
from minitrans.study import trace
from minitrans.study.cases import run_check
from minitrans.study.cases.models import small_batch, small_model
from tests.support.toys import choosers, draws

KERNELS = kernels_for(np)


@pytest.mark.parametrize("name", KERNELS)
@given(choosers)
def test_kernel_equals_its_op(name, chooser):
    assert name in OPS
    check = run_check(f"{name} kernel", chooser)
    assert check.passed, str(check)


@pytest.mark.parametrize(("n", "i", "o"), list(itertools.product([0, 1, 20], repeat=3)))
def test_products_with_empty_and_single_sides(n, i, o):
    x, weight, dy = (np.ones(shape, np.float32) for shape in [(n, i), (i, o), (n, o)])
    dweight = np.zeros_like(weight)
    np.testing.assert_array_equal(ops.linear(x, weight, None), x @ weight)
    np.testing.assert_array_equal(ops.dot_rows(dy, weight), dy @ weight.T)
    np.testing.assert_array_equal(ops.linear_backward(dy, x, weight, dweight, None), dy @ weight.T)
    np.testing.assert_array_equal(dweight, x.T @ dy)


@pytest.mark.parametrize("arch", ["transformer", "bytenet", "rnn"])
@settings(max_examples=5)
@given(draws)
def test_a_model_is_the_same_with_kernels_off(arch, d):
    model = small_model(d, arch=arch, width=16, activation="gelu").initialize(d.seed)
    batch, results = small_batch(d, model), []
    for on in (True, False):
        with use_kernels(on):
            run = Run(model.weights.zeros_like(), training=True, key=d.seed)
            loss, backward = TeacherForcing(0.1)(model, batch, run)
            backward(1.0)
            assert loss.dtype == np.float32
            assert all(call.output.dtype == np.float32 for call in trace(model, batch).values())
            results.append(np.append(run.grads.flat, loss))
    np.testing.assert_allclose(*results, atol=1e-4 * np.abs(results[1]).max())


def test_kernels_are_on_by_default_and_can_be_turned_off(monkeypatch):
    calls, x = [], np.ones((3, 71), np.float32)
    monkeypatch.setitem(KERNELS, "gelu", lambda x: calls.append(x))
    with use_kernels(False):
        ops.gelu(x)
    ops.gelu(x.astype(np.float64))
    assert not calls
    ops.gelu(x)
    assert len(calls) == 1


@pytest.mark.parametrize(
    "compute",
    [
        ops.relu,
        ops.gelu,
        ops.silu,
        ops.tanh,
        ops.sigmoid,
        ops.log_sum_exp,
        ops.softmax,
        lambda x: ops.ctc(ops.log_softmax(x), Packing([3]), Sequences.of([[5]]))[0],
        lambda x: ops.layer_norm(x, x[0], x[0], 1e-5),
        lambda x: ops.layer_norm_relu(x, x[0], x[0], 1e-5),
        lambda x: ops.cross_entropy_with_gradient(x, np.zeros(3, int), np.ones(3), 0.0)[0],
        lambda x: ops.cross_entropy(x, np.zeros(3, int)),
        lambda x: ops.attention(x, x, x, Packing([3]), Packing([3]), 2, True),
    ],
)
def test_kernels_do_not_swallow_nan(compute):
    x = np.ones((3, 40), np.float32)
    x[1, 17] = np.nan
    assert np.isnan(compute(x)).any()


@pytest.mark.parametrize("on", [True, False])
def test_what_is_ruled_out_gets_no_probability_and_is_never_picked(on):
    scores = np.full((4, 40), -np.inf, np.float32)
    scores[:3, [17, 20]] = 0
    with use_kernels(on):
        p = ops.softmax(scores)
        np.testing.assert_array_equal(p, 0.5 * np.isfinite(scores))
        assert ops.pick(p[:3], [1e-12, 0.6, 1 - 1e-12]).tolist() == [17, 20, 20]


def test_ctc_keeps_its_precision_on_a_long_and_very_unlikely_target():
    rng = np.random.default_rng(0)
    logits = rng.standard_normal((600, 9))
    logits[:, 0] += 30  # the blank: each token then costs about 30 nats
    log_probs = ops.log_softmax(logits).astype(np.float32)
    layout = Packing([600]), Sequences.of([rng.integers(1, 9, 200)])
    (loss, shares), wanted = ops.ctc(log_probs, *layout), ops.ctc(log_probs.astype(float), *layout)
    assert loss > 5000
    np.testing.assert_allclose(loss, wanted[0], rtol=1e-6)
    np.testing.assert_allclose(shares, wanted[1], atol=1e-5)
