import itertools
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings

from minitrans import Batch, Sequences
from minitrans.decoding import Rules, Search, decode
from minitrans.decoding.beam import beam_search
from minitrans.decoding.parallel import remask_counts
from minitrans.decoding.sampling import sample, truncate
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
        nats = model.surprise(Batch.of_pairs(source.take(np.full(len(every), i)), target))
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


def test_mask_predict_masks_fewer_each_time():
    assert [remask_counts(np.array(10), t, 10) for t in range(1, 10)] == list(range(9, 0, -1))
