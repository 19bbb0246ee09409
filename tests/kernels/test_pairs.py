"""The CPU's products under precision=tf32."""

import numpy as np
import pytest

import minitrans
from minitrans import ops
from minitrans.backend import use_precision
from minitrans.layers import Linear, ReLU, Sequential
from minitrans.ops.updates import orthogonalize
from minitrans.workers import Workers
from minitrans_kernels.cpu import pairs

pytestmark = pytest.mark.skipif(not pairs.GAINS, reason="this processor keeps float32")
SHAPES = [(32, 32, 32), (301, 320, 131), (47, 131, 530), (33, 600, 41), (401, 65, 33)]


def arrays(n, i, o):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape, np.float32) for shape in [(n, i), (i, o), (n, o)]]


def products(x, weight, dy, threads=1):
    dweight, dtable = weight.copy(), weight.T.copy()
    with Workers(threads) as workers, workers.team():
        y = ops.linear(x, weight, dy[0])
        dx = ops.linears_backward((dy, dy), x, (weight, weight), (dweight, None), (None, None))
        logits = ops.dot_rows(x, weight.T.copy())
        return y, dx, dweight, logits, ops.dot_rows_backward(dy, x, weight.T.copy(), dtable), dtable


def error(found, wanted):
    return np.linalg.norm(found - wanted) / np.linalg.norm(wanted)


@pytest.mark.parametrize("shape", SHAPES)
def test_products_are_as_exact_as_tf32_and_the_same_in_a_team(shape):
    inputs = arrays(*shape)
    wanted = products(*(x.astype(float) for x in inputs))
    with use_precision("tf32", inputs[0]):
        found, shared = products(*inputs), products(*inputs, threads=3)
    for exact, rounded, by_team in zip(wanted, found, shared, strict=True):
        assert 1e-5 < error(rounded, exact) < 2.9e-4  # TF32's error on such numbers
        np.testing.assert_array_equal(rounded, by_team)
    assert max(map(error, products(*inputs), wanted)) < 1e-6


def test_rows_and_columns_of_any_size_keep_their_own_precision():
    x, weight, _ = arrays(40, 300, 40)
    x *= np.logspace(-12, 12, 40, dtype=np.float32)[:, None]
    weight *= np.logspace(6, -6, 40, dtype=np.float32)
    with use_precision("tf32", x):
        y = ops.linear(x, weight, None)
    x, weight = x.astype(float), weight.astype(float)
    bound = np.outer(np.linalg.norm(x, axis=1), np.linalg.norm(weight, axis=0))
    assert (abs(y - x @ weight) < 1e-4 * bound).all()


@pytest.mark.parametrize("x", [np.ones((32, 512)), -np.eye(32, 512), np.zeros((32, 512))])
def test_no_sum_overflows(x):
    x = x.astype(np.float32)
    with use_precision("tf32", x):
        np.testing.assert_allclose(ops.dot_rows(x, x), x @ x.T, rtol=1e-3)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("which", range(3))
def test_what_is_not_finite_spreads(which, bad):
    inputs = arrays(70, 300, 50)
    inputs[which][5, 7] = bad
    with np.errstate(all="ignore"):
        wanted = products(*inputs)
        with use_precision("tf32", inputs[0]):
            found = products(*inputs)
    for exact, rounded in zip(wanted, found, strict=True):
        np.testing.assert_array_equal(np.isfinite(rounded), np.isfinite(exact))


def test_muon_uses_them():
    x = arrays(96, 200, 1)[0]
    with use_precision("tf32", x):
        found = orthogonalize(x)
    assert 1e-5 < error(found, orthogonalize(x.astype(float))) < 3e-3


def test_only_the_steps_of_training_are_rounded():
    x, weight, y = arrays(64, 40, 40)
    seen = []

    def look(step):
        seen.append(error(ops.linear(x, weight, None), x.astype(float) @ weight))
        seen.append(step.grads.flat.copy())

    for precision in ("tf32", "float32"):
        model = Sequential(Linear(40, 40), ReLU(), Linear(40, 40)).initialize()
        options = {"steps": 1, "batch_size": 64, "callback": look, "quiet": True}
        minitrans.fit(model, (x, y), loss="mse", precision=precision, **options)
    assert max(seen[::2]) < 1e-6
    assert 1e-5 < error(*seen[1::2]) < 0.05
