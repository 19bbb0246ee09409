"""`fit` and `predict` on the stand-in that captures."""

import numpy as np
import pytest

import minitrans
from minitrans.backend import array_module
from minitrans.layers import GELU, Dropout, Embedding, Linear, MeanPool, Sequential
from minitrans.training.optimizer import Optimizer

RNG = np.random.default_rng(0)
TOKENS = RNG.standard_normal((12, 5, 3))
IDS = RNG.integers(0, 7, (12, 5))
CLASSES = np.where(RNG.random((12, 5)) < 0.3, -100, IDS % 3)
AMOUNTS = TOKENS.mean(axis=(1, 2))


def pooling():
    return Sequential(Linear(3, 8), GELU(), Dropout(0.1), MeanPool(), Linear(8, 1))


def tagging():
    return Sequential(Embedding(7, 8), GELU(), Linear(8, 3))


def quartic(output, y):
    error = output - y.reshape(output.shape)
    return (error**4).mean(), lambda dloss: dloss * 4 * error**3 / error.size


class Momentum(Optimizer):
    moment_count = 1

    def update(self, weights, grads, moments, lr, decay):
        moments[0] += grads - 0.1 * moments[0]
        weights -= lr / self.steps * moments[0]


CASES = {
    "mse": (pooling, (TOKENS, AMOUNTS), {"loss": "mse", "accumulate": 2, "batch_size": 2}),
    "ignored classes": (tagging, (IDS, CLASSES), {"loss": "cross_entropy"}),
    "own loss": (pooling, (TOKENS, AMOUNTS), {"loss": quartic}),
    "own optimiser": (pooling, (TOKENS, AMOUNTS), {"loss": "mse", "optimizer": Momentum()}),
}


def fitted(make, data, device, **settings):
    model = make().initialize()
    settings = {"steps": 4, "batch_size": 4, "lr": 0.05, "precision": "float32"} | settings
    minitrans.fit(model, data, valid=data, device=device, threads=1, quiet=True, **settings)
    return model


@pytest.mark.parametrize("name", CASES)
def test_fit_replays_and_gives_the_cpu_s_weights(card, name, capsys, monkeypatch):
    make, data, settings = CASES[name]
    graphs = []
    monkeypatch.setattr(card.cuda.Graph, "launch", spy(card.cuda.Graph.launch, graphs))
    cpu, gpu = (fitted(make, data, device, **settings) for device in ("cpu", "cuda"))
    assert capsys.readouterr().err == ""
    assert len(graphs) >= 4
    assert len(set(graphs)) == (1 if name == "own optimiser" else 2)
    np.testing.assert_allclose(gpu.weights.flat, cpu.weights.flat, atol=1e-4)
    assert abs(cpu.weights.flat - make().initialize().weights.flat).max() > 0.01


def spy(launch, graphs):
    return lambda graph, stream: (graphs.append(graph), launch(graph, stream))


def test_ragged_examples_are_fitted_and_predicted_as_on_the_cpu(card):
    ragged = [x[: 1 + i % 5] for i, x in enumerate(TOKENS)]
    cpu, gpu = (fitted(pooling, (ragged, AMOUNTS), d, loss="mse") for d in ("cpu", "cuda"))
    found = minitrans.predict(gpu, ragged, device="cuda")
    assert array_module(found) is array_module(gpu.weights.flat) is np
    np.testing.assert_allclose(found, minitrans.predict(cpu, ragged), atol=1e-4)
