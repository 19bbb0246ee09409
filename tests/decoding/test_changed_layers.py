"""Decoding follows a layer whose weights, variables or methods change after a first decoding."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose

from minitrans import ops
from minitrans.decoding.fused import FusedStepper
from minitrans.decoding.stepper import stepper_for
from minitrans.layers import (
    LayerNorm,
    SelfAttention,
)
from tests.decoding.test_fused import build
from tests.support.own_layers import (
    SOURCE,
    LocalAttention,
    Own,
    assert_steps_equal_the_pass,
    by_sequence,
    holding,
    shifted,
)


def test_a_layer_that_starts_to_mix_tokens_after_a_first_decoding_gets_the_prefix():
    own = Own(lambda s, x, run: by_sequence(shifted, x, run) if s.gate.value[0] else x)
    model = holding(own, arch="rnn")
    for gate in 0, 1:
        own.gate.value[:] = gate
        stepper = stepper_for(model, SOURCE)
        assert_steps_equal_the_pass(model, stepper)
        assert (own in stepper.cache.whole) == gate


def test_a_patched_method_voids_the_mark(monkeypatch):
    model = build(copy=True)
    stepper_for(model, SOURCE).feed(np.zeros((3, 1), int))
    monkeypatch.setattr(SelfAttention, "attend", LocalAttention.attend)
    assert_steps_equal_the_pass(model, stepper_for(model, SOURCE))


def test_a_gate_that_opens_later_hides_nothing():
    own = Own(lambda s, x, run: x + s.gate.value * x.cumsum(axis=0))
    model = holding(own)
    stepper_for(model, SOURCE)
    own.gate.value[:] = 1
    assert_steps_equal_the_pass(model, stepper_for(model, SOURCE))


@pytest.mark.parametrize("mixes", [False, True])
def test_a_patched_class_is_obeyed_and_so_is_the_patch_s_removal(mixes, monkeypatch):
    model, plain = build(), LayerNorm.forward
    before = stepper_for(model, SOURCE).feed(np.zeros((3, 1), int))

    @functools.wraps(plain)
    def forward(self, x, run):
        y = plain(self, x, run)[0]
        return y + (by_sequence(shifted, y, run) if mixes else y * y), None

    with monkeypatch.context() as patch:
        patch.setattr(LayerNorm, "forward", forward)
        assert isinstance(stepper_for(model, SOURCE), FusedStepper) != mixes
        assert_steps_equal_the_pass(model, stepper_for(model, SOURCE))
    assert_allclose(stepper_for(model, SOURCE).feed(np.zeros((3, 1), int)), before)


def test_a_layer_that_reads_a_variable_or_one_weight_decodes_with_its_present_value():
    scale = [1.0]
    own = Own(lambda s, x, run: x + scale[0] * float(s.gain.value[0]) * ops.relu(x))
    model = holding(own)
    for change in (lambda: None, lambda: scale.insert(0, 3.0), lambda: own.gain.value.fill(-2)):
        change()
        assert_steps_equal_the_pass(model, stepper_for(model, SOURCE))


@pytest.mark.parametrize(
    "function",
    [
        lambda s, x, run: x + np.sin(run.packing.positions[:, None].astype("f") * s.gain.value),
        lambda s, x, run: x * s.gain.value[::-1],
        lambda s, x, run: x * np.exp(s.gain.value),
    ],
)
def test_nothing_that_was_worked_out_from_the_weights_outlives_them(function):
    own = Own(function)
    model = holding(own)
    stepper_for(model, SOURCE).feed(np.zeros((3, 1), int))
    own.gain.value[:] *= -2
    assert_steps_equal_the_pass(model, stepper_for(model, SOURCE))
