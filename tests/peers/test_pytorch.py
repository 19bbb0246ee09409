"""The benchmark's PyTorch models compute what ours do, outputs and gradients alike."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from benchmarks.peers import pytorch
from minitrans import ops, trace
from minitrans.bench import TRAINING
from minitrans.layers import GRU, Run
from minitrans.models.objective import TeacherForcing


def in_pytorch_order(tensors, layers):
    """Our tensors as PyTorch holds them: in its order, with joined and transposed matrices."""
    found, tensors = [], {name.replace(".linear.", "."): value for name, value in tensors.items()}

    def linear(*paths):
        found.append(
            np.hstack(
                [tensors[f"{p}.weight"].reshape(-1, len(tensors[f"{p}.bias"])) for p in paths]
            ).T
        )
        found.append(np.hstack([tensors[f"{p}.bias"] for p in paths]))

    def norm(path):
        found.extend([tensors[f"{path}.gain"], tensors[f"{path}.bias"]])

    found.append(next(value for name, value in tensors.items() if "embed" in name))
    for stack in [name for name in ("encoder", "decoder") if f"{name}.norm.gain" in tensors]:
        for block in (f"{stack}.blocks.{i}" for i in range(layers)):
            if f"{block}.norm.gain" in tensors:  # ByteNet
                for before, after in [
                    ("norm", "down"),
                    ("branch.down_norm", "wide"),
                    ("branch.wide_norm", "up"),
                ]:
                    norm(f"{block}.{before}")
                    linear(f"{block}.branch.{after}")
            for part, groups in {
                "attention": ["out", "query key value"],
                "cross": ["out", "query", "key value"],
                "feed_forward": ["up", "down"],
            }.items():
                if f"{block}.{part}.norm.gain" in tensors:
                    norm(f"{block}.{part}.norm")
                    for names in groups:
                        linear(*(f"{block}.{part}.branch.{name}" for name in names.split()))
        norm(f"{stack}.norm")
    if "decoder.hidden.weight" in tensors:
        linear("decoder.hidden")
        found.append(tensors["decoder.head.table"])
    return found


@pytest.mark.parametrize(
    ("name", "block"),
    [("lm", None), ("mt", None), ("bytenet", "ByteNetBlock"), ("bytenet", "ConvolvingBlock")],
)
def test_logits_loss_and_gradients(name, block):
    config = TRAINING[name].config.changed(width=16, layers=2, dropout=0)
    if name == "lm":
        config = config.changed(positions="rotary", activation="gelu")
    workload = replace(TRAINING[name], config=config, symbols=11, sequences=3, lengths=(2, 9))
    model, batch = workload.model().copy(np.float64), workload.batch()
    model.weights.flat[:] += np.random.default_rng(0).normal(0, 0.1, len(model.weights.flat))
    record = trace(model, batch, objective=TeacherForcing(0.1))

    peer = pytorch.build(workload, block and getattr(pytorch, block)).double()
    for parameter, value in zip(peer.parameters(), in_pytorch_order(model.weights, 2), strict=True):
        parameter.data = torch.tensor(value)
    arguments, targets = pytorch.padded(batch)
    logits = peer(*map(torch.from_numpy, arguments)).flatten(0, 1)
    loss = torch.nn.functional.cross_entropy(
        logits, torch.tensor(targets).flatten(), label_smoothing=0.1
    )
    loss.backward()

    np.testing.assert_allclose(
        record[""].output, logits.detach().numpy()[targets.ravel() >= 0], atol=1e-11
    )
    assert record.loss == pytest.approx(loss.item(), abs=1e-12)
    for parameter, grad in zip(peer.parameters(), in_pytorch_order(record.grads, 2), strict=True):
        np.testing.assert_allclose(grad, parameter.grad, atol=1e-11)


def test_gru():
    ours, theirs = GRU(3, 4).initialize(dtype=np.float64), torch.nn.GRU(3, 4).double()
    for side, prefix in (("ih", "from_x"), ("hh", "from_h")):
        ours.weights[f"{prefix}.weight"][...] = getattr(theirs, f"weight_{side}_l0").detach().T
        ours.weights[f"{prefix}.bias"][...] = getattr(theirs, f"bias_{side}_l0").detach()
    x = ops.sinusoids(np.arange(6), 3, np.zeros(0))
    np.testing.assert_allclose(ours(x, Run())[0], theirs(torch.tensor(x))[0].detach(), atol=1e-12)
