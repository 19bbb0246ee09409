"""Hessian-vector products against differences of gradients, and sharpness against the Hessian."""

import random
import runpy
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from minitrans import Batch, Sequences, trace
from minitrans.errors import InputError
from minitrans.layers import Layer, Sequential
from minitrans.models import ModelConfig, Transformer, Vocabulary
from minitrans.study.cases.draw import Draw
from minitrans.study.cases.models import small_batch, small_model
from minitrans.study.curvature import hessian_vector_product, sharpness, top_eigenpair

BATCH = Batch.of_text(Sequences.of([[3, 4, 3, 2], [4, 4, 1]]))


def tiny():
    config = ModelConfig(width=3, heads=1, head_width=2, ff_width=2, layers=1)
    return Transformer(config, Vocabulary(5)).initialize()


@pytest.mark.parametrize(
    "settings",
    [{"arch": arch} for arch in ("transformer", "bytenet", "rnn", "nat")] + [{"copy": True}],
    ids=str,
)
def test_the_product_is_the_change_in_the_gradient_and_is_symmetric(settings):
    d = Draw(random.Random(0))
    model = small_model(d, **settings).initialize(dtype=np.float64)
    model.weights.flat += 0.1 * d.normal(model.parameter_count())
    batch, (u, v) = small_batch(d, model), d.normal(2, model.parameter_count())

    def gradient(step):
        moved = model.copy()
        moved.weights.flat += step * v
        return trace(moved, batch).grads.flat

    hu, hv = (hessian_vector_product(model, batch, vector).flat for vector in (u, v))
    assert_allclose(hv, (gradient(1e-7) - gradient(-1e-7)) / 2e-7, atol=1e-6 * abs(hv).max())
    assert u @ hv == pytest.approx(v @ hu, rel=1e-11)


def test_sharpness_is_the_top_eigenvalue_of_the_whole_hessian():
    model = tiny()
    before = model.weights.flat.copy()
    hessian = [hessian_vector_product(model, BATCH, unit).flat for unit in np.eye(len(before))]
    values, vectors = np.linalg.eigh(hessian)
    top = sharpness(model, BATCH, tolerance=1e-9)
    assert top.value == pytest.approx(values[-1], rel=1e-10)
    assert abs(top.vector.flat @ vectors[:, -1]) == pytest.approx(1)
    assert_array_equal(model.weights.flat, before)


@pytest.mark.parametrize(
    "values", [np.r_[-50, np.linspace(0, 2, 300), 2.1], np.zeros(4), np.array([-3.0, -1.0])]
)
def test_the_top_is_the_most_positive_and_not_the_largest(values):
    value, _, _ = top_eigenpair(lambda v: values * v, np.ones(len(values)), 1e-8)
    assert value == pytest.approx(values.max())


def test_frozen_weights_are_left_out():
    model = tiny()
    whole = hessian_vector_product(model, BATCH, np.zeros(model.parameter_count()))
    whole["decoder.norm.gain"][...] = 1
    part = model.copy().freeze("*.blocks").zero_grads()
    part["decoder.norm.gain"][...] = 1
    expected = hessian_vector_product(model, BATCH, whole)
    found = hessian_vector_product(model.freeze("*.blocks"), BATCH, part)
    assert 0 < len(found) < len(expected)
    for name in found:
        assert_allclose(found[name], expected[name], atol=1e-12)


def test_a_vector_of_another_size_is_refused():
    with pytest.raises(InputError, match="the vector has shape"):
        hessian_vector_product(tiny(), BATCH, np.ones(3))


@pytest.mark.parametrize("unsafe", [np.abs, lambda x: np.hypot(x, 0)])
def test_a_layer_that_hides_from_the_complex_step_is_refused(unsafe):
    class Magnitude(Layer):
        def forward(self, x, run):
            return unsafe(x).astype(x.dtype), lambda dy: dy * np.sign(x.real)

    model = tiny()
    model.decoder = Sequential(model.decoder, Magnitude())
    with pytest.raises(InputError, match="method='complex'"):
        sharpness(model.initialize(), BATCH)


def test_the_example_reaches_the_edge_of_stability(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = runpy.run_path(str(Path(__file__).parents[2] / "docs/examples/sharpness.py"))
    slow, fast = found["RATES"]
    assert max(found["curves"][slow]) < 2 / slow
    assert np.diff(found["losses"][slow]).max() < 0
    assert found["curves"][fast][0] < 2 / fast < max(found["curves"][fast])
    assert np.diff(found["losses"][fast]).max() > 0
    assert Path("sharpness.png").exists()
