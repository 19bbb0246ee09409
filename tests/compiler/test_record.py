"""What can be recorded gives NumPy's result in one call, and what mixes tokens is refused."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from minitrans import Packing, ops
from minitrans.compiler import UnrecordableError, record
from minitrans.compiler.program import Program
from minitrans.decoding.fused import FusedStepper

RNG = np.random.default_rng(0)
TABLE = RNG.standard_normal((5, 12), np.float32)
MATRIX = RNG.standard_normal((12, 12), np.float32)
VECTOR = RNG.standard_normal(12, np.float32)


def written_through_a_view(x):
    y = x.copy()
    half = y[:, :6]
    half *= 2
    y[:, 6:8] = 0
    y[..., 8:] += half[:, :4]
    return y + x


def added_in_place_under_another_name(x):
    y = x
    y += 1
    return x * y


def heads(x):
    return x.reshape(len(x), 3, -1)


FUNCTIONS = [
    lambda x: 2 - x / (1 + VECTOR**2) * VECTOR[0],
    lambda x: np.exp(-abs(x)) + np.log(x * x + 1) + np.sqrt(np.square(x)) + abs(x) ** 1.5,
    lambda x: np.sin(x) * np.cos(x) + np.floor(x) + np.sign(x) + np.logaddexp(x, 0),
    lambda x: np.where((x > 0) & ~(x >= 1) | (x != x), x, 0.1 * x) + x * ((x < 0) + (x <= 1)),
    lambda x: x.clip(-0.5, 0.5) + np.clip(x, None, 0) + np.minimum(x, VECTOR),
    lambda x: (x - x.mean(-1, keepdims=True)) / x.std(axis=1, keepdims=True),
    lambda x: x / np.linalg.norm(x, axis=1, keepdims=True) - x.min(axis=1)[:, None],
    lambda x: (heads(x) * heads(x).max(axis=1, keepdims=True) + VECTOR[:4]).reshape(x.shape),
    lambda x: ops.softmax(heads(x)).swapaxes(1, 2).reshape(-1, 12),
    lambda x: heads(x).transpose(0, 2, 1).sum(axis=(1, 2))[:, None] * np.ones_like(x),
    lambda x: x @ MATRIX + x @ MATRIX.T + (x @ VECTOR)[:, None] + x[:, ::2] @ MATRIX[::2],
    lambda x: np.concatenate(np.split(x, 2, axis=-1)[::-1], axis=1) + np.roll(x, 1, axis=1),
    lambda x: np.stack([x[:, 0], x[:, 5]], axis=1).repeat(6, axis=1) + x[:, [0] * 12],
    lambda x: (x > 0).astype(x.dtype) + (x > 0).sum(axis=1, keepdims=True).astype(x.dtype),
    lambda x: ops.layer_norm_relu(ops.silu(x), VECTOR, VECTOR, 1e-5),
    lambda x: ops.power_norm(x, VECTOR, VECTOR, VECTOR**2, 1e-5),
    lambda x: x,
    written_through_a_view,
    added_in_place_under_another_name,
]


def recorded(function):
    return record(lambda _, inputs: [function(ops.gather_rows(TABLE, inputs.ids))])


@pytest.mark.parametrize("function", FUNCTIONS)
def test_array_arithmetic_runs_in_one_call(function):
    ids = np.array([[0, 1], [2, 3], [4, 4]])
    found = FusedStepper(Program(recorded(function))).feed(ids)
    assert_allclose(found, function(TABLE[ids[:, -1]]), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.cumsum(axis=0),
        lambda x: x - x.mean(axis=0),
        lambda x: x - x.mean(),
        lambda x: x / len(x),
        lambda x: x if len(x) < 5000 else 2 * x,
        lambda x: np.roll(x, 2, axis=0),
        lambda x: np.roll(x, 24),
        lambda x: np.flip(x),
        lambda x: x[::-1],
        lambda x: x.cumsum(),
        lambda x: np.sort(x, 0),
        lambda x: np.sort(x, axis=None),
        lambda x: x.argmax(),
        lambda x: np.take_along_axis(x, x.argsort(), axis=0),
        lambda x: np.einsum("td,se->td", x, x),
        lambda x: np.einsum("td,te->de", x, x),
        lambda x: np.fmod(x, len(x)),
        lambda x: np.fmod(x, np.arange(1, len(x) + 1)[:, None]),
        lambda x: np.maximum.accumulate(x),
        lambda x: x[:1000],
        lambda x: x[..., :5, :],
        lambda x: x + x[:, 0],
        lambda x: x.reshape(-1, 6),
        lambda x: np.concatenate([x, x]),
        lambda x: x.swapaxes(0, 1),
        lambda x: x @ x.T @ x,
        lambda x: x + np.arange(len(x), dtype=x.dtype)[:, None],
        lambda x: x if (x > 0).any() else -x,
        lambda x: x * float(RNG.random()),
        lambda x: np.asarray(x),
        lambda x: ops.gather_rows(x, np.arange(len(x))),
        lambda x: ops.attention(x, x, x, *[Packing([len(x)])] * 2, 1, True),
    ],
)
def test_what_could_mix_tokens_is_refused(function):
    with pytest.raises(UnrecordableError):
        recorded(function)


def test_a_function_that_no_back_end_has_is_refused_by_name():
    with pytest.raises(UnrecordableError, match=r"np\.argsort"):
        recorded(np.argsort)


def test_a_refusal_names_the_cause_and_the_layer():
    class Summed:
        def forward(self, x):
            return np.roll(x, 1, axis=0)

    with pytest.raises(UnrecordableError, match=r"np\.roll along the tokens, in .*Summed\.forward"):
        recorded(Summed().forward)


def test_a_record_holds_only_what_its_output_needs_and_the_weights_themselves():
    found = recorded(lambda x: (ops.relu(x), ops.linear(x, MATRIX, None))[1])
    assert [call.op for call in found.calls] == ["ids", "gather_rows", "linear"]
    assert found.calls[-1].arguments[1] is MATRIX
