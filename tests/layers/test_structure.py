"""What a layer holds is what runs, is trained and is copied."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from minitrans import Batch, InputError, Sequences, check_layer, ops
from minitrans.layers import (
    Dropout,
    FeedForward,
    Layer,
    LayerNorm,
    Linear,
    ReLU,
    Run,
    SelfAttention,
    Sequential,
    Softmax,
    Tanh,
)
from minitrans.models import Model, ModelConfig, Vocabulary, build_model
from minitrans.training.optimizer import Optimizer

X = np.random.default_rng(0).standard_normal((5, 4))
BATCH = Batch.of_pairs(Sequences.of([[3, 4, 1], [5, 1]]), Sequences.of([[4, 1], [6, 5, 3, 1]]))


def tiny(**settings):
    config = ModelConfig(**{"width": 4, "layers": 1, "heads": 2, "dropout": 0.1} | settings)
    return build_model(config, Vocabulary(7, 7)).initialize(dtype=np.float64)


def gradients(model, run=None):
    run = run or Run(model.zero_grads(), training=True)
    model.objective()(model, BATCH, run)[1](1.0)
    return run.grads


class Doubled(Linear):
    def forward(self, x, run):
        y, backward = super().forward(x, run)
        return 2 * y, lambda dy: backward(2 * dy)


def test_feed_forward_obeys_a_subclass_and_another_activation():
    layer = FeedForward(4, 3)
    layer.up, layer.activation = Doubled(4, 3), Tanh()
    w = layer.initialize(dtype=np.float64).weights
    assert_allclose(layer(X, Run())[0], np.tanh(2 * X @ w["up.weight"]) @ w["down.weight"])
    assert check_layer(layer, X)


@pytest.mark.parametrize("settings", [{}, {"positions": "rotary"}, {"arch": "bytenet"}])
@pytest.mark.parametrize("kind", [Linear, LayerNorm, ReLU, Dropout, Softmax, Sequential])
@pytest.mark.parametrize("where", ["class", "instance"])
def test_no_parent_bypasses_a_patched_child(settings, kind, where, monkeypatch):
    model, called, written = tiny(**settings), set(), kind.forward
    fused = gradients(model)
    children = {layer for layer in model.layers().values() if isinstance(layer, kind)}

    def forward(layer, x, run):
        y, backward = written(layer, x, run)
        return y, lambda dy: called.add(layer) or backward(dy)

    if where == "class":
        monkeypatch.setattr(kind, "forward", forward)
    else:
        for child in children:
            child.forward = forward.__get__(child)
    assert_allclose(gradients(model).flat, fused.flat, atol=1e-12)
    assert called == children


def test_layers_in_dicts_and_nested_lists_are_found():
    class Holder(Layer):
        def __init__(self):
            self.parts = {"a": Linear(1, 2, bias=False), "b": [[Linear(2, 3, bias=False)]]}

    assert list(Holder().initialize().weights) == ["parts.a.weight", "parts.b.0.0.weight"]


def test_a_sequential_s_layers_can_be_assigned_to():
    stack = Sequential(ReLU(), last=ReLU())
    stack[0] = stack.last = Tanh()
    assert_allclose(stack(X, Run())[0], np.tanh(np.tanh(X)))


def test_repack_keeps_the_old_weights_and_draws_the_new():
    model = tiny()
    before = {name: value.copy() for name, value in model.weights.items()}
    model.replace({model.decoder.norm: Sequential(model.decoder.norm, Linear(4, 4))})
    weights = model.repack(seed=1).weights
    assert_array_equal(weights["decoder.embed.table"], before["decoder.embed.table"])
    assert weights["decoder.norm.1.weight"].std() > 0.1
    assert gradients(model)["decoder.norm.1.weight"].any()


@pytest.mark.parametrize("settings", [{}, {"arch": "rnn"}, {"wiring": "full"}])
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_learns_and_leaves_the_original_alone(clone, settings):
    model = tiny(**settings)
    twin, before = clone(model), model(BATCH, Run())[0]
    assert_array_equal(twin(BATCH, Run())[0], before)
    Optimizer(twin).step(gradients(twin).flat)
    assert not np.allclose(twin(BATCH, Run())[0], before)
    assert_array_equal(model(BATCH, Run())[0], before)


@pytest.mark.parametrize("pattern", ["encoder", "*.embed, *.query", "decoder.blocks.0"])
def test_frozen_weights_have_no_gradient_or_state_and_the_others_keep_theirs(pattern):
    model = tiny()
    whole = gradients(model)
    grads = gradients(model.freeze(pattern))
    assert 0 < len(grads) < len(whole)
    for name, grad in grads.items():
        assert_allclose(grad, whole[name], atol=1e-12)
    before, optimizer = model.weights.flat.copy(), Optimizer(model)
    optimizer.step(grads.flat)
    assert optimizer.moments.shape[1] == len(grads.flat)
    assert_array_equal(model.weights.flat[len(grads.flat) :], before[len(grads.flat) :])
    assert (model.weights.flat != before).any()


def test_a_frozen_encoder_has_no_backward_pass(monkeypatch):
    calls, backward = [], ops.gather_rows_backward
    monkeypatch.setattr(ops, "gather_rows_backward", lambda *a: calls.append(a) or backward(*a))
    model = tiny().freeze("encoder")
    model.encoder.norm.forward = lambda x, run: (x, None)
    gradients(model)
    assert len(calls) == 1  # the target's embedding


def test_a_pattern_that_freezes_nothing_is_refused():
    with pytest.raises(InputError, match="freeze=encodr matches no parameter"):
        tiny().freeze("encodr")


def test_hooks_read_and_replace_outputs_gradients_and_patterns():
    layer, seen = SelfAttention(4, 2).initialize(dtype=np.float64), []
    run = Run(layer.zero_grads()).hooked(layer.query, seen.append, np.zeros_like)
    y, backward = layer(X, run.hooked(layer.pattern, lambda a: np.broadcast_to(np.eye(5), a.shape)))
    backward(np.ones_like(y))
    assert_allclose(seen[0], X @ layer.query.weight.value)
    assert_allclose(y, X @ layer.value.weight.value @ layer.out.weight.value)
    assert not run.grads["query.weight"].any()
    assert run.grads["value.weight"].any()


def test_hooks_refuse_a_wrong_shape():
    with pytest.raises(InputError, match=r"shape \(5, 4\)"):
        (layer := Tanh())(X, Run().hooked(layer, lambda y: y[0]))


def test_a_hook_outside_the_model_is_refused():
    model = tiny()
    twin, run = model.copy(), Run().hooked(model.decoder.norm, np.zeros_like)
    for call in (lambda: twin(BATCH, run), lambda: twin.encode(BATCH.source, run)):
        with pytest.raises(InputError, match=r"hooked decoder\.norm is not in this model"):
            call()
    with pytest.raises(InputError, match="hooked Tanh is not in this model"):
        model(BATCH, Run().hooked(Tanh(), np.zeros_like))


def test_a_hook_may_lie_in_another_part_or_on_a_layer_that_was_put_in_later():
    model, seen = tiny(), []
    model.decoder.dropout = Tanh()
    run = Run().hooked(model.decoder.norm, seen.append).hooked(model.decoder.dropout, seen.append)
    model.encode(BATCH.source, run)
    model(BATCH, run)
    assert len(seen) == 2


def test_a_patch_of_every_model_s_forward_is_given_the_logits(monkeypatch):
    written, widths = Model.forward, []

    def forward(model, batch, run):
        logits, backward = written(model, batch, run)
        widths.append(logits.shape[1])
        return logits, backward

    monkeypatch.setattr(Model, "forward", forward)
    gradients(tiny())
    assert widths == [7]
