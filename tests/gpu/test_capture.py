"""The stand-in captures as strictly as CuPy, and host work is recorded or refused."""

import numpy as np
import pytest

from minitrans import Packing, Sequences, ops
from minitrans.layers import RotaryPositions, Run
from minitrans.training.replay.padding import rounded
from minitrans.training.replay.varying import HostWork
from minitrans_kernels.cuda.device import queue
from minitrans_kernels.cuda.graph import Arena, Graph
from tests.support.strict_streams import Race


def captured(work, grads=None):
    graph = Graph("float32", Arena(), 1024, grads)
    graph.capture(work)
    return lambda now=lambda values: values: graph.replay(now)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda xp, x: xp.asarray(np.ones(2)),
        lambda xp, x: x.get(),
        lambda xp, x: float(x.sum()),
        lambda xp, x: x[x > 0],
        lambda xp, x: x @ x,
    ],
)
def test_a_capture_refuses_uploads_waits_and_cupy_s_products(card, mistake):
    x = card.zeros((2, 2), np.float32)
    with pytest.raises(RuntimeError, match="not permitted"):
        captured(lambda: mistake(card, x))
    mistake(card, x)


def test_a_replay_repeats_what_was_recorded_with_its_scalars_frozen(card):
    x, ones, calls = card.zeros(3, np.float32), card.full(3, 1, np.float32), []

    def work():
        calls.append(1)
        x[...] += len(calls) * ones

    replay = captured(work)
    assert not x.get().any()
    replay()
    replay()
    assert (x.get().tolist(), calls) == ([2, 2, 2], [1])
    ones = None  # a graph keeps no array alive
    replay()
    assert np.isnan(x.get()).all()


def test_the_stand_in_catches_rotary_angles_that_are_made_after_a_fork(card):
    x, layer = card.full((5, 4), 1, np.float32), RotaryPositions(4)
    layer(x, Run())  # uploads the table

    def queries_and_keys(angles_first):
        run = Run(packing=Packing([2, 3]))
        if angles_first:
            layer(x, run)
        queue().together([lambda: layer(x, run)] * 2)

    captured(lambda: queries_and_keys(True))
    with pytest.raises(Race, match="copy and rotate"):
        captured(lambda: queries_and_keys(False))


def test_the_stand_in_catches_a_change_to_what_a_side_stream_reads(card):
    dy, x, weight, dweight = (card.zeros((2, 2), np.float32) for _ in range(4))

    def work():
        ops.linear_backward(dy, x, weight, dweight, None)
        dy.fill(1)

    captured(work)
    with pytest.raises(Race):
        captured(work, grads=dweight)


def test_host_work_is_done_again_for_each_batch():
    def index(packing, shift):
        inside = packing.places + shift < packing.lengths[packing.owners]
        return np.where(inside, np.arange(packing.tokens) + shift, -1).clip(max=9)[::-1]

    record = HostWork(Packing([2, 3]), 1)
    rows = index(*record.inputs)
    assert isinstance(rows, np.ndarray)
    other = Packing([1, 0, 4]), 2
    assert record.again(*other)(rows).tolist() == index(*other).tolist()
    assert record.again(Packing([2, 4]), 1) is None  # another number of tokens


def test_indexes_are_kept_while_the_packing_stays_the_same():
    record = HostWork(Sequences.of([[1, 2], [3]]))
    (side,) = record.inputs
    places, sums = side.packing.places, side.ids + side.packing.places
    first = record.again(Sequences.of([[4], [5, 6]]))
    second = record.again(Sequences.of([[7], [8, 9]]))
    assert second(places) is first(places)
    assert (first(sums).tolist(), second(sums).tolist()) == ([4, 5, 7], [7, 8, 10])


@pytest.mark.parametrize(
    "read", [len, lambda p: int(p.longest), lambda p: p.longest > 3, lambda p: [*p.lengths]]
)
def test_what_python_reads_of_a_batch_is_pinned(read):
    record = HostWork(Packing([2, 3]))
    read(*record.inputs)
    assert record.again(Packing([3, 2]))
    assert record.again(Packing([4, 0, 1])) is None


def test_other_uses_of_a_batch_are_refused(card):
    (packing,) = HostWork(Packing([2, 3])).inputs
    for use in (
        lambda: np.asarray(packing.places),
        lambda: np.arange(9)[packing.places],
        lambda: card.zeros(2) * packing.longest,
        lambda: np.add(packing.places, 1, out=np.zeros(5, int)),
    ):
        with pytest.raises((TypeError, IndexError)):
            use()


def test_sizes_are_few_and_waste_little():
    assert len({rounded(n) for n in range(1, 4097)}) == 35
    assert all(n <= rounded(n) < max(n + 128, 1.0625 * n) for n in range(1, 10**6, 997))
