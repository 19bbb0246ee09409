"""`fit` and `predict` on arrays, ragged lists, ids and functions."""

import copy
import pickle
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import minitrans
from minitrans import Batch, InputError, Optimizer, Sequences, fit, load_weights, ops, predict
from minitrans.layers import (
    GELU,
    Convolution,
    Dropout,
    Embedding,
    Layer,
    Linear,
    MeanPool,
    Run,
    Sequential,
)
from minitrans.models import ModelConfig, Transformer, Vocabulary
from minitrans.training import shards
from minitrans.training.arrays import as_batch
from minitrans.training.losses import objective_for
from tests.support.toys import PAIRS, TINY

rng = np.random.default_rng(0)
X = rng.standard_normal((96, 5, 3))
RAGGED = [rng.standard_normal((n, 3)) for n in rng.integers(1, 9, 96)]
IDS = rng.integers(0, 7, (96, 5))
CLASSES = (X.mean(axis=1)[:, 0] > 0).astype(int)
QUICK = {"quiet": True, "threads": 1, "lr": 0.03}


def network(outputs=1, pool=True, dropout=0.0, first=None):
    first = first or Linear(3, 16)
    pooling = [MeanPool(), Dropout(dropout)] if pool else []
    return Sequential(first, GELU(), Dropout(dropout), *pooling, Linear(16, outputs)).initialize()


def huber(output, y):
    error = output[:, 0] - y
    slope = np.clip(error, -1, 1)
    return slope * (error - slope / 2), lambda dlosses: (dlosses * slope)[:, None]


def mean_huber(output, y):
    losses, backward = huber(output, y)
    return losses.mean(), lambda dloss: backward(dloss / len(y))


class Lion(Optimizer):
    moment_count = 1

    def update(self, weights, grads, moments, lr, decay):
        (m,) = moments
        weights -= lr * (np.sign(0.9 * m + 0.1 * grads) + decay * weights)
        m += 0.01 * (grads - m)


REGRESSIONS = {
    "features": (False, X[:, 0], X[:, 0] @ [1, 2, -1]),
    "whole features": (False, IDS[:, :3], IDS[:, 0] - 3),
    "a row for each example": (True, X, X.mean(axis=1)[:, :2]),
    "a number for each token": (False, X, X[..., 1]),
    "a row for each token": (False, X, X[..., 1:]),
    "ragged, pooled": (True, RAGGED, [x[:, 0].mean() for x in RAGGED]),
    "ragged, a list of rows": (True, RAGGED, [x.mean(axis=0) for x in RAGGED]),
    "ragged, by token": (False, RAGGED, [x[:, 2] for x in RAGGED]),
}


@pytest.mark.parametrize("name", REGRESSIONS)
def test_regression_on_every_form_of_data(name):
    pool, x, y = REGRESSIONS[name]
    wanted = np.concatenate([np.ravel(row) for row in y])
    outputs = {"a row for each example": 2, "a row for each token": 2, "ragged, a list of rows": 3}
    model = network(outputs.get(name, 1), pool)
    history = fit(model, (x, y), loss="mse", valid=(x, y), steps=120, **QUICK)
    found = predict(model, x)
    assert len(found) == len(x)
    assert isinstance(found, list) == (name == "ragged, by token")
    error = np.mean((np.concatenate([row.ravel() for row in found]) - wanted) ** 2)
    assert error < 0.03 * wanted.var()
    assert history["valid_loss"][-1] == pytest.approx(error, 1e-3)
    assert history["loss"][-10:].mean() == pytest.approx(error, 0.5)


def test_classes_of_ids_and_the_class_that_has_no_loss():
    y = np.where(np.random.default_rng(1).random(IDS.shape) < 0.5, -100, IDS % 3)
    y[IDS == 6] = -100
    model = network(3, pool=False, first=Embedding(7, 16))
    unseen = model[0].table.value[6].copy()
    settings = {"loss": "cross_entropy", "weight_decay": 0, "epochs": 10} | QUICK
    history = fit(model, (IDS, y), valid=(IDS, y), **settings)
    assert history.steps()[-1] == 30
    assert history["valid_accuracy"][-1] == 100
    assert_array_equal(predict(model, IDS).argmax(axis=2)[y >= 0], y[y >= 0])
    assert_array_equal(model[0].table.value[6], unseen)


@pytest.mark.parametrize("loss", ["mse", "cross_entropy", huber, mean_huber])
def test_the_gradient_of_each_loss_is_that_of_its_mean(loss):
    y = np.where(np.arange(96) % 5, CLASSES, -100) if loss == "cross_entropy" else 3 * X[:, 0, 0]
    model = network(2 if loss == "cross_entropy" else 1).copy(np.float64)
    batch = as_batch(model, (X, y), loss)
    objective, run = objective_for(model, loss, batch), Run(model.zero_grads())
    objective(model, batch, run)[1](1 / batch.scored)
    direction, losses = np.random.default_rng(1).standard_normal(len(run.grads.flat)), []
    for shift in (1e-6, -2e-6):
        model.weights.flat[...] += shift * direction
        losses.append(objective(model, batch, Run())[0] / batch.scored)
    assert (losses[0] - losses[1]) / 2e-6 == pytest.approx(run.grads.flat @ direction, 1e-6)


@pytest.mark.parametrize("loss", ["mse", huber, mean_huber])
def test_threads_and_accumulation_change_nothing(loss, monkeypatch):
    monkeypatch.setattr(shards, "TEAM_VALUES", 1)
    data = RAGGED, [x[0, 0] for x in RAGGED]

    def weights(**settings):
        model = network(dropout=0.2).copy(np.float64)
        fit(model, data, loss=loss, steps=4, optimizer="sgd", **QUICK | settings)
        return model.weights.flat

    assert_allclose(weights(threads=3), weights(), atol=1e-12)
    if loss is not mean_huber:
        assert_allclose(weights(batch_size=16, accumulate=2), weights(), atol=1e-12)


def test_a_loss_by_row_and_its_mean_train_alike_and_skip_ignored_rows():
    y = np.where(np.arange(96) % 4, CLASSES, -100)

    def by_row(output, y):
        assert y.min() >= 0
        return ops.cross_entropy(output, y), lambda d: ops.cross_entropy_backward(d, output, y)

    def mean(output, y):
        losses, backward = by_row(output, y)
        return losses.mean(), lambda d: backward(np.full_like(losses, d / len(y)))

    models = [network(2) for _ in range(3)]
    for model, loss in zip(models, ["cross_entropy", by_row, mean], strict=True):
        fit(model, (X, y), loss=loss, steps=5, optimizer="sgd", **QUICK)
        assert_allclose(model.weights.flat, models[0].weights.flat, atol=1e-6)


def fresh(step):
    x = np.random.default_rng(step).standard_normal((8, 4, 3))
    return x, x.mean(axis=(1, 2))


class Stop(Exception):
    pass


@pytest.mark.parametrize("data", [(X, X[:, 0, 0]), fresh], ids=["arrays", "function"])
@pytest.mark.parametrize("optimizer", [lambda: "muon", Lion], ids=["muon", "Lion"])
def test_a_resumed_run_equals_an_unbroken_one(data, optimizer, tmp_path):
    def run(model, **more):
        settings = {"loss": mean_huber, "valid": fresh(99), "optimizer": optimizer()}
        return fit(model, data, steps=20, **settings | QUICK | more)

    def crash(step):
        if step.step == 13:
            raise Stop

    whole, resumed = network(dropout=0.1), network(dropout=0.1)
    wanted = run(whole)
    with pytest.raises(Stop):
        run(network(dropout=0.1), out=tmp_path, callback=crash)
    found = run(resumed, out=tmp_path, resume=True)
    assert_array_equal(resumed.weights.flat, whole.weights.flat)
    assert_array_equal(found["valid_loss"], wanted["valid_loss"])
    assert_array_equal(load_weights(network(), tmp_path).weights.flat, whole.weights.flat)


def test_a_folder_is_never_overwritten_or_resumed_with_something_else(tmp_path):
    data, settings = (X, X[:, 0, 0]), {"loss": "mse", "out": tmp_path, "optimizer": Lion()} | QUICK
    fit(network(), data, epochs=1, **settings)
    saved = {path: path.read_bytes() for path in tmp_path.glob("[!.]*")}
    other = Sequential(Linear(3, 16), MeanPool(), Linear(16, 1)).initialize()
    before = other.weights.flat.copy()
    for message, model, pair, changes in [
        ("holds a run", network(), data, {"resume": False}),
        ("other data", network(), (X, X[:, 0, 1]), {}),
        ("lr=0.03", network(), data, {"lr": 1}),
        ("loss=mse", network(), data, {"loss": huber}),
        (r"pass optimizer=Lion\(\)", network(), data, {"optimizer": None}),
        ("another model", other, data, {}),
    ]:
        with pytest.raises(InputError, match=message):
            fit(model, pair, **settings | {"resume": True} | changes)
    assert {path: path.read_bytes() for path in tmp_path.glob("[!.]*")} == saved
    assert_array_equal(other.weights.flat, before)
    assert fit(network(), data, epochs=2, resume=True, **settings).steps()[-1] == 6
    with pytest.raises(InputError, match="load_weights"):
        minitrans.load(tmp_path)
    assert "steps taken" in repr(minitrans.compare(tmp_path))


def test_the_model_is_left_with_the_weights_that_were_kept():
    model, x = network(pool=False), X[:, 0]
    valid = x, -x[:, 0]
    history = fit(model, (x, x[:, 0]), loss="mse", valid=valid, steps=50, **QUICK | {"lr": 0.003})
    kept = history["valid_loss"][history["kept"]][-1]
    assert kept < history["valid_loss"][-1]
    assert np.mean((predict(model, x)[:, 0] - valid[1]) ** 2) == pytest.approx(kept, 1e-4)
    assert re.fullmatch(r"<history of 50 steps: loss \S+, valid_loss \S+>", repr(history))
    assert history._repr_html_().count("<polyline") >= 2


def test_a_timed_run_skips_validations_that_take_too_long(monkeypatch):
    laps = iter([0.1] * 10 + [3.0] + [0.1] * 1000)  # the first validation comes after ten steps
    monkeypatch.setattr("minitrans.training.loop.Stopwatch.lap", lambda _: next(laps))
    history = fit(network(), fresh, loss="mse", valid=fresh(0), minutes=1 / 6, **QUICK)
    assert len(history["valid_loss"]) == 2


def test_an_architecture_learns_arrays_of_ids_and_batches():
    ids = (IDS[:64, :1] + np.arange(7)) % 7
    config = ModelConfig(width=16, layers=1, heads=2)
    for data in (ids[:, :-1], ids[:, 1:]), lambda step: Batch.of_text(Sequences.of(ids)):
        model = Transformer(config, Vocabulary(7))
        fit(model, data, valid=Batch.of_text(Sequences.of(ids)), steps=25, **QUICK)
        assert_array_equal(predict(model, ids[:, :-1]).argmax(axis=2), ids[:, 1:])
    translator = Transformer(config, Vocabulary(7, 7))
    history = fit(translator, (ids[:, :2], ids[:, 2:]), steps=40, **QUICK)
    assert history["loss"][-1] < 0.3 * history["loss"][0]


def test_a_layer_s_own_objective_trains_and_validates():
    class Denoiser(Layer):
        def __init__(self):
            self.map = Convolution(3, 3, 1)

        def forward(self, x, run):
            return self.map(x, run)

        def objective(self):
            def negated(model, batch, run, progress=0.0):
                y, backward = model(batch.x, run.over(batch.packing))
                return ((y + batch.x) ** 2).sum(), lambda d: backward(2 * d * (y + batch.x))

            return negated

    model = Denoiser()
    history = fit(model, (X, X), valid=(X, X), steps=300, **QUICK)
    assert_allclose(predict(model, X), -X, atol=0.1)
    assert history["valid_loss"][-1] == pytest.approx(np.mean((predict(model, X) + X) ** 2), 1e-2)


def with_value(x, place, value):
    x = np.array(x, float)
    x[place] = value
    return x


@pytest.mark.parametrize(
    ("data", "settings", "message"),
    [
        ((with_value(X, (7, 1, 2), np.nan), CLASSES), {}, r"x\[7\] holds nan"),
        ((X, with_value(CLASSES, 90, 1e300)), {}, r"y\[90\] holds 1e\+300"),
        ((X, CLASSES[:-1]), {}, "96 examples, but y has 95"),
        ((X[..., :2], CLASSES), {}, "does not fit the model: .*shape"),
        ((X, X[:, 0]), {}, r"output of shape \(32, 1\) with y of shape \(32, 3\)"),
        ((X, CLASSES), {"valid": (X[..., :2], CLASSES)}, "valid does not fit"),
        ((X, CLASSES), {"loss": "cross_entropy"}, "an output for each class"),
        ((X, X[:, 0, 0]), {"loss": "cross_entropy"}, "whole numbers"),
        ((X, CLASSES), {"loss": "hinge"}, "mse, cross_entropy or a function"),
        ((X, CLASSES), {"loss": None}, "give a loss"),
        ((X, CLASSES), {"loss": lambda output, y: output.sum()}, r"\(loss, backward\)"),
        ((X, CLASSES), {"loss": lambda out, y: (out - y, abs)}, r"has shape \(32, 32\)"),
        ((X, CLASSES), {"loss": lambda out, y: (out.sum(), abs)}, r"of shape \(32, 1\)"),
        ((X, CLASSES), {"loss": lambda output, y, delta: 0}, r"takes \(output, y\)"),
        ((X, CLASSES), {"patience": 2}, "give valid"),
        ((X, CLASSES), {"steps": 1, "epochs": 1}, "not more than one"),
        ((X, CLASSES), {"learning_rate": 1}, "unknown setting"),
        ((X, CLASSES), {"optimizer": Lion}, "an instance"),
        ((X, ["a"] * 96), {}, "must hold numbers"),
        (([X[0], X[1, :0]], [1, 2]), {}, r"x\[1\] is empty"),
        (([X[0], X[1, :, :2]], [1, 2]), {}, "not an array"),
        (([X[0, :2], X[1]], [X[0, :, 0], X[1, :2, 0]]), {}, r"x\[0\] gives 2 tokens"),
        (X, {}, r"a pair \(x, y\)"),
        (fresh, {"epochs": 1}, "no epochs"),
        (lambda step: (X, CLASSES + (np.inf if step == 2 else 0)), {}, "step 2, y.* inf"),
    ],
)
def test_bad_input_gets_one_line(data, settings, message):
    with pytest.raises(InputError, match=message) as caught:
        fit(network(), data, **{"loss": "mse"} | QUICK | settings)
    assert "\n" not in str(caught.value)


def test_a_missing_pool_and_a_class_past_the_outputs_are_named_before_training():
    with pytest.raises(InputError, match="MeanPool"):
        fit(network(2, pool=False), (X, CLASSES), loss="cross_entropy")
    with pytest.raises(InputError, match="class 2, but the model has 0 to 1"):
        fit(network(2), (X, np.append(CLASSES[1:], 2)), loss="cross_entropy")


def test_lion_follows_its_equation_and_trains_text(tmp_path):
    layer = Linear(2, 2).initialize()
    before, optimizer = layer.weights.flat.copy(), Lion(layer, lr=0.1, weight_decay=0.5)
    optimizer.step(np.arange(-3, 3, dtype=np.float32))
    decay = 0.5 * before * (np.arange(6) < 4)
    assert_allclose(layer.weights.flat, before - 0.1 * (np.sign(np.arange(-3, 3)) + decay), 1e-6)

    settings = TINY | {"optimizer": Lion(lr=1e-3), "steps": 4}
    assert minitrans.train(PAIRS, tmp_path, **settings).settings.train.lr == 1e-3
    with pytest.raises(InputError, match="Lion"):
        minitrans.train(PAIRS, tmp_path, resume=True, steps=6)
    minitrans.train(PAIRS, tmp_path, resume=True, **settings | {"steps": 6})
    assert minitrans.load(tmp_path).folder.metrics()[-1]["step"] == 6


def repacked(both):
    both[0].repack()
    return both


@pytest.mark.parametrize("move", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x)), repacked])
def test_an_optimiser_follows_its_model(move):
    def two_steps(between):
        model = network()
        optimizer, grads = Optimizer(model), np.linspace(-1, 1, 81, dtype=np.float32)
        optimizer.step(grads)
        model, optimizer = between((model, optimizer))
        optimizer.step(grads[::-1].copy())
        return model.weights.flat

    assert_array_equal(two_steps(move), two_steps(lambda both: both))
