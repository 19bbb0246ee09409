"""Ops against hand-worked values and naive loops."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_allclose, assert_array_equal

from minitrans import Packing, Sequences, ops, use_kernels
from minitrans.ops import Window, updates
from minitrans.ops.attention import one_head
from minitrans.ops.ctc import best_path
from tests.support.toys import draws


@pytest.fixture(params=[True, False], ids=["kernels", "plain"])
def _both_paths(request):
    with use_kernels(request.param):
        yield


def f32(values):
    return np.array(values, np.float32)


@pytest.mark.usefixtures("_both_paths")
class TestFloat32:
    def test_layer_norm_far_from_zero(self):
        y = ops.layer_norm(f32([[10000, 10001, 10002, 10003]]), f32([1] * 4), f32([0] * 4), 0)
        assert_allclose(y[0], np.array([-1.5, -0.5, 0.5, 1.5]) / 1.25**0.5, rtol=1e-6)

    def test_rms_norm(self):
        assert_allclose(ops.rms_norm(f32([[3, 4]]), f32([1, 1]), 0), [[0.848528, 1.131371]], 1e-6)

    def test_label_smoothing(self):
        losses = ops.cross_entropy(np.log(f32([[0.7, 0.1, 0.1, 0.1]])), np.array([0]), 0.1)
        assert_allclose(losses, [0.502618], 1e-5)

    def test_huge_logits(self):
        logits, targets = f32([[1e4, -1e4, 0], [-1e4, 1e4, 1e4]]), np.array([1, 2])
        assert_allclose(ops.cross_entropy(logits, targets), [2e4, np.log(2)], atol=1e-3)
        dlogits = ops.cross_entropy_backward(f32([1, 1]), logits, targets)
        assert_allclose(dlogits, [[1, -1, 0], [0, 0.5, -0.5]], atol=1e-6)

    def test_repeated_ids_add(self):
        dtable = ops.scatter_rows(f32([[1], [2], [4]]), np.array([5, 5, 5]), 6)
        assert_array_equal(dtable[:, 0], [0, 0, 0, 0, 0, 7])

    def test_a_query_without_keys_gets_zeros(self):
        q, k = f32(np.ones((4, 2))), f32(np.ones((3, 2)))
        layout = Packing([2, 2]), Packing([3, 0]), 1, False
        assert_allclose(ops.attention(q, k, k, *layout)[:, 0], [1, 1, 0, 0], rtol=1e-6)
        assert all(np.isfinite(g).all() for g in ops.attention_backward(q, q, k, k, *layout))

    def test_dropout_is_unbiased_and_blind_to_sharding(self):
        x = f32(np.ones((500, 200)))
        y = ops.dropout(x, 0.25, 7, 0)
        assert y.mean() == pytest.approx(1, abs=0.01)
        assert abs(np.corrcoef(y.ravel(), ops.dropout(x, 0.25, 8, 0).ravel())[0, 1]) < 0.02
        assert_array_equal(ops.dropout(x[123:], 0.25, 7, 123), y[123:])


def test_sinusoids():
    found = ops.sinusoids(np.array([1]), 4, np.zeros(0))
    assert_allclose(found, [[0.841471, 0.540302, 0.01, 0.99995]], atol=1e-6)


@given(draws)
def test_rotary_scores_depend_on_distance_alone(d):
    x, gap = d.normal(2, 6), d.size(0, 300)

    def score(first):
        q, k = ops.rotate(x, *ops.rotary_angles(np.array([first, first + gap]), 6, x))
        return q @ k

    assert score(d.size(1, 1000)) == pytest.approx(score(0), abs=1e-9)


@given(draws)
def test_attention_equals_a_loop(d):
    packing, heads, w, causal = d.packing(), d.size(1, 3), d.size(), d.flag()
    q, k, v = d.normal(3, packing.tokens, heads * w)
    wanted = np.zeros_like(q)
    for i, h in itertools.product(range(packing.tokens), range(heads)):
        s, head = packing.owners[i], slice(h * w, (h + 1) * w)
        seen = slice(packing.offsets[s], i + 1 if causal else packing.offsets[s + 1])
        powers = np.exp(k[seen, head] @ q[i, head] / w**0.5)
        wanted[i, head] = powers @ v[seen, head] / powers.sum()
    assert_allclose(ops.attention(q, k, v, packing, packing, heads, causal), wanted, atol=1e-12)


@given(draws)
def test_convolution_equals_a_loop(d):
    window, packing = d.window(), d.packing(shortest=0, longest=14)
    x, weight, bias = d.normal(packing.tokens, 3), d.normal(window.kernel, 3, 2), d.normal(2)
    reach, wanted = (window.kernel - 1) * window.dilation, []
    zeros = {"causal": (reach, 0), "centred": (reach // 2, reach - reach // 2), "none": (0, 0)}
    for rows in packing.split(x):
        padded = np.pad(rows, (zeros[window.padding], (0, 0)))
        for t in range(0, len(padded) - reach, window.stride):
            wanted.append(
                bias + sum(padded[t + j * window.dilation] @ w for j, w in enumerate(weight))
            )
    for dtype in (np.float32, np.float64):
        found = ops.convolve(*(a.astype(dtype) for a in (x, weight, bias)), packing, window)
        assert_allclose(found, np.reshape(wanted, (-1, 2)), atol=100 * np.finfo(dtype).eps)


def test_holes_compute_the_strided_network_densely():
    x, (first, second) = np.arange(40.0).reshape(20, 2) ** 0.5, np.arange(24.0).reshape(2, 3, 2, 2)

    def network(stride, dilation):
        h = ops.convolve(x, first, None, Packing([20]), Window(3, 1, "none", stride))
        return ops.convolve(h, second, None, Packing([len(h)]), Window(3, dilation, "none"))

    assert_allclose(network(1, 2)[::2], network(2, 1))


@given(draws)
def test_ctc_equals_the_sum_over_paths(d):
    target, log_probs = d.ids(d.size(0, 2), 3, 1).tolist(), ops.log_softmax(d.normal(4, 3))
    total, posterior = 0, np.zeros((4, 3))
    for path in itertools.product(range(3), repeat=4):
        if [token for token, _ in itertools.groupby(path) if token] == target:
            total += (chance := np.exp(log_probs[range(4), path].sum()))
            posterior[range(4), path] += chance
    losses, found = ops.ctc(log_probs, Packing([4]), Sequences.of([target]))
    assert_allclose(losses, [-np.log(total)])
    assert_allclose(found, posterior / total, atol=1e-12)


@given(draws)
def test_the_best_ctc_path_is_the_likeliest_that_spells_the_target(d):
    targets = [d.ids(d.size(0, 2), 3, 1).tolist() for _ in range(2)]
    slots = Packing([d.size(3, 5) for _ in targets])
    log_probs = ops.log_softmax(d.normal(slots.tokens, 3))
    found = slots.split(best_path(log_probs, slots, Sequences.of(targets)))
    for path, target, own in zip(found, targets, slots.split(log_probs), strict=True):
        paths = itertools.product(range(3), repeat=len(own))
        spelling = [p for p in paths if [t for t, _ in itertools.groupby(p) if t] == target]
        assert tuple(path) == max(spelling, key=lambda p, own=own: own[range(len(p)), p].sum())


@given(draws)
def test_packed_attention_is_one_head_for_each_head_and_sequence(d):
    queries, heads, w, causal = d.packing(), d.size(1, 3), d.size(), d.flag()
    keys = Packing(queries.lengths + d.ids(len(queries), 3))
    (q, dy), (k, v) = d.normal(2, queries.tokens, heads * w), d.normal(2, keys.tokens, heads * w)
    y = ops.attention(q, k, v, queries, keys, heads, causal)
    dq, dk, dv = ops.attention_backward(dy, q, k, v, queries, keys, heads, causal)
    for s, h in itertools.product(range(len(queries)), range(heads)):
        n, m = (
            np.s_[p.offsets[s] : p.offsets[s + 1], h * w : (h + 1) * w] for p in (queries, keys)
        )
        wanted, backward = one_head(q[n], k[m], v[m], causal)
        for ours, bare in zip((y[n], dq[n], dk[m], dv[m]), (wanted, *backward(dy[n])), strict=True):
            assert_allclose(ours, bare, atol=1e-12)


def test_ctc_of_two_uniform_slots():
    losses, _ = ops.ctc(np.log(np.full((2, 2), 0.5)), Packing([2]), Sequences.of([[1]]))
    assert_allclose(np.exp(-losses), [0.75])


def test_monotonic_attention_at_even_odds():
    assert_allclose(ops.monotonic_step(np.full((1, 3), 0.5), np.eye(1, 3)), [[0.5, 0.25, 0.125]])


@pytest.mark.parametrize("shape", [(8, 32), (32, 8)])
def test_muon_follows_its_equation_and_flattens_the_singular_values(shape):
    g = np.random.default_rng(0).standard_normal(shape)
    u, s, vt = np.linalg.svd(g / np.linalg.norm(g), full_matrices=False)
    for _ in range(5):
        s = 3.4445 * s - 4.775 * s**3 + 2.0315 * s**5
    assert_allclose(updates.orthogonalize(g), u * s @ vt, atol=1e-6)
    assert 0.6 < s.min() <= s.max() < 1.3
