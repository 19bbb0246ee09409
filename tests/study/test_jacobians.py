"""The instruments agree with each other on every kind of model, and refuse what they cannot do."""

import random

import numpy as np
import pytest
from numpy.testing import assert_allclose

from minitrans import InputError, Packing, ops, predict
from minitrans.layers import (
    CrossAttention,
    Layer,
    Linear,
    MeanPool,
    Memory,
    Run,
    SelfAttention,
    Sequential,
    Tanh,
)
from minitrans.methods.lora import add_lora
from minitrans.study import (
    example_gradients,
    gauss_newton_product,
    hessian_vector_product,
    jacobian,
    jacobians,
    jvp,
    ntk,
    parameter_jacobian,
    sharpness,
)
from minitrans.study.cases.draw import Draw
from minitrans.study.cases.models import small_batch
from tests.support.toys import random_model

RNG = np.random.default_rng(0)
X, Y = RNG.standard_normal((4, 5, 3)), RNG.standard_normal((4, 2))


def network(*last):
    return Sequential(Linear(3, 4), SelfAttention(4, 2), Tanh(), *last).initialize()


@pytest.mark.parametrize(
    "settings",
    [
        {"arch": "transducer", "heads": 1, "width": 4},
        {"ensemble": 2},
        {"arch": "encoder"},
        {"norm": "power"},
        {},
    ],
    ids=["transducer", "ensemble", "encoder", "statistics", "lora"],
)
def test_the_products_are_those_of_the_whole_jacobian(settings):
    d = Draw(random.Random(0))
    model = random_model(d, **settings)
    if not settings:
        add_lora(model, 1)
    batch, v = small_batch(d, model).shard(0, 1), d.normal(len(model.zero_grads().flat))
    whole = parameter_jacobian(model, batch)  # (tokens, vocabulary, weights)
    slope = jvp(model, batch, v)
    assert_allclose(slope, whole @ v, atol=1e-11)
    p = ops.softmax(model(batch, Run())[0])
    wanted = np.tensordot(ops.softmax_backward(slope, p), whole) / len(p)
    assert_allclose(gauss_newton_product(model, batch, v).flat, wanted, atol=1e-11)


@pytest.mark.parametrize("last", [(), (MeanPool(),)], ids=["tokens", "pooled"])
def test_the_output_is_shaped_as_predict_shapes_it(last, monkeypatch):
    model = network(*last)
    whole = parameter_jacobian(model, X)
    assert whole.shape == (*predict(model, X, threads=1).shape, model.parameter_count())
    monkeypatch.setattr(jacobians, "_BLOCK", 7 * model.parameter_count())
    assert_allclose(ntk(model, X), np.inner(whole, whole), atol=1e-12)
    ragged = parameter_jacobian(model, [X[0], X[1, :2]])
    assert_allclose(ragged[0], whole[0] if last else whole[0, 0], atol=1e-12)


def test_a_step_in_the_input_follows_its_jacobian():
    layer = CrossAttention(3, 1).initialize(dtype=float)
    context = Packing([2, 3]), Memory(X[1], Packing([4, 1]))
    wanted = np.tensordot(jacobian(layer, X[0], *context), X[2])
    assert_allclose(jvp(layer, X[0], None, *context, dx=X[2]), wanted, atol=1e-12)
    assert_allclose(jvp(Tanh(), X, dx=X), X / np.cosh(X) ** 2)


def test_least_squares_has_its_known_curvature_even_at_the_minimum():
    model, x = Linear(3, 2, bias=False).initialize(dtype=float), X[:, 0]
    model.weight.value[...] = np.linalg.lstsq(x, Y)[0]
    v, hessian = RNG.standard_normal((3, 2)), 2 * x.T @ x / Y.size
    for product in hessian_vector_product, gauss_newton_product:
        assert_allclose(product(model, (x, Y), v.ravel(), loss="mse")["weight"], hessian @ v)
    top = sharpness(model, (x, Y), loss="mse", tolerance=1e-9)
    assert top.value == pytest.approx(np.linalg.eigvalsh(hessian)[-1])
    each = example_gradients(model, (x, Y), loss="mse")
    assert_allclose(each[1]["weight"], 2 * np.outer(x[1], x[1] @ model.weight.value - Y[1]))


def test_an_objective_of_arrays_is_the_loss_that_it_computes():
    def squared(model, batch, run, progress):
        output, backward = model(batch.x, run.over(batch.packing))
        error = output - batch.y
        return (error**2).sum(), lambda dloss: backward(2 * dloss * error)

    model = network(MeanPool(), Linear(4, 2))
    v = RNG.standard_normal(model.parameter_count())
    for product in hessian_vector_product, gauss_newton_product:
        own, named = (product(model, (X, Y), v, loss=loss).flat for loss in (squared, "mse"))
        assert_allclose(own, named, atol=1e-12)


def test_a_result_too_large_for_memory_is_refused_in_one_line():
    model, x = Sequential(Linear(1, 2), MeanPool(), Linear(2, 10**6)).initialize(), np.ones((1, 1))
    many = np.ones((10**6, 1))
    for call in (
        lambda: parameter_jacobian(model, x),
        lambda: ntk(model, x),
        lambda: jacobian(Tanh().initialize(), many),
        lambda: example_gradients(model, (many, np.zeros(10**6, int)), loss="cross_entropy"),
    ):
        with pytest.raises(InputError, match=r"^[^\n]* GB of memory: use less data[^\n]*$"):
            call()


class Magnitude(Layer):
    def forward(self, x, run):
        return np.abs(x).astype(x.dtype), lambda dy: dy * np.sign(x.real)


class Real(Layer):
    def forward(self, x, run):
        return np.abs(x), lambda dy: dy * np.sign(x.real)


@pytest.mark.parametrize(
    ("message", "call"),
    [
        ("needs a direction", lambda: jvp(network(), X)),
        ("shape of x", lambda: jvp(network(), X, dx=X[0])),
        ("vector has shape", lambda: jvp(network(), X, np.ones(3))),
        ("method='complex'", lambda: jvp(network(Magnitude()), X, dx=X)),
        ("method='complex'", lambda: jvp(Sequential(Real(), network()).repack(), X, dx=X)),
        ("no weights yet", lambda: ntk(Linear(3, 2), X)),
        ("must be a Layer", lambda: ntk(np.tanh, X)),
        ("give a loss", lambda: sharpness(network(), (X, Y))),
        ("^mse cannot compare", lambda: sharpness(network(), (X, Y), loss="mse")),
        ("must be a pair", lambda: example_gradients(network(), X, loss="mse")),
        ("not frozen", lambda: sharpness(network().freeze("*"), (X, X), loss="mse")),
    ],
)
def test_bad_input_is_refused(message, call):
    with pytest.raises(InputError, match=message):
        call()


def test_a_gpu_gives_the_same_numbers(cupy):
    model = network(MeanPool(), Linear(4, 2))
    v = RNG.standard_normal(model.parameter_count())

    def results(model):
        products = gauss_newton_product(model, (X, Y), v, loss="mse").flat
        gradient = example_gradients(model, (X, Y), loss="mse")[0].flat
        return ntk(model, X), jvp(model, X, v, dx=X), products, gradient

    for found, wanted in zip(results(model.copy(device="cuda")), results(model), strict=True):
        assert_allclose(found, wanted, atol=1e-12)
