"""The grader. An exercise is imported by its own test, so a typo in one stops no earlier one."""

import numpy as np
import pytest

from minitrans import Packing, check_function, check_layer

PACKING = Packing([7, 1, 3])


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def grade(check):
    if not check:
        pytest.fail(str(check), pytrace=False)


def grade_layer(layer):
    grade(check_layer(layer, normal(PACKING.tokens, 6), PACKING, causal=True, separate=True))


def test_01_linear():
    from e01_linear import Linear

    grade_layer(Linear(6, 4))
    grade_layer(Linear(6, 6))


def test_02_relu():
    from e02_relu import ReLU

    grade_layer(ReLU())


def test_03_softmax():
    import e03_softmax as yours

    def softmax(scores):
        p = yours.softmax(scores)
        return p, lambda dp: yours.softmax_backward(dp, p)

    grade(check_function(softmax, normal(3, 5)))
    grade(check_function(softmax, normal(4, 4)))


def test_04_cross_entropy():
    import e04_cross_entropy as yours

    def cross_entropy(logits, targets):
        losses = yours.cross_entropy(logits, targets)
        return losses, lambda dlosses: yours.cross_entropy_backward(dlosses, logits, targets)

    grade(check_function(cross_entropy, normal(4, 5), np.array([2, 0, 4, 2])))


def test_05_embedding():
    from e05_embedding import Embedding

    grade(check_layer(Embedding(5, 3), np.array([3, 0, 3, 1, 3, 4])))


def test_06_layer_norm():
    from e06_layer_norm import LayerNorm

    grade_layer(LayerNorm(6))


def test_07_attention():
    import e07_attention as yours

    def attention(q, k, v):
        return yours.attention(q, k, v), lambda dy: yours.attention_backward(dy, q, k, v)

    grade(check_function(attention, *normal(3, 5, 4)))
    grade(check_function(attention, *normal(3, 2, 3)))


def test_08_convolution():
    from e08_convolution import Convolution

    grade_layer(Convolution(6, 4, taps=3, dilation=2))
    grade_layer(Convolution(6, 6, taps=2, dilation=1))


def test_09_self_attention():
    from e09_self_attention import SelfAttention

    grade_layer(SelfAttention(6, heads=2))


def test_10_block():
    from e10_block import Block

    grade_layer(Block(6, heads=2, dilation=2))


def test_11_training():
    from train import answer, train

    model = train()
    questions = [f"{number:04}" for number in range(7, 10_000, 199)]
    assert np.mean([answer(model, question) == question[::-1] for question in questions]) > 0.95
