"""The benchmark's JAX models compute what ours do, losses and gradients alike."""

from dataclasses import replace

import jax
import numpy as np
import pytest

from benchmarks.common import bucketed
from benchmarks.peers import jax_
from minitrans.bench import TRAINING
from minitrans.layers import Run
from minitrans.models.objective import TeacherForcing


@pytest.mark.parametrize("name", ["lm", "mt", "bytenet"])
def test_the_peer_gives_our_logits_loss_and_gradients(name):
    config = replace(TRAINING[name].config, width=16, layers=2, dropout=0.0)
    workload = replace(TRAINING[name], config=config, symbols=30, sequences=3, lengths=(7, 7))
    model, batch = workload.model(), bucketed(workload)
    flat = model.weights.flat
    flat += 0.1 * np.random.default_rng(0).standard_normal(len(flat), np.float32)  # gains too
    run = Run(model.zero_grads())
    loss, backward = TeacherForcing(workload.smoothing)(model, batch, run)
    backward(1 / len(batch.targets))

    find = jax.jit(jax.value_and_grad(jax_.objective(workload), has_aux=True))
    (peer_loss, logits), grads = find(dict(model.weights), *jax_.arrays(batch), jax.random.key(0))
    np.testing.assert_allclose(logits.reshape(-1, 30), model(batch, Run())[0], atol=1e-4)
    assert float(peer_loss) == pytest.approx(loss / len(batch.targets), rel=1e-5)
    for path, ours in run.grads.items():
        np.testing.assert_allclose(grads[path], ours, atol=1e-5, err_msg=path)
