"""Hooks by path, in a pass, a trace and decoding, and backward passes that skip the parameters."""

import random
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from minitrans import InputError, trace, train
from minitrans.decoding.stepper import stepper_for
from minitrans.layers import NO_GRADS, Linear, Run, Sequential, Tanh
from minitrans.methods.lora import add_lora
from minitrans.study.cases.draw import Draw
from minitrans.study.cases.models import small_batch, small_model
from tests.support.toys import PAIRS, STEPWISE, TEXT, TINY, reviews

KINDS = STEPWISE | {"ensemble": {"ensemble": 2}}


def model_and_batch(**settings):
    d = Draw(random.Random(0))
    model = small_model(d, **settings).initialize()
    model.weights.flat[:] += 0.1 * d.normal(len(model.weights.flat))
    return model, small_batch(d, model)


def last_norm_or_linear(model):
    kinds = "Linear", "LayerNorm", "RMSNorm"
    return [path for path, layer in model.layers().items() if type(layer).__name__ in kinds][-1]


def test_a_path_names_the_same_layer_in_a_copy_and_in_a_fused_loss():
    model, batch = model_and_batch()
    for path in "", "encoder", "decoder.blocks.0.attention.branch.query", "decoder.head":
        layer = model.layers()[path]
        losses = [
            each.objective()(each, batch, Run(NO_GRADS).hooked(name, np.zeros_like))[0]
            for each, name in [(model, layer), (model.copy(), path)]
        ]
        assert losses[0] == losses[1] != model.objective()(model, batch, Run(NO_GRADS))[0], path
    assert losses[0] == pytest.approx(len(batch.targets) * np.log(7))  # the head gave zeros


def test_wrong_hooks_are_refused():
    model, batch = model_and_batch()
    with pytest.raises(InputError, match=r"path 'decoder\.hed'; 'decoder\.head' is nearest"):
        model(batch, Run().hooked("decoder.hed", print))
    with pytest.raises(InputError, match="a layer or its path, not a int"):
        Run().hooked(3, print)
    with pytest.raises(InputError, match="must be a function"):
        Run().hooked("decoder", np.zeros(3))
    with pytest.raises(InputError, match="must be a dict"):
        trace(model, batch, hooks=[print])
    model.decoder.dropout = Tanh()
    with pytest.raises(InputError, match="Tanh has no path"):
        model(batch, Run().hooked("decoder.dropout", print))


def test_a_trace_follows_its_hooks():
    model, batch = model_and_batch()
    record = trace(model, batch, hooks={"encoder": (np.ones_like, np.zeros_like)})
    assert_array_equal(record["decoder.blocks.0.cross.branch.value"].input, 1)
    assert_array_equal(record["encoder"].output, trace(model, batch)["encoder"].output)
    assert not record["encoder.embed"].doutput.any()


@pytest.mark.parametrize("kind", [*KINDS, "lora", "encoder", "nat"])
def test_an_activation_s_gradient_is_the_same_without_the_parameters(kind):
    model, batch = model_and_batch(**KINDS.get(kind, {} if kind == "lora" else {"arch": kind}))
    if kind == "lora":
        add_lora(model, 2)
    path, seen = next(path for path in model.layers() if path.endswith("embed")), []
    for run in Run(), Run(model.zero_grads()):
        model.objective()(model, batch, run.hooked(path, gradient=seen.append))[1](1.0)
    assert seen[0].any()
    assert_array_equal(*seen)


def test_no_buffer_is_made_for_the_parameters():
    layer, x = Sequential(Linear(500, 500), Tanh()).initialize(dtype=float), np.ones((1, 500))
    tracemalloc.start()
    dx = layer(x, Run(NO_GRADS))[1](x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < layer.weights.flat.nbytes / 10
    assert_array_equal(dx, layer(x, Run(layer.zero_grads()))[1](x))


@pytest.mark.parametrize("kind", KINDS)
def test_hooked_steps_equal_the_hooked_pass(kind):
    model, batch = model_and_batch(**KINDS[kind])
    batch = batch.shard(0, 1)
    paths = [path for path in model.layers() if path.endswith(("pattern", "embed"))]
    hooks = dict.fromkeys([*paths, last_norm_or_linear(model)], lambda y: 0.5 * y)
    wanted = model(batch, Run().with_hooks(hooks))[0]
    assert not np.allclose(wanted, model(batch, Run())[0])
    stepper = stepper_for(model, batch.source, hooks=hooks)
    found = np.concatenate([stepper.feed(np.array([[i]])) for i in batch.inputs.ids])
    assert_allclose(np.exp(found), np.exp(wanted), rtol=1e-3, atol=1e-5)


def favouring(token):
    return lambda logits: logits + 100 * (np.arange(logits.shape[1]) == token)


def test_hooks_steer_generate(tmp_path):
    trained = train(TEXT, tmp_path / "run", task="lm", arch="transformer", threads=1, **TINY)
    before = trained.generate("the", 4)
    hooks = {"decoder.head": favouring(trained.codec.target.encode("z")[0])}
    assert trained.generate("the", 4, hooks=hooks) == "zzzz"
    assert trained.generate("the", 4, hooks=hooks, beam=2) == "zzzz"
    assert trained.generate("the", 4, hooks=hooks, samples=2) == ["zzzz", "zzzz"]
    assert "".join(trained.generating("the", 4, hooks=hooks)) == "zzzz"
    assert trained.generate("the", 4) == before != "zzzz"
    with pytest.raises(InputError, match='hook "decoder"'):
        trained.generate("the", 4, hooks={"": print})
    with pytest.raises(InputError, match="evaluate takes no hooks"):
        trained.evaluate(TEXT, hooks=hooks)


@pytest.mark.parametrize("arch", ["transducer", "nat"])
def test_hooks_steer_translate(tmp_path, arch):
    trained = train(PAIRS, tmp_path / "run", arch=arch, threads=1, **TINY)
    hooks = {"decoder": favouring(trained.codec.target.encode("F")[0])}
    assert set(trained.translate("abc", hooks=hooks)) == {"F"}


@pytest.mark.parametrize("settings", [{"task": "labels"}, {"arch": "transformer"}], ids=str)
def test_hooks_choose_a_label(tmp_path, settings):
    trained = train(reviews(40), tmp_path / "run", steps=2, threads=1, quiet=True, **settings)
    for label in trained.labels:
        hooks = {"decoder.head": favouring(trained.codec.target.encode(label)[0])}
        assert trained.translate("we open the river", hooks=hooks) == label
