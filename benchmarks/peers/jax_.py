"""The training workloads in JAX, with the whole step under one `jit`."""

import jax
import jax.numpy as jnp
import numpy as np

from minitrans import ops
from minitrans.models.bytenet import dilations

from ..common import bucketed


def linear(w, path, x):
    return x @ w[f"{path}.weight"] + w[f"{path}.bias"]


def norm(w, path, x):
    return jax.nn.standardize(x, epsilon=1e-5) * w[f"{path}.gain"] + w[f"{path}.bias"]


def transformer(w, c, inputs, source, key):
    keys, table = (
        iter(jax.random.split(key, 64)),
        next(v for k, v in w.items() if k.endswith("table")),
    )

    def dropout(x):
        return (
            x * jax.random.bernoulli(next(keys), 1 - c.dropout, x.shape) / (1 - c.dropout)
            if c.dropout
            else x
        )

    def attend(path, x, memory, causal):
        x = norm(w, f"{path}.norm", x)
        sides = {
            "query": x,
            "key": x if memory is None else memory,
            "value": x if memory is None else memory,
        }
        q, k, v = (
            linear(w, f"{path}.branch.{n}", s).reshape(*s.shape[:2], c.heads, -1)
            for n, s in sides.items()
        )
        mixed = jax.nn.dot_product_attention(q, k, v, is_causal=causal)
        return dropout(linear(w, f"{path}.branch.out", mixed.reshape(x.shape)))

    def stack(name, ids, memory):
        positions = ops.sinusoids(np.arange(ids.shape[1]), c.width, np.zeros(0, np.float32))
        x = dropout(table[ids] * c.width**0.5 + positions)
        for block in (f"{name}.blocks.{i}" for i in range(c.layers)):
            x += attend(f"{block}.attention", x, None, name == "decoder")
            if memory is not None:
                x += attend(f"{block}.cross", x, memory, False)
            hidden = linear(
                w, f"{block}.feed_forward.branch.up", norm(w, f"{block}.feed_forward.norm", x)
            )
            x += dropout(linear(w, f"{block}.feed_forward.branch.down", jax.nn.relu(hidden)))
        return norm(w, f"{name}.norm", x)

    return (
        stack("decoder", inputs, None if source is None else stack("encoder", source, None))
        @ table.T
    )


def bytenet(w, c, inputs, source, key):
    x, relu = w["decoder.embed.table"][inputs], jax.nn.relu
    for i, rate in enumerate(dilations(c.layers, c.max_dilation)):
        branch = f"decoder.blocks.{i}.branch"
        h = linear(w, f"{branch}.down", relu(norm(w, f"decoder.blocks.{i}.norm", x)))
        h = jnp.pad(
            relu(norm(w, f"{branch}.down_norm", h)), ((0, 0), ((c.kernel - 1) * rate, 0), (0, 0))
        )
        taps = jnp.concatenate(
            [h[:, j * rate : j * rate + x.shape[1]] for j in range(c.kernel)], -1
        )
        h = taps @ w[f"{branch}.wide.weight"].reshape(-1, c.width) + w[f"{branch}.wide.bias"]
        x += linear(w, f"{branch}.up", relu(norm(w, f"{branch}.wide_norm", h)))
    return relu(linear(w, "decoder.hidden", norm(w, "decoder.norm", x))) @ w["decoder.head.table"].T


def arrays(batch):
    """The inputs, the source and the targets, each (sequences, length)."""
    return [
        None if ids is None else jnp.asarray(ids.reshape(len(batch), -1))
        for ids in (batch.inputs.ids, batch.source and batch.source.ids, batch.targets)
    ]


def objective(workload):
    c, smoothing = workload.config, workload.smoothing
    network = bytenet if c.arch == "bytenet" else transformer

    def loss_and_logits(weights, inputs, source, targets, key):
        logits = network(weights, c, inputs, source, key)
        log_p = jax.nn.log_softmax(logits)
        picked = jnp.take_along_axis(log_p, targets[..., None], -1).mean()
        return -(1 - smoothing) * picked - smoothing * log_p.mean(), logits

    return loss_and_logits


def prepare(workload):
    data, differentiate = (
        arrays(bucketed(workload)),
        jax.value_and_grad(objective(workload), has_aux=True),
    )

    def update(state, data):
        weights, means, squares, t = state
        key = jax.random.fold_in(jax.random.key(0, impl="rbg"), t)
        (loss, _), grads = differentiate(weights, *data, key)
        scale = 1 / jnp.maximum(1, jnp.sqrt(sum((g * g).sum() for g in grads.values())))
        means = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * scale * g, means, grads)
        squares = jax.tree.map(lambda s, g: 0.98 * s + 0.02 * (scale * g) ** 2, squares, grads)

        def moved(w, m, s):
            return w - 1e-3 * (m / (1 - 0.9**t) / (jnp.sqrt(s / (1 - 0.98**t)) + 1e-8) + 0.01 * w)

        return (jax.tree.map(moved, weights, means, squares), means, squares, t + 1), loss

    weights = {name: jnp.array(value) for name, value in workload.model().weights.items()}
    state = weights, *(jax.tree.map(jnp.zeros_like, weights) for _ in range(2)), jnp.int32(1)
    update = jax.jit(update, donate_argnums=0)

    def step():
        nonlocal state
        state, loss = jax.block_until_ready(update(state, data))
        return float(loss)

    return step
