"""What must hold for every model, whatever its weights."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from numpy.testing import assert_allclose, assert_array_equal

from minitrans import Batch, InputError, Sequences
from minitrans.decoding import Stepper
from minitrans.layers import Run
from minitrans.models import ModelConfig, Vocabulary, build_model
from minitrans.models.bytenet import fit_unfolding
from minitrans.study import trace
from minitrans.study.cases.models import SYMBOLS, small_batch
from tests.support.toys import STEPWISE, draws, random_model

few = settings(max_examples=8)


@pytest.mark.parametrize("kind", [*STEPWISE, "power_v"])
@few
@given(draws)
def test_no_output_depends_on_a_later_target_token(kind, d):
    model = random_model(d, **STEPWISE.get(kind, {"norm": "power_v"}))
    batch, cut = small_batch(d, model), d.size(1, 3)
    packing = batch.inputs.packing
    early = packing.places < cut
    changed = Sequences(
        np.where(early, batch.inputs.ids, (batch.inputs.ids + 1) % SYMBOLS), packing
    )
    before, after = (
        model(b, Run(model.weights.zeros_like(), training=True))[0]
        for b in (batch, replace(batch, inputs=changed))
    )
    assert_array_equal(before[early], after[early])
    assert early.all() or (before != after).any()


@pytest.mark.parametrize("kind", [*STEPWISE, "nat"])
@few
@given(draws)
def test_no_output_depends_on_another_sentence(kind, d):
    model = random_model(d, **STEPWISE.get(kind, {"arch": "nat"}))
    batch = small_batch(d, model)
    alone = [model(batch.shard(i, i + 1), Run())[0][:, :SYMBOLS] for i in range(len(batch))]
    assert_allclose(model(batch, Run())[0][:, :SYMBOLS], np.vstack(alone), atol=1e-10)


@pytest.mark.parametrize("kind", STEPWISE)
@few
@given(draws)
def test_step_by_step_equals_the_full_pass_even_when_rows_are_reordered(kind, d):
    model, length = random_model(d, **STEPWISE[kind]), d.size(3, 20)
    source = d.sentences(SYMBOLS, 3) if model.encoder else None
    ids, rows = d.ids(3 * length, SYMBOLS).reshape(3, length), np.arange(3)
    inputs = Sequences.of(ids)
    full = model(Batch(source, inputs, inputs.ids), Run())[0].reshape(3, length, -1)
    stepper, first = Stepper(model, source), d.size(1, 2)
    assert_allclose(stepper.feed(ids[:, :first]), full[:, first - 1], atol=1e-10)
    for t in range(first, length):
        if t % 3 == 0:
            chosen = d.ids(d.size(1, 4), len(rows))
            stepper.select(chosen)
            rows = rows[chosen]
        assert_allclose(stepper.feed(ids[rows, t : t + 1]), full[rows, t], atol=1e-10)


def test_an_empty_source_gives_a_finite_loss_and_gradients(arch):
    config = ModelConfig(arch=arch, width=8, layers=1)
    model = build_model(config, Vocabulary(7, 7)).initialize()
    record = trace(
        model, Batch.of_pairs(Sequences.of([[3, 4, 5], []]), Sequences.of([[3, 1], [4, 1]]))
    )
    assert np.isfinite(np.append(record.grads.flat, record.loss)).all()


def test_an_id_past_the_vocabulary_is_refused(arch):
    model = build_model(ModelConfig(arch=arch, width=8, layers=1), Vocabulary(7, 7)).initialize()
    with pytest.raises(InputError, match="id 7 is outside"):
        model(Batch.of_pairs(Sequences.of([[7]]), Sequences.of([[3, 1]])), Run())


def test_bytenet_unfolds_its_source_and_its_queues_do_not_grow():
    config = ModelConfig(arch="bytenet", width=4, layers=3, unfold_ratio=1.2, unfold_extra=1)
    model = build_model(config, Vocabulary(7, 7)).initialize()
    source = Sequences.of([[3] * 5, [4] * 2])
    assert model.unfold(source).tolist() == [[3] * 5 + [7] * 2, [4] * 2 + [7] * 2]
    stepper = Stepper(model, source)
    for _ in range(30):  # far past the encoder's columns
        assert np.isfinite(stepper.feed(np.array([[3], [4]]))).all()
        assert [queue.shape for queue in stepper.cache.states.values()] == [
            (2, 2, 4),
            (2, 4, 4),
            (2, 8, 4),
        ]


def test_the_fitted_unfolding_covers_nine_targets_in_ten():
    n = np.arange(1, 201)
    m = 2 * n + np.random.default_rng(0).integers(-1, 9, 200)
    a, b = fit_unfolding(n, m)
    assert a == pytest.approx(2, abs=0.05)
    assert (m <= a * n + b).mean() >= 0.9


def test_fine_wiring_alone_leaves_the_upper_encoder_layers_without_gradient():
    config = ModelConfig(width=8, layers=2, wiring="fine", multi_view=False)
    model = build_model(config, Vocabulary(7, 7)).initialize()
    record = trace(model, Batch.of_pairs(Sequences.of([[3, 4]]), Sequences.of([[5, 1]])))
    assert record["encoder.stack.blocks.0"].doutput.any()
    assert not record["encoder.stack.blocks.1"].doutput.any()
