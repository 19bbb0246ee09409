import itertools
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings

from minitrans import Batch, Sequences, use_kernels
from minitrans.decoding import Rules, Search, decode
from minitrans.decoding.beam import beam_search
from minitrans.decoding.sampling import sample, truncate
from minitrans.decoding.search import Repeats, best_extensions
from minitrans.decoding.slots import remask_counts
from tests.support.toys import draws, random_model

END = 1


class Scripted:
    """A stepper whose probabilities of (end, a, b) are a function of the tokens so far."""

    def __init__(self, chances, rows=1):
        self.chances, self.rows = chances, [()] * rows

    def feed(self, tokens):
        self.rows = [
            (*row, token) for row, token in zip(self.rows, tokens[:, 0].tolist(), strict=True)
        ]
        return np.log([[1e-30, *self.chances(row[1:])] for row in self.rows])

    def select(self, rows):
        self.rows = [self.rows[i] for i in rows]


def run(chances, cap, rows=1, **options):
    rules = Rules(Search(**options), END, np.array([0]), np.full(rows, cap))
    stepper, start = Scripted(chances, rows), np.zeros((rows, 1), int)
    return (
        beam_search(stepper, start, rules)
        if rules.search.beam > 1
        else sample(stepper, start, rules, list(range(rows)))
    )


def test_length_penalties():
    assert -6 / Search(penalty_form="gnmt").penalty(7) == -3
    assert -6 / Search().penalty(7) == pytest.approx(-0.857143)


def test_top_p():
    kept = truncate(np.array([[0.5, 0.3, 0.15, 0.05]]), 0.7)
    np.testing.assert_allclose(kept, [[0.625, 0.375, 0, 0]])


@settings(max_examples=10)
@given(draws)
def test_an_unpruned_beam_equals_enumeration(d):
    model, source = random_model(d), d.sentences(7, 2)
    search = Search(
        beam=16,
        n_best=3,
        length_penalty=d.choice([0, 0.6, 2]),
        penalty_form=d.choice(["power", "gnmt"]),
    )
    rules = Rules(search, END, np.array([0, 2, 5, 6]), np.array([4, 3]))
    for i, found in enumerate(decode(model, source, np.zeros((2, 1), int), rules)):
        every = [
            list(ids)
            for n in range(rules.caps[i] + 1)
            for ids in itertools.product([3, 4], repeat=n)
        ]
        target = Sequences.of(every).ended(END)
        nats = model.negative_log_likelihood(
            Batch.of_pairs(source.take(np.full(len(every), i)), target)
        )
        scores = -nats / search.penalty(target.packing.lengths)
        assert [h.score for h in found] == pytest.approx(sorted(scores)[::-1][:3])
        assert found[0].ids == every[scores.argmax()]


def test_a_longer_hypothesis_that_wins_late_is_found():
    def chances(written):
        if not written:
            return 0.6, 0.1, 0.3
        return (
            (0.999, 5e-4, 5e-4)
            if written == (2,) * 8
            else (5e-4, 0.999, 5e-4)
            if written[0] == 2
            else (0.9, 0.05, 0.05)
        )

    assert run(chances, 20, beam=2)[0][0].ids == [2] * 8


def test_a_wide_beam_over_two_symbols_gives_distinct_hypotheses():
    found = run(lambda written: (0.2, 0.5, 0.3), 6, beam=10, n_best=10)[0]
    assert len({tuple(h.ids) for h in found}) == 10
    assert {token for h in found for token in h.ids} <= {2, 3}
    assert len(run(lambda written: (0.2, 0.5, 0.3), 1, beam=10, n_best=10)[0]) == 3


@pytest.mark.parametrize("options", [{}, {"beam": 3}, {"temperature": 1}], ids=str)
def test_lengths_and_repeats_are_controlled(options):
    def never_ends(written):
        return 1e-9, 0.9, 0.1

    assert len(run(never_ends, 7, **options)[0][0].ids) == 7
    assert (
        len(
            run(
                lambda written: (1 - 2e-9, 1e-9, 1e-9), 7, min_length=3, length_penalty=0, **options
            )[0][0].ids
        )
        == 3
    )
    ids = run(never_ends, 30, no_repeat=2, **options)[0][0].ids
    assert 3 <= len(ids) == len(set(itertools.pairwise(ids))) + 1


@pytest.mark.parametrize(
    ("options", "wanted"),
    [
        ({"temperature": 1}, [0.2, 0.5, 0.3]),
        ({"temperature": 0.5}, np.array([0.04, 0.25, 0.09]) / 0.38),
        ({"temperature": 1, "top_k": 2}, [0, 0.625, 0.375]),
        ({"temperature": 1, "top_p": 0.7}, [0, 0.625, 0.375]),
        ({"temperature": 1e-300}, [0, 1, 0]),
        ({"temperature": 5, "top_k": 1}, [0, 1, 0]),
    ],
)
def test_samples_follow_their_distribution(options, wanted):
    counts = Counter(
        tuple(best[0].ids) for best in run(lambda written: (0.2, 0.5, 0.3), 1, 4000, **options)
    )
    assert [counts[ids] / 4000 for ids in [(), (2,), (3,)]] == pytest.approx(wanted, abs=0.025)


@given(draws)
def test_the_kernel_finds_the_same_extensions(d):
    sentences, width, size = d.size(1, 3), d.size(1, 5), d.choice([4, 33, 700])
    logits = d.rng.standard_normal((sentences * width, size), np.float32) * 3 + d.choice([0, -90])
    totals, count, step = -d.rng.random((sentences, width)), d.size(1, 20), d.size(0, 3)
    totals[0, 1:] = -np.inf
    rules = Rules(Search(min_length=1), END, np.array([2, 0]), np.full(sentences, 3))
    state = rules, np.arange(sentences), np.zeros((len(logits), step), int), Repeats()
    found = best_extensions(logits.copy(), totals, count, *state)
    with use_kernels(False):
        wanted = best_extensions(logits.copy(), totals, count, *state)
    np.testing.assert_allclose(found[0], wanted[0], atol=1e-4)
    possible = wanted[0] > -np.inf
    assert all(
        (a[possible] == b[possible]).all() for a, b in zip(found[1:], wanted[1:], strict=True)
    )


@pytest.mark.parametrize("n", [1, 2, 4])
def test_the_index_of_repeats_agrees_with_a_search_while_rows_are_reordered(n):
    rng, repeats, written = np.random.default_rng(n), Repeats(), np.zeros((3, 0), int)
    for step in range(60):
        wanted = {
            (i, row[t])
            for i, row in enumerate(written.tolist())
            for t in range(n - 1, step)
            if row[t - n + 1 : t] == row[step - n + 1 :]
        }
        assert set(zip(*repeats.after(written, n), strict=True)) == wanted
        written = np.hstack([written[rng.integers(0, 3, 3)], rng.integers(0, 3, (3, 1))])


def test_a_step_of_no_repeat_looks_only_at_earlier_runs_that_began_alike():
    repeats, written = Repeats(), np.random.default_rng(0).integers(0, 100, (1, 3000))
    for step in range(3000):
        repeats.after(written[:, :step], 3)
    assert max(map(len, repeats.steps.values())) < 10


@pytest.mark.parametrize("options", [{}, {"beam": 4}, {"temperature": 1}], ids=str)
def test_a_text_ends_when_every_token_would_repeat(options):
    (found,) = run(lambda written: (1e-9, 0.6, 0.4), 9, no_repeat=1, min_length=9, **options)[0]
    assert sorted(found.ids) == [2, 3]
    assert not found.capped


@pytest.mark.parametrize("beam", [1, 2])
def test_only_a_text_that_would_have_gone_on_is_capped(beam):
    def ends_at_three(written):
        return (0.98, 0.01, 0.01) if len(written) == 3 else (1e-6, 0.9, 0.1)

    assert [run(ends_at_three, cap, beam=beam)[0][0].capped for cap in (2, 3, 4)] == [
        True,
        False,
        False,
    ]


def test_mask_predict_masks_fewer_each_time():
    assert [remask_counts(np.array(10), t, 10) for t in range(1, 10)] == list(range(9, 0, -1))
