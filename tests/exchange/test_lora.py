"""Adapters start as nothing, are all that learns, and merge into the plain model."""

from hypothesis import given, settings
from numpy.testing import assert_allclose, assert_array_equal

from minitrans.layers import Run
from minitrans.methods.lora import add_lora, merge_lora
from minitrans.study.cases.models import small_batch
from minitrans.training.optimizer import Optimizer
from tests.support.toys import draws, random_model


@settings(max_examples=8)
@given(draws)
def test_tuned_adapters_merge_into_the_plain_model(d):
    model = random_model(d, arch=d.choice(["transformer", "bytenet"]))
    batch, plain = small_batch(d, model), model.copy()
    add_lora(model, rank=2)
    assert_allclose(model(batch, Run())[0], plain(batch, Run())[0], atol=1e-12)

    run = Run(model.zero_grads())
    model.objective()(model, batch, run)[1](1.0)
    Optimizer(model).step(run.grads.flat)
    assert {name.rsplit(".", 1)[1] for name in run.grads} == {"lora_a", "lora_b"}
    for name, value in plain.weights.items():
        assert_array_equal(model.weights[name], value)

    tuned = model(batch, Run())[0]
    assert (tuned != plain(batch, Run())[0]).any()
    merge_lora(model)
    assert list(model.zero_grads()) == list(plain.weights)
    assert_allclose(model(batch, Run())[0], tuned, atol=1e-10)
