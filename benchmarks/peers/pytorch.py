"""The training workloads in PyTorch: one QKV product, fused attention, fused AdamW."""

import math

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from minitrans import ops
from minitrans.models.bytenet import dilations

from ..common import bucketed


def norm(c):
    return nn.RMSNorm(c.width, 1e-5) if c.norm == "rms" else nn.LayerNorm(c.width)


def sinusoids(width):
    return torch.from_numpy(ops.sinusoids(np.arange(4096), width, np.zeros(0)))


class Attention(nn.Module):
    def __init__(self, c, cross=False, causal=False):
        super().__init__()
        self.heads, self.causal = c.heads, causal
        self.norm, self.out = norm(c), nn.Linear(c.width, c.width)
        self.own = nn.Linear(c.width, (1 if cross else 3) * c.width)
        self.other = nn.Linear(c.width, 2 * c.width) if cross else None
        turns = c.positions == "rotary" and not cross
        self.register_buffer("angles", sinusoids(c.width // c.heads) if turns else None, False)

    def rotate(self, x):
        (a, b), angles = x.chunk(2, -1), self.angles[: x.shape[2]]
        cos, sin = angles[:, 1::2], angles[:, 0::2]
        return torch.cat([a * cos - b * sin, a * sin + b * cos], -1)

    def forward(self, x, memory=None, mask=None):
        own = self.own(self.norm(x))
        parts = own.chunk(3, -1) if self.other is None else (own, *self.other(memory).chunk(2, -1))
        q, k, v = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
        if self.angles is not None:
            q, k = self.rotate(q), self.rotate(k)
        mixed = F.scaled_dot_product_attention(q, k, v, mask, is_causal=self.causal)
        return self.out(mixed.transpose(1, 2).flatten(2))


class Block(nn.Module):
    def __init__(self, c, causal, cross):
        super().__init__()
        hidden = c.ff_width or 4 * c.width
        self.attention, self.dropout = Attention(c, causal=causal), nn.Dropout(c.dropout)
        self.cross = Attention(c, cross=True) if cross else None
        self.feed_forward = nn.Sequential(
            norm(c),
            nn.Linear(c.width, hidden),
            nn.ReLU(True) if c.activation == "relu" else nn.GELU("tanh"),
            nn.Linear(hidden, c.width),
        )

    def forward(self, x, memory, mask):
        x = x + self.dropout(self.attention(x, mask=None if self.attention.causal else mask))
        if self.cross is not None:
            x = x + self.dropout(self.cross(x, memory, mask))
        return x + self.dropout(self.feed_forward(x))


class Stack(nn.Module):
    def __init__(self, c, causal, cross):
        super().__init__()
        self.blocks = nn.ModuleList(Block(c, causal, cross) for _ in range(c.layers))
        self.dropout, self.norm = nn.Dropout(c.dropout), norm(c)
        if c.positions == "learned":
            self.positions = nn.Parameter(torch.randn(c.max_positions, c.width))
        else:
            self.register_buffer(
                "positions", sinusoids(c.width) if c.positions == "sinusoidal" else None
            )

    def forward(self, x, memory=None, mask=None):
        x = x * math.sqrt(x.shape[-1])
        x = self.dropout(x if self.positions is None else x + self.positions[: x.shape[1]])
        for block in self.blocks:
            x = block(x, memory, mask)
        return self.norm(x)


class Transformer(nn.Module):
    def __init__(self, c, symbols, pairs):
        super().__init__()
        self.embed = nn.Embedding(symbols, c.width)
        nn.init.normal_(self.embed.weight, std=c.width**-0.5)
        self.encoder, self.decoder = (
            Stack(c, False, False) if pairs else None,
            Stack(c, True, pairs),
        )

    def forward(self, inputs, source=None, mask=None):
        memory = None if source is None else self.encoder(self.embed(source), mask=mask)
        return F.linear(self.decoder(self.embed(inputs), memory, mask), self.embed.weight)


class ByteNetBlock(nn.Module):
    """Channels stay last, and the convolution is one product over shifted copies."""

    def __init__(self, d, kernel, dilation):
        super().__init__()
        self.shifts = [j * dilation for j in range(kernel)]
        self.before = nn.Sequential(
            nn.LayerNorm(2 * d), nn.ReLU(True), nn.Linear(2 * d, d), nn.LayerNorm(d), nn.ReLU(True)
        )
        self.after = nn.Sequential(
            nn.Linear(kernel * d, d), nn.LayerNorm(d), nn.ReLU(True), nn.Linear(d, 2 * d)
        )

    def forward(self, x):
        padded = F.pad(self.before(x), (0, 0, self.shifts[-1], 0))
        return x + self.after(torch.cat([padded[:, s : s + x.shape[1]] for s in self.shifts], -1))


class ConvolvingBlock(ByteNetBlock):
    """The same block through oneDNN's or cuDNN's convolution."""

    def forward(self, x):
        padded = F.pad(self.before(x), (0, 0, self.shifts[-1], 0)).transpose(1, 2)[:, :, None]
        wide, dilation = self.after[0], (1, self.shifts[1])
        weight = wide.weight.unflatten(1, (1, len(self.shifts), -1)).permute(0, 3, 1, 2)
        y = F.conv2d(padded, weight, wide.bias, dilation=dilation)[:, :, 0].transpose(1, 2)
        for layer in list(self.after)[1:]:
            y = layer(y)
        return x + y


def build(workload, block=ByteNetBlock):
    c, symbols = workload.config, workload.symbols
    if c.arch != "bytenet":
        return Transformer(c, symbols, workload.pairs)
    wide = 2 * c.width
    blocks = (block(c.width, c.kernel, rate) for rate in dilations(c.layers, c.max_dilation))
    head = nn.LayerNorm(wide), nn.Linear(wide, wide), nn.ReLU(True), nn.Linear(wide, symbols, False)
    return nn.Sequential(nn.Embedding(symbols, wide), *blocks, *head)


def padded(batch):
    """(arguments, targets) as NumPy arrays. Padding has the target -100."""
    grid = batch.inputs.packing.grid
    arguments = [batch.inputs.ids[grid]]
    if batch.source is not None:
        rows = batch.source.packing.grid
        arguments += [
            batch.source.ids[rows],
            None if (rows >= 0).all() else rows[:, None, None] >= 0,
        ]
    return arguments, np.where(grid >= 0, batch.targets[grid], -100)


def tensors(workload, device="cpu"):
    arguments, targets = padded(bucketed(workload))
    arguments = [None if a is None else torch.from_numpy(a).to(device) for a in arguments]
    return arguments, torch.from_numpy(targets).flatten().to(device)


def validate(workload):
    model, (arguments, targets) = build(workload).float().eval(), tensors(workload)
    return torch.inference_mode()(lambda: F.cross_entropy(model(*arguments).flatten(0, 1), targets))


def has_bfloat16():
    return torch.cpu._is_avx512_bf16_supported()


def prepare(workload, mode=None, block=ByteNetBlock, autocast=False):
    """One training step on the CPU. `mode` is torch.compile's, or None for eager."""
    step = _step(workload, "cpu", mode, block, autocast)
    return lambda: step().item()


def prepare_graph(workload, precision):
    """On a GPU: compiled, with the whole step, optimiser included, in one CUDA graph."""
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = precision == "tf32"
    step, graph = _step(workload, "cuda", "default", ByteNetBlock), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            step()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        step()
    return lambda alive=step: graph.replay()  # the graph does not hold the model


def _step(workload, device, mode, block, autocast=False):
    torch.manual_seed(0)
    model = build(workload, block).to(device, torch.float32)
    optimizer = torch.optim.AdamW(
        model.parameters(), 1e-3, (0.9, 0.98), fused=True, capturable=device == "cuda"
    )
    arguments, targets = tensors(workload, device)

    def loss_of():
        with torch.autocast(device, torch.bfloat16, enabled=autocast):
            logits = model(*arguments).flatten(0, 1)
            return F.cross_entropy(logits, targets, label_smoothing=workload.smoothing)

    if mode:
        loss_of = torch.compile(loss_of, mode=mode, dynamic=False)

    def step():
        optimizer.zero_grad()
        loss = loss_of()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimizer.step()
        return loss.detach()

    return step
