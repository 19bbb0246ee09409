"""The transducer's sum over paths, and what it learns from few pairs."""

import itertools
import random

import numpy as np
import pytest
from numpy.testing import assert_allclose

from minitrans import Batch, InputError, Sequences, train
from minitrans.layers import Run
from minitrans.models import ModelConfig, Vocabulary, build_model
from minitrans.models.transducer import reader
from minitrans.ops import sigmoid, softmax


def small(**more):
    config = ModelConfig(arch="transducer", width=8, layers=1, **more)
    return build_model(config, Vocabulary(7, 7, shared=True)).initialize(0, np.float64)


def test_a_targets_probability_is_the_sum_over_every_path():
    model, source, target, seen = small(), [3, 4, 5, 1], [3, 6, 5, 1], {}
    run = Run().hooked(model.decoder.gates, lambda y: seen.update(gates=y.reshape(4, 4, 2)))
    run = run.hooked(model.decoder.head, lambda y: seen.update(logits=y.reshape(4, 4, 7).copy()))
    logs, _ = model(Batch.of_pairs(Sequences.of([source]), Sequences.of([target])), run)
    seen["logits"][:, :3, 1] = -np.inf
    shares, leave, stop = softmax(seen["logits"]), *sigmoid(seen["gates"]).transpose(2, 0, 1)
    leave[:, 3], stop[:, 3] = 0, 1
    total = 0.0
    for places in itertools.combinations_with_replacement(range(4), 4):
        chance = 1.0
        for t, (i, j) in enumerate(itertools.pairwise([-1, *places])):
            moving = (leave[t, i] if t else 1) * np.prod(1 - stop[t, i + 1 : j]) * stop[t, j]
            chance *= 1 - leave[t, j] if i == j else moving
            chance *= shares[t, j, target[t]] + shares[t, j, 0] * (source[j] == target[t])
        total += chance
    assert logs[np.arange(4), target].sum() == pytest.approx(np.log(total), abs=1e-10)
    assert_allclose(np.exp(logs).sum(axis=1), 1)


def test_forty_pairs_teach_it_a_plural_even_with_letters_it_never_saw(tmp_path):
    rng = random.Random(0)
    words = ["".join(rng.choices("abdegiklmo", k=rng.randint(3, 6))) for _ in range(40)]
    pairs = [(word, f"{word}en") for word in words]
    trained = train(pairs, tmp_path, steps=80, ensemble=1, validations=1, quiet=True)
    assert trained.translate(["gamello", "kißbo"]) == ["gamelloen", "kißboen"]


def test_it_is_no_language_model():
    with pytest.raises(InputError, match="needs task=translate"):
        build_model(ModelConfig(arch="transducer"), Vocabulary(7))


def test_a_long_pair_is_scored_in_pieces_that_change_nothing(monkeypatch):
    model, rng, sizes = small(copy=True), np.random.default_rng(0), []
    source, target = (
        Sequences.of(rng.integers(3, 7, n) for n in ns).ended(1) for ns in [(9, 2), (14, 3)]
    )
    batch = Batch.of_pairs(source, target)
    whole, _ = model(batch, Run())
    monkeypatch.setattr(reader, "MOST_CELLS", 40)
    in_pieces, _ = model(batch, Run().hooked(model.decoder.head, lambda y: sizes.append(len(y))))
    assert max(sizes) == 40
    assert_allclose(in_pieces, whole, atol=1e-12)


def test_a_line_past_its_limit_is_refused(tmp_path):
    pairs = [("ab", "ba"), ("b", "a")]
    trained = train(pairs, tmp_path, arch="transducer", ensemble=1, steps=1, quiet=True)
    for pair in [("a" * 1025, "b"), ("a", "b" * 1025)]:
        with pytest.raises(InputError, match="1,025 tokens; the limit is 1,024"):
            trained.score([pair])
    with pytest.raises(InputError, match="1,025 tokens; the limit is 1,024"):
        trained.translate(["a" * 1025])
