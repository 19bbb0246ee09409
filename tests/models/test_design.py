"""The table of architectures, their settings, the loss in pieces, and the direction of imports."""

import ast
import pickle
from dataclasses import replace
from importlib.util import resolve_name
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from numpy.testing import assert_allclose

import minitrans
from minitrans import Batch, InputError, Sequences, ops
from minitrans.catalog import config_for
from minitrans.layers import Run, SelfAttention
from minitrans.methods.copying import PointerGenerator
from minitrans.models import ModelConfig, Transformer, Vocabulary, build_model, objective
from minitrans.study.cases.models import SYMBOLS, small_batch
from tests.support.toys import draws, random_model

LEVELS = [
    "errors limits special", "backend config", "packing", "ops workers", "layers compiler",
    "models",
    "methods", "catalog", "training decoding", "text", "runs", "exchange", "study bench", "cli",
]  # fmt: skip


def imports(path, package):
    tree = ast.parse(path.read_text("utf-8"))
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{name.name}" for name in node.names)


def test_imports_point_one_way():
    root = Path(minitrans.__file__).parent
    level = {name: i for i, names in enumerate(LEVELS) for name in names.split()}
    facades = {root / "__init__.py", root / "__main__.py", root / "models/__init__.py"}
    upward = []
    for path in (
        set(root.rglob("*.py")) - facades - set(root.glob("study/exercises/course/**/*.py"))
    ):
        parts = path.relative_to(root.parent).with_suffix("").parts
        for name in imports(path, ".".join(parts[:-1])):
            top, inner, *_ = name.split(".")
            if top == "minitrans" and level.get(inner, 0) > level[parts[1]]:
                upward.append((parts, name))
    assert upward == []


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


@pytest.mark.parametrize("most", [2 * SYMBOLS, 1 << 20], ids=["in pieces", "at once"])
@settings(max_examples=8)
@given(d=draws)
def test_the_loss_with_its_gradient_equals_the_two_passes(most, d):
    model = random_model(d, arch=d.choice(["transformer", "bytenet"]), pairs=d.flag())
    batch = small_batch(d, model)
    batch = replace(batch, weights=d.choice([None, 1.0 * (np.arange(len(batch.targets)) > 0)]))
    results, rows, dot_rows = [], [], ops.dot_rows
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(objective.MOST_LOGITS, "numpy", most)
        patch.setattr(ops, "dot_rows", lambda x, table: rows.append(len(x)) or dot_rows(x, table))
        for promise in (None, 0.3):
            run = Run(model.zero_grads(), training=True, dloss=promise)
            loss, backward = model.objective(0.1)(model, batch, run)
            backward(0.3)
            results.append(np.append(run.grads.flat, loss))
    assert_allclose(*results, atol=1e-12)
    assert max(rows[1:]) * SYMBOLS <= most
