"""One step: shards, optimisers and schedules."""

import numpy as np
import pytest
from hypothesis import given, settings
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_info

from minitrans import Batch, Sequences
from minitrans.layers import Linear
from minitrans.ops.updates import orthogonalize
from minitrans.study.cases.models import LOSS_CASES, MODEL_CASES, SYMBOLS
from minitrans.training import shards
from minitrans.training.batching import SequenceExamples, TextExamples
from minitrans.training.config import TrainConfig
from minitrans.training.optimizer import Optimizer
from minitrans.training.schedules import learning_rate
from minitrans.training.trainer import Trainer
from minitrans.workers import Workers, available_cores
from tests.support.toys import draws, random_model


def gradient(model, batch, threads=1, objective=None, **config):
    with Workers(threads) as workers:
        trainer = Trainer(model.copy(), TrainConfig(**config), workers, objective)
        loss, norm = trainer.gradients(batch, 0.9)
    assert norm == pytest.approx(np.linalg.norm(trainer.grads.flat))
    return np.append(trainer.grads.flat, loss)


SHARDED = {
    name: case
    for name, case in (MODEL_CASES | LOSS_CASES).items()
    if not name.startswith(("NAT", "Metric"))  # their objectives are among the others, or below
}


@pytest.mark.parametrize("name", SHARDED)
@settings(max_examples=4)
@given(draws)
def test_threads_do_not_change_the_gradient(monkeypatch, name, d):
    monkeypatch.setattr(shards, "TEAM_VALUES", 1)
    layer, batch, _, _ = SHARDED[name](d)
    model, objective = getattr(layer, "model", layer), vars(layer).get("objective")
    model.initialize(d.seed, np.float64)
    if name == "ParallelLoss ctc" or name == "ParallelLoss canvas":
        model.config = model.config.changed(canvas_extra=6)  # training leaves out what does not fit
    assert_allclose(
        gradient(model, batch, 3, objective), gradient(model, batch, 1, objective), atol=1e-10
    )


@settings(max_examples=6)
@given(draws)
def test_short_and_long_targets_together_or_accumulated(d):
    model = random_model(
        d, **d.choice([{}, {"arch": "bytenet"}, {"arch": "rnn", "attention": "monotonic"}])
    )
    target = Sequences.of([d.ids(2, SYMBOLS), d.ids(20, SYMBOLS)])
    batch = Batch.of_pairs(d.sentences(SYMBOLS, 2), target)
    assert_allclose(gradient(model, batch, accumulate=2), gradient(model, batch), atol=1e-12)


@pytest.mark.parametrize("name", ["adamw", "sgd", "muon"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_optimisers_follow_their_equations(name, dtype):
    layer, rng = Linear(3, 2).initialize(dtype=dtype), np.random.default_rng(0)
    optimizer = Optimizer(layer, optimizer=name, lr=0.1, weight_decay=0.5, clip=1.0)
    w, m, v, b = layer.weights.flat.astype(float), 0, 0, 0
    for t in (1, 2, 3):
        g = rng.standard_normal(8) * [2, 0.1, 1][t - 1]
        optimizer.step(g.astype(dtype))
        g /= max(1, np.linalg.norm(g))
        m, v, b = 0.9 * m + 0.1 * g, 0.98 * v + 0.02 * g * g, 0.95 * b + g
        step = (
            g + 0.95 * b
            if name == "sgd"
            else m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.98**t)) + 1e-8)
        )
        if name == "muon":
            step[:6] = 0.2 * 3**0.5 * orthogonalize((g + 0.95 * b)[:6].reshape(3, 2)).ravel()
        w = w - 0.1 * (step + 0.5 * w * (np.arange(8) < 6))  # the bias does not decay
    assert_allclose(layer.weights.flat, w, atol=1e-5)


@pytest.mark.parametrize("name", ["adamw", "sgd", "muon"])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_gradient_that_is_not_finite_leaves_the_weights_alone(name, bad):
    layer = Linear(3, 2).initialize()
    optimizer = Optimizer(layer, optimizer=name)
    optimizer.step(np.ones(8, np.float32))
    before = layer.weights.flat.copy()
    optimizer.step(np.array([1] * 7 + [bad], np.float32))
    assert_array_equal(layer.weights.flat, before)


@pytest.mark.parametrize(
    ("schedule", "wanted"),
    [
        ("linear", [0.5, 1, 0.75, 0]),
        ("cosine", [0.5, 1, 0.853553, 0]),
        ("inverse_sqrt", [0.5, 1, 0.5**0.5, 0.2**0.5]),
        ("constant", [0.5, 1, 1, 1]),
    ],
)
def test_schedules(schedule, wanted):
    config = TrainConfig(lr=1, warmup=0.2, schedule=schedule)
    assert [learning_rate(config, p) for p in (0.1, 0.2, 0.4, 1)] == pytest.approx(wanted, abs=1e-6)


@given(draws)
def test_an_epoch_holds_every_token_once(d):
    size, batch_tokens = d.size(2, 300), d.size(1, 80)
    text = TextExamples(np.arange(size), d.size(1, 40))
    batches = [text.batch(chosen) for chosen in text.plan(batch_tokens, d.rng)]
    assert sorted(np.concatenate([b.targets for b in batches])) == list(range(1, size))
    assert all((b.inputs.ids + 1 == b.targets).all() for b in batches)

    sentences = d.sentences(50, d.size(1, 40))
    pairs = SequenceExamples(sentences, sentences)
    batches = [pairs.batch(chosen) for chosen in pairs.plan(batch_tokens, d.rng)]
    assert sorted(row for b in batches for row in b.source.tolist()) == sorted(sentences.tolist())
    assert all((b.source.ids == b.targets).all() for b in batches)
    assert max(len(b.targets) for b in batches) <= 1.5 * batch_tokens + 5


def test_workers_restore_blas_threads_and_pass_on_errors():
    before = threadpool_info()
    with Workers(3) as workers:
        assert workers.map(str, range(5)) == list("01234")
        with pytest.raises(ZeroDivisionError):
            workers.map(lambda i: 1 / i, [1, 0, 1])
    assert threadpool_info() == before


@pytest.mark.parametrize(
    "files",
    [
        {"cpu.max": "150000 100000"},
        {"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"},
    ],
)
def test_a_cpu_quota_limits_the_threads(files, tmp_path):
    (tmp_path / "cpu").mkdir()
    unlimited = available_cores(tmp_path)
    (tmp_path / "cpu.max").write_text("max 100000")
    assert available_cores(tmp_path) == unlimited
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    assert available_cores(tmp_path) == 1
