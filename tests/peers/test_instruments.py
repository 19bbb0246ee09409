"""Every exact instrument gives what PyTorch's autograd gives in float64, to 1e-10."""

import numpy as np
import pytest
import torch
from torch.autograd import functional
from torch.nn import functional as F

from minitrans import study
from minitrans.layers import GELU, LayerNorm, Linear, MeanPool, SelfAttention, Sequential

RNG = np.random.default_rng(0)
X = RNG.standard_normal((4, 5, 3))  # (examples, tokens, features)
NUMBERS, CLASSES = RNG.standard_normal((4, 3)), np.array([2, 0, -100, 1])


def log_cosh(output, y):
    gap = output - y
    return np.log(np.cosh(gap)).sum(axis=1), lambda dlosses: dlosses[:, None] * np.tanh(gap)


LOSSES = {  # ours, its y, and PyTorch's mean loss
    "mse": ("mse", NUMBERS, F.mse_loss),
    "cross_entropy": ("cross_entropy", CLASSES, F.cross_entropy),
    "own": (log_cosh, NUMBERS, lambda output, y: (output - y).cosh().log().sum(1).mean()),
}


@pytest.fixture(params=[None, "up"], ids=["all trained", "partly frozen"])
def model(request):
    """In float32, as a user's is."""
    layers = {"up": Linear(3, 4), "gelu": GELU(), "norm": LayerNorm(4)}
    layers |= {"mix": SelfAttention(4, 2, causal=True), "pool": MeanPool(), "head": Linear(4, 3)}
    model = Sequential(**layers).initialize()
    model.weights.flat += 0.3 * np.random.default_rng(1).standard_normal(model.parameter_count())
    return model.freeze(request.param) if request.param else model


def in_pytorch(model):
    """The network as a function of its trained weights and its input, and those weights."""
    flat, count = torch.tensor(model.weights.flat).double(), len(model.zero_grads().flat)

    def network(trained, x=torch.tensor(X)):  # noqa: B008
        both, weights = torch.cat([trained, flat[count:]]), model.weights
        w = {name: both[span].reshape(weights.shapes[name]) for name, span in weights.spans.items()}

        def linear(name, x):
            return x @ w[f"{name}.weight"] + w[f"{name}.bias"]

        h = F.gelu(linear("up", x), approximate="tanh")
        h = F.layer_norm(h, (4,), w["norm.gain"], w["norm.bias"])
        parts = (linear(f"mix.{name}", h) for name in ("query", "key", "value"))
        q, k, v = (part.unflatten(2, (2, 2)).transpose(1, 2) for part in parts)
        scores = (q @ k.mT / 2**0.5).masked_fill(torch.ones(5, 5).triu(1).bool(), -torch.inf)
        h = linear("mix.out", (scores.softmax(-1) @ v).transpose(1, 2).flatten(2))
        return linear("head", h.mean(1))

    return network, flat[:count]


def agree(ours, theirs):
    assert np.shape(ours) == theirs.shape
    assert theirs.abs().max() > 1e-2
    np.testing.assert_allclose(ours, theirs.numpy(), rtol=0, atol=1e-10)


def test_the_output_s_derivatives(model):
    network, w = in_pytorch(model)
    whole = functional.jacobian(network, w)
    agree(study.parameter_jacobian(model, X), whole)
    agree(study.ntk(model, X), torch.einsum("abw,cdw->abcd", whole, whole))
    v, dx = RNG.standard_normal(len(w)), RNG.standard_normal(X.shape)
    agree(study.jvp(model, X, v), functional.jvp(network, w, torch.tensor(v))[1])
    both = functional.jvp(network, (w, torch.tensor(X)), (torch.tensor(v), torch.tensor(dx)))
    agree(study.jvp(model, X, v, dx=dx), both[1])


@pytest.mark.parametrize("name", LOSSES)
def test_the_loss_s_derivatives(model, name):
    (network, w), (loss, y, theirs) = in_pytorch(model), LOSSES[name]
    v, target = torch.tensor(RNG.standard_normal(len(w))), torch.tensor(y)
    hessian = functional.hessian(lambda w: theirs(network(w), target), w)
    agree(study.hessian_vector_product(model, (X, y), v.numpy(), loss=loss).flat, hessian @ v)
    top = study.sharpness(model, (X, y), loss=loss, tolerance=1e-10)
    agree(top.value, torch.linalg.eigvalsh(hessian)[-1])

    whole = functional.jacobian(network, w).flatten(0, 1)
    inner = functional.hessian(lambda output: theirs(output, target), network(w)).reshape(12, 12)
    found = study.gauss_newton_product(model, (X, y), v.numpy(), loss=loss)
    agree(found.flat, whole.T @ inner @ whole @ v)


@pytest.mark.parametrize(
    ("loss", "y", "each"),
    [
        ("mse", NUMBERS, lambda output, y: ((output - y) ** 2).sum(1)),
        ("cross_entropy", CLASSES, lambda output, y: F.cross_entropy(output, y, reduction="none")),
        (log_cosh, NUMBERS, lambda output, y: (output - y).cosh().log().sum(1)),
    ],
)
def test_each_example_s_gradient(model, loss, y, each):
    network, w = in_pytorch(model)
    found = [grads.flat for grads in study.example_gradients(model, (X, y), loss=loss)]
    agree(found, functional.jacobian(lambda w: each(network(w), torch.tensor(y)), w))
