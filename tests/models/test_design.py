"""The table of architectures, and their settings."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

from minitrans import Batch, InputError, Sequences
from minitrans.catalog import config_for
from minitrans.layers import Run, SelfAttention
from minitrans.methods.copying import PointerGenerator
from minitrans.models import ModelConfig, Transformer, Vocabulary, build_model


def test_a_method_applies_however_the_model_is_built():
    model = Transformer(ModelConfig(width=4, layers=1, copy=True), Vocabulary(9, 9, shared=True))
    assert isinstance(model.decoder, PointerGenerator)


class Mine(Transformer):
    class Settings(Transformer.Settings):
        experts: int = 4
        noise: float | None = None
        heads: int = 2


def test_a_model_brings_its_own_settings():
    kind = config_for(Mine)
    config = kind.read({"experts": "3", "noise": "0.5", "norm": "power"})
    assert (config.experts, config.noise, config.heads, config.arch) == (3, 0.5, 2, "own:Mine")
    assert type(build_model(config, Vocabulary(9))) is Mine
    assert pickle.loads(pickle.dumps(config)) == config
    with pytest.raises(InputError, match=r"experts=many: choose a whole number$"):
        kind.read({"experts": "many"})
    with pytest.raises(InputError, match="subclass of Model"):
        config_for(SelfAttention)


def last_logits(ids, **settings):
    config = ModelConfig(width=8, layers=1, **settings)
    model = Transformer(config, Vocabulary(9)).initialize(dtype=np.float64)
    return model(Batch.of_text(Sequences.of([[*ids, 1]])), Run())[0][-1]


def test_without_positions_one_block_cannot_tell_the_order():
    orders = [3, 4, 5, 6], [5, 3, 4, 6]
    assert_allclose(*(last_logits(ids, positions="none") for ids in orders))
    assert not np.allclose(*(last_logits(ids, positions="rotary") for ids in orders))


def test_without_residuals_nothing_passes_a_silent_branch():
    assert not last_logits([3, 4], residual=False, branch_gain=0, norm="none").any()
    assert last_logits([3, 4], branch_gain=0, norm="none").any()


def test_grouped_heads_are_full_heads_that_share_their_weights():
    grouped = SelfAttention(6, 4, 2, kv_heads=2, bias=False).initialize(dtype=np.float64)
    full = SelfAttention(6, 4, 2, bias=False).initialize(dtype=np.float64)
    for name, value in grouped.weights.items():
        shared = value[:, [0, 1, 0, 1, 2, 3, 2, 3]] if "linear" in name else value
        full.weights[name.replace(".linear", "")][...] = shared
    x = np.random.default_rng(0).standard_normal((5, 6))
    assert_allclose(grouped(x, Run())[0], full(x, Run())[0])
