import numpy as np
import pytest
from hypothesis import given, settings

from minitrans import Packing, ops
from minitrans.layers import (
    Convolution,
    LayerNorm,
    Linear,
    PreNormResidual,
    Run,
    SelfAttention,
    Sequential,
)
from minitrans.models.bytenet import ReluBranch, dilations, multiplicative_branch
from minitrans.models.objective import TeacherForcing
from minitrans.ops import Window
from minitrans.study import example_gradients, jacobian, receptive_field, saliency, trace
from minitrans.study.cases.models import small_batch
from tests.support.toys import draws, random_model


@settings(max_examples=5)
@given(draws)
def test_a_trace_sees_every_layer_and_changes_nothing(d):
    model = random_model(d)
    batch, run = small_batch(d, model), Run(model.weights.zeros_like())
    loss, backward = TeacherForcing()(model, batch, run)
    backward(1 / len(batch.targets))
    record = trace(model, batch)
    assert set(record) == set(model.layers())
    assert record.loss == pytest.approx(loss / len(batch.targets))
    np.testing.assert_allclose(record.grads.flat, run.grads.flat, atol=1e-12)
    assert all(call.doutput.shape == call.output.shape for call in record.values())

    cross = record["decoder.blocks.0.cross.branch"]
    longest = batch.inputs.packing.longest, batch.source.packing.longest
    assert cross.weights.shape == (len(batch), model.config.heads, *longest)
    np.testing.assert_allclose(ops.softmax(cross.scores), cross.weights)
    np.testing.assert_allclose(ops.softmax_backward(cross.dweights, cross.weights), cross.dscores)


def test_every_architecture_can_be_traced(runs, arch):
    trained = runs(arch)
    record = trace(trained.model, trained.batch(PAIR))
    assert record["encoder.embed"].doutput.any()
    assert isinstance(record["decoder.head"].dinput, np.ndarray)


PAIR = [("abc", "CBA"), ("fedc", "CDEF")]


def test_the_jacobian_of_a_linear_layer_is_its_weight():
    layer = Linear(3, 2).initialize(dtype=np.float64)
    found = jacobian(layer, np.ones((2, 3)))
    np.testing.assert_array_equal(found, np.einsum("ab,io->aobi", np.eye(2), layer.weight.value))


def test_the_jacobian_of_causal_attention_is_lower_triangular():
    layer = SelfAttention(4, 3, 2, causal=True).initialize(dtype=np.float64)
    found = jacobian(layer, np.random.default_rng(0).standard_normal((4, 4)))
    np.testing.assert_array_equal(found.any(axis=(1, 3)), np.tri(4, dtype=bool))


@settings(max_examples=5)
@given(draws)
def test_the_examples_gradients_add_up_to_the_batch_s(d):
    model = random_model(d)
    batch = small_batch(d, model)
    total = sum(grads.flat for grads in example_gradients(model, batch))
    np.testing.assert_allclose(
        total / len(batch.targets), trace(model, batch).grads.flat, atol=1e-12
    )


@pytest.mark.parametrize("name", ["transformer", "bytenet", "rnn"])
def test_saliency_is_the_gradient_of_each_token_at_the_source_embeddings(runs, name):
    model, batch = runs(name).model, runs(name).batch([("fedc", "CDEF")])
    found, logits = saliency(model, batch), model(batch, Run())[0]
    for t, row in enumerate(found):
        dlogits = ops.cross_entropy_backward(np.eye(5, dtype=np.float32)[t], logits, batch.targets)
        wanted = np.linalg.norm(trace(model, batch, dlogits)["encoder.embed"].doutput, axis=1)
        np.testing.assert_allclose(row, wanted, rtol=0.01)


@given(draws)
def test_the_receptive_field_is_exactly_the_inputs_with_a_gradient(d):
    windows, length = [d.window() for _ in range(d.size(1, 3))], d.size(1, 40)
    field, run = receptive_field(windows), Run()
    stack = Sequential(
        *(Convolution(2, 2, w.kernel, w.dilation, w.padding, w.stride) for w in windows)
    )
    stack.initialize(d.seed, np.float64)
    outputs = len(stack(d.normal(length, 2), run)[0])
    assert outputs == field.output_length(length)
    reached = jacobian(stack, d.normal(length, 2)).any(axis=(1, 3))
    for position in range(outputs):
        assert field.inputs(position, length).tolist() == np.flatnonzero(reached[position]).tolist()


@settings(max_examples=8)
@given(draws)
def test_the_field_of_residual_blocks_is_exact(d):
    kind, padding = d.choice([ReluBranch, multiplicative_branch]), d.choice(["causal", "centred"])
    branches = [kind(24, d.size(2, 3), d.size(1, 4), padding) for _ in range(2)]
    stack = Sequential(*(PreNormResidual(branch, LayerNorm(48)) for branch in branches))
    stack.initialize(d.seed, np.float64)
    y, backward = stack(d.normal(20, 48), Run(stack.weights.zeros_like(), Packing([20])))
    position = d.size(0, 19)
    dx = backward(d.normal(*y.shape) * (np.arange(20) == position)[:, None])
    assert (
        receptive_field(stack).inputs(position, 20).tolist()
        == np.flatnonzero(dx.any(axis=1)).tolist()
    )


def test_published_receptive_fields():
    assert [receptive_field(Window(3, r) for r in dilations(n)).size for n in (5, 30)] == [63, 373]
    assert receptive_field([(3, 2, 1)]).output_length(7) == 3
    vgg = [layer for n in (2, 2, 3, 3, 3) for layer in [(3, 1, 1)] * n + [(2, 1, 2)]]
    assert (receptive_field(vgg).size, receptive_field(vgg).jump) == (212, 32)
    assert [receptive_field([*vgg, (k, 1, 1)]).size for k in (7, 4)] == [404, 308]
