"""Single layers and losses in PyTorch. Each takes (sequences, length, width)."""

import torch
from torch import nn
from torch.nn import functional as F

from minitrans.models import ModelConfig

from .pytorch import Attention


def feed_forward(width, hidden, gelu=False):
    activation = nn.GELU("tanh") if gelu else nn.ReLU(True)
    return nn.Sequential(nn.Linear(width, hidden), activation, nn.Linear(hidden, width))


def attention(width, heads, causal=False, **config):
    layer = Attention(ModelConfig(width=width, heads=heads, **config), causal=causal)
    layer.norm = nn.Identity()
    return layer.float()


class Convolution(nn.Conv2d):
    """Causal, through oneDNN, with channels last."""

    def __init__(self, width, kernel, dilation):
        super().__init__(width, width, (1, kernel), dilation=(1, dilation))
        self.reach = (kernel - 1) * dilation
        self.to(memory_format=torch.channels_last)

    def forward(self, x):
        return super().forward(F.pad(x, (0, 0, self.reach, 0)).transpose(1, 2)[:, :, None])


class GRU(nn.GRU):
    def __init__(self, width):
        super().__init__(width, width, batch_first=True)

    def forward(self, x):
        return super().forward(x)[0]


def prepare(layer, x, threads):
    torch.set_num_threads(threads)
    x = torch.from_numpy(x).requires_grad_()

    def both_ways():
        y = layer(x)
        torch.autograd.grad(y, [x, *layer.parameters()], y.detach())

    return both_ways


def ctc(logits, targets):
    """(sequences, slots, symbols) and (sequences, tokens)"""
    logits = torch.from_numpy(logits).transpose(0, 1).contiguous().requires_grad_()
    lengths = [len(logits)] * len(targets), [targets.shape[1]] * len(targets)
    targets = torch.from_numpy(targets)
    return lambda: torch.autograd.grad(
        F.ctc_loss(logits.log_softmax(2), targets, *lengths, reduction="sum"), logits
    )


def muon(model):
    """PyTorch's Muon iterates in bfloat16."""
    matrices, others = [], []
    for p in model.parameters().values():
        tensor = nn.Parameter(torch.from_numpy(p.value.copy()))
        tensor.grad = torch.randn_like(tensor)
        (matrices if p.role == "matrix" else others).append(tensor)
    optimizers = torch.optim.Muon(matrices), torch.optim.AdamW(others, fused=True)
    return lambda: [optimizer.step() for optimizer in optimizers]
