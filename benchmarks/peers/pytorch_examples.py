"""An example's model, layer for layer, and its whole run as a PyTorch user would write it."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from minitrans import layers as L
from minitrans.training.config import TrainConfig
from minitrans.training.schedules import learning_rate


class Apply(nn.Module):
    def __init__(self, function, *parts):
        super().__init__()
        self.function = function
        self.parts = nn.ParameterList(parts)

    def forward(self, x):
        return self.function(x, *self.parts)


def _attention(layer):
    width, heads = layer.out.weight.shape[1], layer.heads

    def attend(x, project, out):
        q, k, v = project(x).unflatten(2, (3, heads, -1)).permute(2, 0, 3, 1, 4)
        return out(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))

    return Apply(attend, nn.Linear(width, 3 * width), nn.Linear(width, width))


def _convolution(layer, as_product):
    """Through oneDNN, or as one product with shifted copies of x. Either may be the faster."""
    (kernel, inputs, outputs), rate = layer.weight.shape, layer.window.dilation
    reach = (kernel - 1) * rate

    def product(x, linear):
        padded = F.pad(x, (0, 0, reach, 0))
        taps = [padded[:, j * rate : j * rate + x.shape[1]] for j in range(kernel)]
        return linear(torch.cat(taps, 2))

    def convolve(x, convolution):
        return convolution(F.pad(x, (0, 0, reach, 0)).transpose(1, 2)[:, :, None])[:, :, 0].mT

    if as_product:
        return Apply(product, nn.Linear(kernel * inputs, outputs))
    return Apply(convolve, nn.Conv2d(inputs, outputs, (1, kernel), dilation=(1, rate)))


def build(layer, as_product=False):
    """Every array is (examples, tokens, width)."""

    def inner(*layers):
        return [build(part, as_product) for part in layers]

    match layer:
        case L.Sequential():
            return nn.Sequential(*inner(*layer))
        case L.Linear():
            return nn.Linear(*layer.weight.shape)
        case L.Embedding():
            return nn.Embedding(*layer.table.shape)
        case L.LearnedPositions():
            return Apply(torch.add, nn.Parameter(0.5 * torch.randn(layer.table.shape)))
        case L.LayerNorm():
            return nn.LayerNorm(layer.gain.shape)
        case L.Dropout():
            return nn.Dropout(layer.rate) if layer.rate else nn.Identity()
        case L.Identity():
            return nn.Identity()
        case L.ReLU():
            return nn.ReLU(inplace=True)
        case L.GELU():
            return nn.GELU()  # the exact one, which is PyTorch's faster
        case L.MeanPool():
            return Apply(lambda x: x.mean(1))
        case L.FeedForward():
            return nn.Sequential(*inner(layer.up, layer.activation, layer.down))
        case L.PreNormResidual():
            branch = nn.Sequential(*inner(layer.norm, layer.branch, layer.dropout))
            return Apply(lambda x, branch: x + branch(x), branch)
        case L.SelfAttention():
            return _attention(layer)
        case L.Convolution():
            return _convolution(layer, as_product)
    raise TypeError(type(layer))


def _tensors(pair):
    arrays = (np.array(a, np.float32 if a.dtype.kind == "f" else np.int64) for a in pair)
    return [torch.from_numpy(a) for a in arrays]


def fit(model, data, *, loss, valid, batch_size, epochs=None, compiled=False, **settings):
    """The same batches, schedule, clipping and validations. Returns the last validation loss."""
    (x, y), (valid_x, valid_y) = _tensors(data), _tensors(valid)
    an_epoch = -(-len(x) // batch_size)
    c = TrainConfig(**settings | ({"steps": epochs * an_epoch} if epochs else {}))
    matrices = [p for p in model.parameters() if p.ndim > 1]
    vectors = [p for p in model.parameters() if p.ndim == 1]
    groups = [{"params": matrices}, {"params": vectors, "weight_decay": 0.0}]
    optimizer = torch.optim.AdamW(
        groups, c.lr, (c.beta1, c.beta2), 1e-8, c.weight_decay, fused=True
    )
    criterion = F.mse_loss if loss == "mse" else F.cross_entropy

    def eager(x, y):
        return criterion(model(x), y)

    loss_of = torch.compile(eager, dynamic=False) if compiled else eager
    batches = []
    for step in range(c.steps):
        batches = batches or list(torch.randperm(len(x)).tensor_split(an_epoch))
        chosen = batches.pop()
        for group in optimizer.param_groups:
            group["lr"] = learning_rate(c, (step + 0.5) / c.steps)
        optimizer.zero_grad()
        loss_of(x[chosen], y[chosen]).backward()
        nn.utils.clip_grad_norm_(matrices + vectors, c.clip, foreach=True)
        optimizer.step()
        if (step + 1) * c.validations // c.steps > step * c.validations // c.steps:
            model.eval()
            with torch.inference_mode():
                score = eager(valid_x, valid_y).item()
            model.train()
    return score
