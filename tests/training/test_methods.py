"""The toolbox's objectives: worked values, and what each is for."""

import random

import numpy as np
import pytest
from hypothesis import given, settings
from numpy.testing import assert_allclose

from minitrans import Batch, InputError, Packing, Sequences, load, train
from minitrans.decoding import Rules, Search, decode
from minitrans.layers import Run
from minitrans.methods import CoverageLoss, HideWords, ScheduledSampling, TokenNoise
from minitrans.methods.alignment import off_diagonal
from minitrans.methods.inputs import gold_share
from minitrans.methods.metric import risk
from minitrans.methods.watching import last_cross_attention
from minitrans.models.objective import TeacherForcing
from minitrans.study.cases.models import SYMBOLS, small_batch
from minitrans.text.rewards import find_reward
from tests.support.toys import PAIRS, TINY, WORDS, draws, random_model

SMALL = TINY | {"width": 32, "layers": 2, "steps": 300}


def test_guided_attention_is_free_on_the_diagonal():
    costs = off_diagonal(Packing([2, 4]), Packing([2, 4]), 0.2)[:, 0]
    assert costs[0, 0, 1] == pytest.approx(0.956063, abs=1e-6)
    assert not np.diag(costs[1]).any()


@settings(max_examples=1)
@given(draws)
def test_coverage_costs_one_for_a_repeated_step(d):
    model = random_model(d)

    def repeating(model, batch, run, progress):
        last_cross_attention(model.decoder).pattern(np.log([[[[0.3, 0.7]] * steps]]), run)
        return 0.0, None

    for steps in (1, 2):
        assert CoverageLoss(repeating, 1.0)(model, None, Run(), 1.0)[0] == pytest.approx(steps - 1)


def test_sampling_schedules():
    for schedule in ("linear", "exponential", "inverse_sigmoid"):
        shares = [gold_share(schedule, progress, 0.5) for progress in (0, 0.5, 1)]
        assert 0.99 <= shares[0] > shares[1] > shares[2] == pytest.approx(0.5)


@settings(max_examples=5)
@given(draws)
def test_scheduled_sampling_runs_from_teacher_forcing_to_greedy_decoding(d):
    model = random_model(d)
    batch, sampling = small_batch(d, model), ScheduledSampling(TeacherForcing(), 0.25, "linear", 5)
    assert sampling.mix(model, batch, Run(), 1.0).tolist() == batch.inputs.tolist()
    rules = Rules(Search(), SYMBOLS - 1, np.array([], int), np.full(len(batch), 5))
    greedy = decode(model, batch.source, np.zeros((len(batch), 1), int), rules)
    for mixed, (best,) in zip(sampling.mix(model, batch, Run(), 0.0).tolist(), greedy, strict=True):
        assert mixed[: len(best.ids) + 1] == [0, *best.ids][: len(mixed)]


@settings(max_examples=1)
@given(draws)
def test_token_noise_spares_the_start_symbol_and_the_targets(d):
    batch = Batch.of_text(Sequences.of([[0] * 101] * 20))
    noisy = TokenNoise(lambda model, batch, *_: batch, 0.3)(random_model(d), batch, Run())
    assert (noisy.inputs.ids != 0).mean() == pytest.approx(0.3, abs=0.03)
    assert not noisy.inputs.ids[::100].any()
    assert not noisy.targets.any()


def test_hidden_words_are_numbered_alike_on_both_sides():
    batch = Batch.of_pairs(
        Sequences.of([[6, 3, 7, 5, 6, 1], [5, 1]]), Sequences.of([[5, 4, 7, 6, 1], [6, 5, 1]])
    )
    hidden = HideWords(None, np.arange(7) < 4, share=1e9, swap=0).hide(batch, Run())
    assert hidden.source.tolist() == [[7, 3, 8, 9, 7, 1], [7, 1]]
    assert hidden.pair()[1].tolist() == [[9, 4, 8, 7, 1], [6, 7, 1]]
    assert hidden.inputs.tolist() == [[0, 9, 4, 8, 7], [0, 6, 7]]


def test_risk():
    value, slopes = risk(np.zeros(2), np.array([0.0, 1.0]), Packing([2]), 1.0)
    assert value == 0.5
    assert_allclose(slopes, [-0.25, 0.25])
    assert_allclose(risk(np.arange(3.0), np.ones(3), Packing([1, 2]), 1.0)[1], 0, atol=1e-16)


@pytest.mark.parametrize("name", ["bleu", "chrf", "edit"])
def test_named_rewards(name):
    reward = find_reward(name)
    assert reward("a b c d", "a b c d") == pytest.approx(1)
    assert 1 > reward("a b c x", "a b c d") > reward("", "a b c d") == 0


@pytest.mark.parametrize("objective", ["risk", "self_critical"])
def test_metric_training_raises_a_user_s_reward(objective, tmp_path):
    def reward(hypothesis, reference):
        return min(hypothesis.count("A"), 4) / 4

    start = train(PAIRS, tmp_path / "start", **TINY | {"steps": 30})
    settings = {"steps": 30, "batch_tokens": 64, "lr": 0.01, "validations": 1, "quiet": True}
    tuned = train(
        PAIRS,
        tmp_path / "tuned",
        init=start.folder.path,
        objective=objective,
        reward=reward,
        **settings,
    )
    before, after = (
        np.mean([reward(t, "") for t in m.translate(WORDS, temperature=1)]) for m in (start, tuned)
    )
    assert after > before + 0.2
    with pytest.raises(InputError, match="again"):
        train(PAIRS, tmp_path / "tuned", resume=True)


def test_copying_writes_names_that_training_never_saw(tmp_path):
    rng = random.Random(0)
    names = [f"{rng.choice(WORDS[:60])} {rng.choice(WORDS[:60])}" for _ in range(400)]
    pairs = [(f"greet(name[{name}])", f"Hello, {name}!") for name in names]
    train(pairs, tmp_path, **SMALL, copy=True, dropout=0)
    unseen = ["Zoë Qing", "abc Xylo", "李 雷"]
    found = load(tmp_path).translate([f"greet(name[{name}])" for name in unseen])
    assert found == [f"Hello, {name}!" for name in unseen]


@pytest.mark.parametrize(
    "settings",
    [
        {"nat_method": "length", "glancing": True},
        {"nat_method": "canvas"},
        {"nat_method": "mask_predict"},
        {"nat_method": "ctc", "glancing": True, "nat_encoder": "transformer"},
    ],
    ids=str,
)
def test_each_parallel_method_learns(settings, tmp_path):
    pairs = [(word, word.upper().replace("A", "XY")) for word in WORDS]  # lengths vary
    trained = train(pairs, tmp_path, **SMALL, arch="nat", **settings)
    assert trained.evaluate(pairs).sequence_error < 10


def test_distillation_trains_on_the_teacher_and_validates_on_the_truth(runs, tmp_path):
    wrong, teacher = [(word, word.upper()) for word in WORDS], runs("transformer").folder.path
    student = train(wrong, tmp_path, **SMALL | {"validations": 1}, arch="nat", teacher=teacher)
    assert student.evaluate(PAIRS).sequence_error < 15
    assert student.folder.metrics()[-1]["valid_loss"] > 1
    with pytest.raises(InputError, match="other data"):
        train(wrong, tmp_path, resume=True)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"arch": "bytenet", "copy": True}, "copy=True has no meaning with arch=bytenet"),
        ({"arch": "bytenet", "guided_attention": 1}, "guided_attention"),
        ({"arch": "nat", "scheduled_sampling": 0.5}, "scheduled_sampling"),
        ({"arch": "nat", "objective": "risk"}, "objective=risk"),
        ({"arch": "nat", "nat_method": "mask_predict", "glancing": True}, "glancing"),
        ({"arch": "rnn", "attention": "none", "copy": True}, "attention=none"),
        ({"arch": "rnn", "wiring": "full"}, "wiring=full"),
        ({"glancing": True}, "arch=transformer"),
        ({"copy": True, "source_tokens": "bpe"}, "words or of chars"),
        ({"norm": "power", "accumulate": 2}, "accumulate"),
        ({"wiring": "parallel", "encoder_layers": 3}, "equal depth"),
        ({"objective": "risk", "reward": "blue"}, "reward blue"),
        ({"minutes": 1}, "not both"),
    ],
)
def test_combinations_that_make_no_sense_are_refused_by_name(settings, message, tmp_path):
    with pytest.raises(InputError, match=message):
        train(PAIRS, tmp_path / "run", **TINY | settings)
    assert not (tmp_path / "run").exists()
