"""Ops that are split among a team of threads, or handed to BLAS."""

import threading

import numpy as np
import pytest
from hypothesis import given, settings

from minitrans import Packing, ops
from minitrans.study.cases import run_check
from minitrans.workers import Workers
from minitrans_kernels.cpu import attention, blas, elementwise, jit, logits, product, sharing
from tests.support.toys import choosers

PRODUCTS = ["linear", "linear_backward", "linears_backward", "dot_rows", "dot_rows_backward"]
OTHERS = [
    "attention",
    "attention_backward",
    "cross_entropy",
    "cross_entropy_with_gradient",
    "gelu",
    "gelu_backward",
]


@pytest.fixture
def split_everything(monkeypatch):
    for module in (product, attention):
        monkeypatch.setattr(module, "GRAIN", 1)
    for module in (elementwise, logits):
        monkeypatch.setattr(module, "VALUES", 1)


@pytest.mark.usefixtures("split_everything")
@pytest.mark.parametrize("name", PRODUCTS + OTHERS)
@settings(max_examples=8)
@given(choosers)
def test_a_shared_kernel_equals_its_op(name, chooser):
    with Workers(5) as workers, workers.team():
        check = run_check(f"{name} kernel", chooser)
    assert check.passed, str(check)


@pytest.mark.usefixtures("split_everything")
@pytest.mark.parametrize("shared_keys", [False, True])
def test_many_sequences_give_the_same_bits_in_a_team(shared_keys):
    rng = np.random.default_rng(0)
    queries = Packing(rng.integers(0, 7, 70))
    keys = Packing([5] * 70, starts=[0] * 70) if shared_keys else queries
    q, k, v, dy = rng.standard_normal((4, queries.tokens, 24), np.float32)
    inputs = q, k, v, queries, keys, 3, False

    def both():
        return [ops.attention(*inputs), *ops.attention_backward(dy, *inputs)]

    alone = both()
    with Workers(3) as workers, workers.team():
        np.testing.assert_array_equal(both(), alone)


@pytest.mark.parametrize("name", PRODUCTS)
@settings(max_examples=8)
@given(choosers)
def test_a_product_in_blas_equals_its_op(name, chooser):
    with pytest.MonkeyPatch.context() as patch:
        for constant, value in {"TAKES_LARGE": True, "_LARGE": 1, "_THIN": 1}.items():
            patch.setattr(blas, constant, value)
        check = run_check(f"{name} kernel", chooser)
    assert check.passed, str(check)


@pytest.mark.parametrize(
    "shape", [(2200, 20, 300), (50, 600, 530), (5, 300, 1030), (2, 304, 528), (22, 70, 40)]
)
def test_products_past_one_block(shape):
    (n, i, o), rng = shape, np.random.default_rng(0)
    x, weight, dy = (rng.integers(-3, 4, s).astype(np.float32) for s in [(n, i), (i, o), (n, o)])
    dweight = weight.copy()
    np.testing.assert_array_equal(ops.linear(x, weight, dy[0]), x @ weight + dy[0])
    np.testing.assert_array_equal(ops.linear_backward(dy, x, weight, dweight, None), dy @ weight.T)
    np.testing.assert_array_equal(dweight, weight + x.T @ dy)


def test_the_result_is_the_same_whether_or_not_the_helpers_come():
    x, weight = np.random.default_rng(0).standard_normal((2, 300, 300), np.float32)
    with sharing.team(3, lambda *_: None):
        alone = ops.linear(x, weight, None)
    with Workers(3) as workers, workers.team():
        for _ in range(20):
            np.testing.assert_array_equal(ops.linear(x, weight, None), alone)


def meet(part, parts, counts):
    """Part 0 cannot end until another thread has done part 1, which then fails."""
    if part:
        sharing._write(counts, 0, 1)
        raise ValueError
    while not sharing._read(counts, 0):
        pass


def test_a_helper_does_its_part_and_its_failure_reaches_the_leader(monkeypatch):
    monkeypatch.setattr("minitrans_kernels.cpu.cache.folders", list)
    kernel = sharing.shared_kernel(jit.BOARD)(meet)
    before = threading.active_count()
    with Workers(2) as workers, workers.team(), pytest.raises(RuntimeError, match="part"):
        kernel(2, np.zeros((1, 1), np.int64))
    assert threading.active_count() == before


def test_spare_threads_join_teams_and_a_team_can_still_map():
    with Workers(6) as workers:
        assert workers.map(lambda _: len(sharing.own.board), "ab") == [3, 3]
        with workers.team():
            assert workers.map(str.upper, "abc") == list("ABC")
