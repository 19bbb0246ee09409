"""`fit` and `predict` with parts of models, examples that meet, and the forms that data takes."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from minitrans import InputError, Optimizer, fit, predict
from minitrans.layers import (
    Convolution,
    Dropout,
    Embedding,
    Layer,
    Linear,
    MeanPool,
    ReLU,
    Sequential,
    Tanh,
)

rng = np.random.default_rng(1)
X = rng.standard_normal((200, 3))
Y = X[:, 0]
CLASSES = (Y > 0).astype(int)
IDS = rng.integers(0, 9, (200, 4))
RAGGED = [rng.standard_normal((n, 3)) for n in rng.integers(5, 12, 64)]
WIDE = rng.standard_normal((512, 64)) / 4


def stack(*layers):
    return Sequential(*layers).initialize()


def quick(model, data, **settings):
    return fit(model, data, **{"loss": "mse", "steps": 3, "quiet": True, "threads": 1} | settings)


def first_loss(model, data, **settings):
    return quick(model, data, steps=1, **settings)["loss"][0]


def test_a_trained_part_keeps_its_weights_in_a_new_model():
    encoder = stack(Linear(3, 1))
    quick(encoder, (X, Y), steps=20)
    before = predict(encoder.freeze("*"), X)
    quick(Sequential(encoder, Linear(1, 2)), (X, CLASSES), loss="cross_entropy")
    assert_array_equal(predict(encoder, X), before)


def test_a_part_and_its_whole_can_be_trained_in_turn():
    encoder = Sequential(Linear(3, 2))
    whole = Sequential(encoder, Linear(2, 3))
    quick(whole, (X, X))
    codes = predict(encoder, X)
    quick(encoder, (X, codes), weight_decay=0)  # it has nothing to learn
    assert_allclose(predict(encoder, X), codes, atol=0.05)
    history = quick(whole, (X, X), steps=100, lr=0.03)
    assert history["loss"][-1] < history["loss"][0] / 2


def test_a_part_that_is_frozen_after_packing_does_not_learn():
    model = stack(Sequential(Linear(3, 4)), Linear(4, 1))
    before = predict(model[0].freeze("*"), X)
    quick(model, (X, Y))
    assert_array_equal(predict(model[0], X), before)


def contrastive(output, y):
    scores = output @ y.T
    p = np.exp(scores) / np.exp(scores).sum(axis=1, keepdims=True)
    return -np.log(p.diagonal()), lambda d: (d[:, None] * (p - np.eye(len(p)))) @ y


def contrastive_objective(model, batch, run, progress=0.0):
    output, backward = model(batch.x, run)
    losses, loss_backward = contrastive(output, batch.y)
    return losses.sum(), lambda d: backward(loss_backward(np.full(len(losses), d)).astype("f"))


@pytest.mark.parametrize("loss", [contrastive, contrastive_objective])
def test_a_loss_in_which_examples_meet_sees_the_whole_batch(loss):
    def run(**settings):
        valid = WIDE[:30], WIDE[:30]
        model = stack(Linear(64, 64))
        return quick(model, (WIDE, WIDE), loss=loss, valid=valid, batch_size=512, **settings)

    one, two = run(threads=1), run(threads=2)
    assert_allclose(two["loss"], one["loss"], rtol=1e-5)
    assert two["valid_loss"][-1] > 0.01
    with pytest.raises(InputError, match="needs whole"):
        run(accumulate=2)


class Centre(Layer):
    whole_batch = True

    def forward(self, x, run):
        return x - x.mean(axis=0), lambda dy: dy - dy.mean(axis=0)


def test_a_whole_batch_layer_gives_the_same_with_any_threads():
    models = [stack(Linear(3, 1), Centre()) for _ in range(2)]
    one, two = (quick(m, (X, Y), valid=(X, Y), threads=t + 1) for t, m in enumerate(models))
    assert_allclose(two["valid_loss"], one["valid_loss"], rtol=1e-6)
    assert_array_equal(predict(models[0], X, threads=2), predict(models[0], X, threads=1))


def unpadded(inputs, outputs):
    return Convolution(inputs, outputs, 3, padding="none")


def test_layers_after_an_unpadded_convolution_run_over_the_shorter_sequences():
    model = stack(Sequential(unpadded(3, 8), ReLU()), unpadded(8, 8), MeanPool(), Linear(8, 1))
    quick(model, (RAGGED, Y[:64]))
    alone = [predict(model, x[None])[0] for x in RAGGED]
    assert_allclose(predict(model, RAGGED), alone, atol=1e-5)


def test_dropout_after_an_unpadded_convolution_is_blind_to_shards():
    def model():
        return stack(unpadded(3, 32), Dropout(0.3), Linear(32, 1))

    data = RAGGED, [x[2:, 0] for x in RAGGED]
    whole = first_loss(model(), data, batch_size=64)
    assert first_loss(model(), data, batch_size=16, accumulate=4) == pytest.approx(whole, 1e-5)
    assert [len(y) for y in predict(model(), RAGGED)] == [len(x) - 2 for x in RAGGED]
    misaligned = [np.zeros(n) for n in (6, 4, 4)]
    with pytest.raises(InputError, match=r"x\[0\] gives 4 tokens, but y\[0\] has 6"):
        quick(model(), ([np.zeros((n, 3)) for n in (6, 8, 6)], misaligned))


def absolute(output, y):
    error = output[:, 0] - y
    return np.abs(error), lambda dlosses: (dlosses * np.sign(error))[:, None]


def test_minus_100_among_negative_amounts_is_an_amount():
    y = np.where(CLASSES, -100, -3)
    whole, real = (
        first_loss(stack(Linear(3, 1)), (X, given), loss=absolute) for given in (y, 1.0 * y)
    )
    assert whole == real


def test_one_token_is_still_an_axis():
    tagger, pooler = (stack(Embedding(9, 4), *pool, Linear(4, 9)) for pool in ([], [MeanPool()]))
    assert predict(tagger, IDS[:, :1]).shape == (200, 1, 9)
    assert predict(pooler, IDS[:, :1]).shape == predict(tagger, IDS[:, 0]).shape == (200, 9)
    assert [y.shape for y in predict(tagger, list(IDS[:2, :1]))] == [(1, 9), (1, 9)]


def test_a_list_of_feature_rows_is_a_table():
    model = stack(Linear(3, 1))
    assert_array_equal(predict(model, list(X)), predict(model, X))
    assert first_loss(model.copy(), (list(X), list(Y))) == first_loss(model.copy(), (X, Y))


@pytest.mark.parametrize(
    "data",
    [
        (pd.Series(list(IDS)), pd.Series(CLASSES, dtype=object)),
        (pd.DataFrame(IDS).astype("Int64"), 1.0 * CLASSES),
    ],
)
def test_pandas_and_float_classes_give_the_same(data):
    def loss(data):
        model = stack(Embedding(9, 4), MeanPool(), Linear(4, 2))
        return first_loss(model, data, loss="cross_entropy")

    assert loss(data) == loss((IDS, CLASSES))


def test_bad_ids_and_classes_are_refused_before_a_folder_is_made(tmp_path):
    model = stack(Embedding(9, 4), MeanPool(), Linear(4, 2))
    late = np.concatenate([IDS[:-1], [[0, 9, 0, 0]]])
    for data, message in [
        ((late, CLASSES), "the data does not fit the model: .*id 9"),
        ((IDS, CLASSES + 1), "y has the class 2"),
        ((IDS, np.eye(2)[CLASSES]), "argmax"),
    ]:
        with pytest.raises(InputError, match=message):
            quick(model, data, loss="cross_entropy", out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_users_loss_that_does_not_fit_the_output_is_named():
    with pytest.raises(InputError, match="MeanPool"):
        quick(stack(Embedding(9, 1)), (IDS, Y), loss=absolute)


def test_resuming_refuses_other_layers(tmp_path):
    quick(stack(Linear(3, 1), Tanh()), (X, Y), out=tmp_path)
    with pytest.raises(InputError, match="its layers differ"):
        quick(stack(Linear(3, 1), ReLU()), (X, Y), out=tmp_path, resume=True, steps=5)


def test_a_negative_loss_is_charted():
    def below_zero(output, y):
        losses, backward = absolute(output, y)
        return losses - 50, backward

    history = quick(stack(Linear(3, 1)), (X, Y), loss=below_zero)
    assert "loss" in history
    assert "<polyline" in history._repr_html_()


def test_an_update_that_changes_nothing_is_reported(capsys):
    class Rebinding(Optimizer):
        def update(self, weights, grads, moments, lr, decay):
            weights = weights - lr * grads

    quick(stack(Linear(3, 1)), (X, Y), optimizer=Rebinding())
    assert "changed nothing" in capsys.readouterr().err
