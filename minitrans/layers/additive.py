"""Additive attention and its relatives, in which each step may depend on the one before."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .. import ops
from ..backend import Array, array_module, like
from ..ops.attention import merge_heads, split_heads
from ..ops.contract import require
from ..packing import Packing
from .base import Backward, Layer
from .basic import Identity, Linear
from .cache import incremental
from .convolution import Convolution
from .gru import Timeline
from .parameters import Parameter
from .run import Run


class NormalisedEnergy(Layer):
    """e = gain x v / |v| + offset. A negative offset makes a scan start out slow to stop."""

    def __init__(self, width: int, offset: float = -1.0) -> None:
        self.v = Parameter((width, 1), std=1)
        self.gain, self.offset = Parameter((1,), mean=1), Parameter((1,), mean=offset)

    def forward(self, x: Array, run: Run) -> tuple[Array, Backward]:
        xp, gain = array_module(self.gain.value), self.gain.value
        length = xp.sqrt((self.v.value * self.v.value).sum())
        unit = self.v.value / length

        def backward(dy: Array) -> Array:
            dweight = xp.zeros_like(unit)
            dx = ops.linear_backward(dy, x, gain * unit, dweight, run.grad(self.offset))
            along = (dweight * unit).sum()
            run.grad(self.gain)[...] += along
            run.grad(self.v)[...] += gain * (dweight - along * unit) / length
            return dx

        return ops.linear(x, gain * unit, self.offset.value), backward


class AdditiveAttention(Layer):
    """y[t] = sum(j, A[t,j] * memory[j]) W_O; e[t,j] = v · tanh(x[t] W + memory[j] V)

    The energies e give the attention weights A over the memory, which is the encoder's output.

    additive: A[t] = softmax(e[t]).
    location: a convolution of A[t - 1] joins the sum inside the tanh.
    monotonic: a scan goes right from the last stop, and stops where e > 0. Training takes the
        expectation, with a chance of sigmoid(e + noise) to stop.
    coverage: the sum of all earlier A joins the sum inside the tanh.
    """

    def __init__(self, width: int, inner: int, kind: str = "additive", coverage: bool = False):
        require(kind in ("additive", "location", "monotonic"), f"unknown attention {kind}")
        self.monotonic = kind == "monotonic"
        self.query = Linear(width, inner)
        self.key = Linear(width, inner)
        self.pattern = Identity()  # the weights pass through it, for a trace or a hook to see
        self.out = Linear(width, width)
        self.location = Convolution(1, inner, 15, padding="centred") if kind == "location" else None
        self.coverage = Linear(1, inner, gain=0.1) if coverage else None
        self.energy = NormalisedEnergy(inner) if self.monotonic else Linear(inner, 1)

    @incremental
    def forward(self, x: Array, run: Run) -> tuple[Array, Backward]:
        memory = run.require_memory()
        source = memory.states  # (source tokens, width)
        queries, keys = run.packing_of(x), memory.packing
        q, query_backward = self.query(x, run)
        k, key_backward = run.once(self.key, source)
        scanned, scan_backward = self._scan(q, k, queries, keys, run)
        weights, pattern_backward = self.pattern(scanned, run)  # (sequences, 1, queries, keys)
        y, out_backward = self.out(ops.attention_mix(weights, source, queries, keys), run)

        def backward(dy: Array) -> Array:
            dweights, dsource = ops.attention_mix_backward(
                out_backward(dy), weights, source, queries, keys
            )
            dq, dk = scan_backward(pattern_backward(dweights))
            memory.grad()[...] += dsource + key_backward(dk)
            return query_backward(dq)

        return y, backward

    def _scan(
        self, q: Array, k: Array, queries: Packing, keys: Packing, run: Run
    ) -> tuple[Array, Callable[[Array], tuple[Array, Array]]]:
        """(sequences, 1, queries, keys) weights, a query at a time."""
        xp = array_module(q)
        time = Timeline(queries)
        ordered = keys.select(time.order)
        tokens = len(k)
        k = split_heads(k, ordered, 1)[:, 0]  # (sequences, S, inner)
        q = ops.gather_rows(q, time.rows)  # (query tokens, inner) in the order of time
        real = xp.asarray(ordered.grid >= 0)  # (sequences, S)
        noisy = self.monotonic and run.training
        noise = like(self._noise(queries, keys, run)[time.rows], q) if noisy else None
        past = xp.zeros((len(k), k.shape[1], 2), q.dtype)  # the last weights, and their sum so far
        past[:, 0, 0] = self.monotonic
        if run.cache is not None:  # the longest source may have left the batch
            key = run.cache.numbered(self, queries)
            past = run.cache.states.get(key, past)[:, : k.shape[1]]
        rows, backwards = xp.empty((len(q), k.shape[1]), q.dtype), []
        for step in time.steps:
            n = step.stop - step.start
            shake = None if noise is None else noise[step]
            rows[step], back = self._step(q[step, None] + k[:n], past[:n], real[:n], shake, run)
            past = xp.stack([rows[step], past[:n, :, 1] + rows[step]], axis=2)
            backwards += [back] if run.grads is not None else []
        if run.cache is not None:
            run.cache.states[key] = past

        def backward(dweights: Array) -> tuple[Array, Array]:
            drows = ops.gather_rows(merge_heads(dweights, queries, len(q)), time.rows)
            dq, dk = xp.empty_like(q), xp.zeros_like(k)
            dpast = xp.zeros((len(k), k.shape[1], 2), q.dtype)
            for step, step_backward in zip(time.steps[::-1], backwards[::-1], strict=True):
                n = step.stop - step.start
                dsum, dused = step_backward(drows[step] + dpast[:n].sum(axis=2))
                dpast[:n, :, 0] = 0  # the last weights are replaced at each step; the sum goes on
                dpast[:n] += dused
                dq[step] = dsum.sum(axis=1)
                dk[:n] += dsum
            return ops.gather_rows(dq, time.back), merge_heads(dk[:, None], ordered, tokens)

        return split_heads(ops.gather_rows(rows, time.back), queries, 1), backward

    def _step(
        self, summed: Array, past: Array, real: Array, noise: Array, run: Run
    ) -> tuple[Array, Callable[[Array], tuple[Array, Array]]]:
        """(n, S, inner) query + key and (n, S, 2) past -> (n, S) weights"""
        xp = array_module(summed)
        n, size, inner = summed.shape
        summed = summed.reshape(-1, inner)
        feature_backwards = {}
        for i, layer in enumerate((self.location, self.coverage)):
            if layer is not None:
                along_source = replace(run, packing=Packing([size] * n), cache=None)
                feature, feature_backwards[i] = layer(
                    past[..., i].reshape(-1, 1).copy(), along_source
                )
                summed = summed + feature
        hidden = ops.tanh(summed)
        energy, energy_backward = self.energy(hidden, run)
        energy = energy.reshape(n, size)
        if self.monotonic:
            chance = ops.sigmoid(energy + noise) if run.training else energy.real > 0
            stop = real * chance.astype(past.dtype, copy=False)
            weights = ops.monotonic_step(stop, past[..., 0])
        else:
            weights = ops.softmax(xp.where(real, energy, -np.inf))

        def backward(dweights: Array) -> tuple[Array, Array]:
            dpast = xp.zeros_like(past)
            if self.monotonic:
                dstop, dpast[..., 0] = ops.monotonic_step_backward(dweights, stop, past[..., 0])
                denergy = ops.sigmoid_backward(dstop, stop)
            else:
                denergy = ops.softmax_backward(dweights, weights)
            dsummed = ops.tanh_backward(energy_backward(denergy.reshape(-1, 1)), hidden)
            for i, feature_backward in feature_backwards.items():
                dpast[..., i] += feature_backward(dsummed).reshape(n, size)
            return dsummed.reshape(n, size, inner), dpast

        return weights, backward

    def _noise(self, queries: Packing, keys: Packing, run: Run) -> Array:
        """(query tokens, S) normal noise by Box and Muller, the same however a batch is sharded."""
        cells = Packing(keys.lengths[queries.owners])
        first = int(np.dot(queries.before, keys.before)) if len(keys.before) else 0
        u, v = (run.uniform(self.site + i, first, cells.tokens + 1) for i in (0, 1))
        normal = np.sqrt(-2 * np.log(u)) * np.cos(2 * np.pi * v)
        noise = np.zeros((queries.tokens, keys.grid.shape[1]))
        noise[:, : cells.grid.shape[1]] = normal[cells.grid]
        return noise
