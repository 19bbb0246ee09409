"""An ensemble's members learn apart and answer together."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

from minitrans import Batch, Sequences, load, train
from minitrans.layers import Run
from minitrans.methods.ensemble import EachMember, members
from minitrans.models import ModelConfig, Vocabulary, build_model
from minitrans.models.objective import TeacherForcing
from minitrans.ops import softmax
from minitrans.training.shards import Shards
from minitrans.workers import Workers
from tests.support.toys import PAIRS, TINY

BATCH = Batch.of_pairs(Sequences.of([[3, 4, 1], [5, 1]]), Sequences.of([[6, 1], [3, 5, 1]]))


def test_the_probabilities_are_the_mean_of_members_that_differ_and_learn_apart():
    config = ModelConfig(width=8, layers=1, ensemble=2)
    model = build_model(config, Vocabulary(7, 7, shared=True)).initialize(0, np.float64)
    first, second = (softmax(member(BATCH, Run())[0]) for member in members(model))
    assert abs(first - second).max() > 0.01
    assert_allclose(np.exp(model(BATCH, Run())[0]), (first + second) / 2)

    together, alone = Run(model.zero_grads()), Run(model.zero_grads())
    EachMember(TeacherForcing())(model, BATCH, together)[1](2.0)
    TeacherForcing()(members(model)[0], BATCH, alone)[1](1.0)
    own = alone.grads.flat != 0
    assert_allclose(together.grads.flat[own], alone.grads.flat[own])


@pytest.mark.parametrize("arch", ["transformer", "transducer"])
def test_a_saved_ensemble_decodes_with_the_scores_of_its_full_pass(arch, tmp_path):
    train(PAIRS[:30], tmp_path, **TINY, arch=arch, ensemble=2)
    trained = load(tmp_path)
    sources = [source for source, _ in PAIRS[:3]]
    found = [best[0] for best in trained.hypotheses(sources, length_penalty=0, min_length=1)]
    scores = trained.score([(s, h.text) for s, h in zip(sources, found, strict=True)])
    assert [h.score for h in found] == pytest.approx(scores, abs=1e-3)


@pytest.mark.parametrize("threads", [2, 3, 4])
def test_cores_that_take_different_members_give_the_same_gradient(threads):
    config = ModelConfig(width=8, layers=1, heads=2, dropout=0.1, ensemble=4)
    model = build_model(config, Vocabulary(9, 9, True)).initialize(dtype=np.float64)
    found = []
    for count in (1, threads):
        with Workers(count) as workers:
            shards = Shards(model, EachMember(TeacherForcing(), parts=4), workers)
            loss, _ = shards.gradients(BATCH, key=1)
            found.append(np.append(loss, shards.grads.flat))
            teams = len(shards._tasks(BATCH, 0, len(BATCH), 1, 0.0))
    assert teams == math.gcd(4, threads)
    np.testing.assert_allclose(*found, atol=1e-12)
