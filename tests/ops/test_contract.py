"""Bad arguments get the same error on every back end, before a kernel runs."""

import numpy as np
import pytest

from minitrans import InputError, Packing, Sequences, ops, use_kernels
from minitrans.layers import CrossAttention, Embedding, LearnedPositions, Linear, Run, Sequential
from minitrans.ops import Window

P = Packing([3])
MISTAKES = {
    r"weight has shape \(3, 2\), but must have \(4, o\)": lambda a: ops.linear(
        a(3, 4), a(3, 2), None
    ),
    r"x has shape \(4,\)": lambda a: ops.linear(a(4), a(4, 2), None),
    "weight is float64, but x is float32": lambda a: ops.linear(
        a(3, 4), a(4, 2).astype(float), None
    ),
    "x is int32": lambda a: ops.relu(a(3).astype(np.int32)),
    "must be arrays": lambda a: ops.relu([1.0]),
    "y has shape": lambda a: ops.relu_backward(a(3), a(4)),
    "id 3 is outside the range 0 to 2": lambda a: ops.gather_rows(a(3, 4), np.array([0, 3])),
    "id -1 is outside": lambda a: ops.cross_entropy(a(1, 4), np.array([-1])),
    "2 ids for 3 rows": lambda a: ops.gather_rows_backward(a(3, 4), np.array([0, 1]), a(2, 4)),
    "array of integers": lambda a: ops.cross_entropy(a(1, 4), np.array([1.0])),
    "does not fit the keys": lambda a: ops.attention(a(3, 4), a(2, 4), a(2, 4), P, P, 1, False),
    "does not fit the queries": lambda a: ops.attention(a(2, 4), a(3, 4), a(3, 4), P, P, 1, False),
    "heads must divide": lambda a: ops.attention(a(3, 4), a(3, 4), a(3, 4), P, P, 3, False),
    "a key a query": lambda a: ops.attention(a(3, 4), a(2, 4), a(2, 4), P, Packing([2]), 1, True),
    "twice the number of angles": lambda a: ops.rotate(a(3, 6), a(3, 2), a(3, 2)),
    "does not fit the convolution": lambda a: ops.convolve(a(2, 4), a(2, 4, 1), None, P, Window(2)),
    "k is out of range": lambda a: ops.top_k(a(3, 4), 5),
    "dropout rate": lambda a: ops.dropout(a(3, 4), 1.0, 0, 0),
    "more slots": lambda a: ops.ctc(a(3, 4), P, Sequences.of([[1, 1, 2]])),
    "three gates": lambda a: ops.gru_step(a(3, 4), a(3, 4), a(3, 2)),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_every_back_end_gives_the_same_error(message, cupy):
    messages = set()
    for xp, kernels in [(np, True), (np, False), (cupy, False)]:
        with use_kernels(kernels), pytest.raises(InputError, match=message) as error:
            MISTAKES[message](lambda *shape, xp=xp: xp.zeros(shape, np.float32))
        messages.add(str(error.value))
    assert len(messages) == 1


def test_devices_do_not_mix(cupy):
    with pytest.raises(InputError, match="different devices"):
        ops.linear(cupy.zeros((2, 2)), np.zeros((2, 2)), None)


def test_strided_and_read_only_arrays_work():
    x = np.arange(24, dtype=np.float32).reshape(4, 6)
    x.flags.writeable = False
    np.testing.assert_allclose(ops.linear(x[:, ::2], x[:3, ::-1], None), x[:, ::2] @ x[:3, ::-1])
    np.testing.assert_allclose(ops.dot_rows(x, table=x), x @ x.T)


X = np.zeros((3, 4), np.float32)


@pytest.mark.parametrize(
    ("message", "mistake"),
    [
        ("id -1", lambda: Embedding(5, 2).initialize()(np.array([-1]), Run())),
        ("id 5", lambda: Embedding(5, 2).initialize()(np.array([5]), Run())),
        ("initialize", lambda: Linear(4, 2)(X, Run())),
        ("needs gradients", lambda: Sequential(Linear(4, 4)).initialize()(X, Run())[1](X)),
        ("encoder's output", lambda: CrossAttention(4, 2).initialize()(X, Run())),
        ("2 learned positions", lambda: LearnedPositions(2, 4).initialize()(X, Run())),
        (
            "holds 2 tokens",
            lambda: LearnedPositions(9, 4).initialize()(X, Run(packing=Packing([2]))),
        ),
        ("whole numbers", lambda: Packing([2, -1])),
        ("whole numbers", lambda: Packing([2**62] * 4 + [3])),
        ("stride", lambda: Window(3, stride=2)),
        ("the limit is", lambda: Linear(60_000, 60_000).initialize()),
    ],
)
def test_layers_name_their_mistakes(message, mistake):
    with pytest.raises(InputError, match=message):
        mistake()
