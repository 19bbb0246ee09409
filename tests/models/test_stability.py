"""A model that is sure of itself, on pairs that it finds impossible, in float32."""

import random

import numpy as np
import pytest
from numpy.testing import assert_allclose

from minitrans import Batch, Sequences, use_kernels
from minitrans.layers import Run
from minitrans.models import ModelConfig, Vocabulary, build_model
from minitrans.study.cases.draw import Draw
from minitrans.study.cases.models import (
    LOSS_CASES,
    MODEL_CASES,
    SYMBOLS,
    WithLoss,
    small_batch,
    small_model,
)
from tests.support.toys import STEPWISE

SURE = 300  # a logit: e^-300 is 0 in float32
CASES = MODEL_CASES | LOSS_CASES
KINDS = STEPWISE | {"two transducers": STEPWISE["transducer copy"] | {"ensemble": 2}}


def loss_and_gradient(subject, batch):
    run = Run(subject.weights.zeros_like(), training=True)
    loss, backward = subject(batch, run)
    backward(np.ones((), loss.dtype))
    return float(loss), run.grads.flat


def sharpened(subject, seed):
    """Every layer that gives logits, of a token, a gate or a place, gives huge ones."""
    subject.initialize(seed)
    subject.weights.flat[:] += 0.3 * np.random.default_rng(seed).normal(
        size=len(subject.weights.flat)
    )
    for name, value in subject.weights.items():
        parts = set(name.split("."))
        if (
            parts & {"head", "gate", "gates", "query", "energy", "embed"}
            and "feed_forward" not in parts
        ):
            value *= 20 if subject.model.config.norm == "none" else SURE  # or the states overflow
    return subject


def drawn(name, d):
    """A model with its loss, and a batch."""
    if name in KINDS:
        model = small_model(d, **KINDS[name])
        return WithLoss(model, model.objective()), small_batch(d, model)
    subject, batch, *_ = CASES[name](d)
    return subject if isinstance(subject, WithLoss) else WithLoss(
        subject, subject.objective()
    ), batch


@pytest.mark.parametrize("name", CASES | KINDS)
def test_every_architecture_and_method_has_a_finite_loss_and_gradient(name):
    losses = []
    for seed, kernels in enumerate([True, False, True]):
        subject, batch = drawn(name, Draw(random.Random(f"{name} {seed}")))
        with use_kernels(kernels):
            loss, gradient = loss_and_gradient(sharpened(subject, seed), batch)
        assert np.isfinite(loss)
        assert np.isfinite(gradient).all()
        losses.append(abs(loss))
    assert max(losses) > 104 or name.startswith("MetricTraining")  # a cost is no log-probability


UNKNOWN_WORD = SYMBOLS + 1
TRANSDUCER, POINTER = {"arch": "transducer", "copy": True}, {"copy": True, "heads": 1}
CONVICTIONS = {  # the settings, and the parameter that makes the pair impossible
    "it never moves on": (TRANSDUCER, "gates.linear.bias", [-SURE, SURE]),
    "it never stops": (TRANSDUCER, "gates.linear.bias", [SURE, -SURE]),
    "it only copies": (TRANSDUCER, "head.bias", SURE * np.eye(SYMBOLS)[0]),
    "it never copies": (TRANSDUCER, "head.bias", -SURE * np.eye(SYMBOLS)[0]),
    "its pointer is shut": (POINTER, "gate.bias", SURE),
    "it only points": (POINTER, "gate.bias", -SURE),
    "it points elsewhere": (POINTER, "cross.branch.query.bias", SURE),
    "a GRU's pointer is shut": ({"arch": "rnn", "copy": True}, "gate.bias", SURE),
}


@pytest.mark.parametrize("kernels", [True, False])
@pytest.mark.parametrize("conviction", CONVICTIONS)
def test_the_gradient_of_an_impossible_pair_is_the_true_one(conviction, kernels):
    settings, name, value = CONVICTIONS[conviction]
    model = build_model(
        ModelConfig(width=8, layers=1, **settings), Vocabulary(SYMBOLS, SYMBOLS, True)
    )
    subject = WithLoss(model, model.objective()).initialize(0, np.float64)
    (changed,) = [x for path, x in subject.weights.items() if path.endswith(name)]
    changed[...] = value
    source = Sequences.of([[3, UNKNOWN_WORD, 4, 5, UNKNOWN_WORD + 1, 1], [4, 3, 1]])
    batch = Batch.of_pairs(source, Sequences.of([[6, UNKNOWN_WORD, UNKNOWN_WORD + 1, 1], [5, 1]]))
    with use_kernels(kernels):
        loss, gradient = loss_and_gradient(subject.copy(np.float32), batch)
    true_loss, true_gradient = loss_and_gradient(subject, batch)
    assert loss == pytest.approx(true_loss, rel=1e-5)
    assert loss > 104  # no floor
    assert_allclose(gradient, true_gradient, atol=1e-3 * abs(true_gradient).max())

    subject.weights.flat[:] -= 1e-7 * true_gradient
    gain = true_loss - loss_and_gradient(subject, batch)[0]
    assert gain == pytest.approx(1e-7 * true_gradient @ true_gradient, rel=1e-2)
