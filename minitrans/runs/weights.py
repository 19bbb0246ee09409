"""The first weights of a run: random ones, or another run's."""

from collections.abc import Collection, Iterable
from dataclasses import replace

import numpy as np

from ..backend import Array, aligned_empty, like, load_device, to_host
from ..errors import InputError, notice
from ..layers import Linear, Parameter, Run, Sequential
from ..methods.lora import add_lora
from ..models import Encoder, Model, Vocabulary, build_model
from ..models.objective import token_loss
from ..packing import Batch
from ..training.batching import Examples
from ..training.optimizer import Optimizer
from ..training.store import MODEL
from ..workers import Workers
from .plan import Plan
from .trained import Trained, model_for

# For fitting a new head.
_PIECES, _MOST_BATCHES = 1024, 48  # of training text to read
_STEPS, _ROWS = 300, 1024
_PRIOR = 400  # over the number of classes, the precision of a normal prior on the weights


def first_model(plan: Plan, device: str) -> Model:
    """A resumed run's weights are left for its checkpoint to fill."""
    config, model = plan.settings.train, model_for(plan.settings, plan.corpus.codec)
    if config.lora:
        add_lora(model, config.lora)
        for parameter in _head(model).values():
            parameter.frozen = False  # an encoder's head may be new
    if config.freeze:
        model.freeze(config.freeze)
    if plan.usage.inherited_ids and (config.lora or config.freeze):
        _thaw_new_rows(model, *plan.usage.inherited_ids)
    if plan.start is None and not plan.resumes:
        return model.initialize(config.seed, device=device)
    model.bind(load_device(device).asarray(aligned_empty((model.parameter_count(),))))
    if plan.start:
        _inherit(model, plan.start, config.seed, _head(model) if has_new_head(plan) else {})
    return model


def has_new_head(plan: Plan) -> bool:
    """Whether an encoder that has been trained now has other classes."""
    start = plan.start
    return bool(start and isinstance(start.model, Encoder) and start.labels != plan.usage.labels)


def _head(model: Model) -> dict[str, Parameter]:
    """An encoder's. Other models have none that is theirs alone."""
    named = model.parameters() if isinstance(model, Encoder) else {}
    return {name: p for name, p in named.items() if name.startswith("decoder.head.")}


def _thaw_new_rows(model: Model, target: int, source: int) -> None:
    """In a frozen table, the rows of tokens past these counts have nothing to keep, and learn."""
    before = replace(model.vocabulary, target=target, source=source or None)
    old = build_model(model.config, before).parameters()
    for name, p in model.parameters().items():
        rows = _new_rows(old.get(name, p).shape, p.shape, before, model.vocabulary)
        if rows and p.frozen:
            axis, first, stop = rows
            p.frozen = False
            p.fixed = [(*[slice(None)] * axis, part) for part in np.s_[:first, stop:]]


def _inherit(model: Model, start: Trained, seed: int, afresh: Collection[str]) -> None:
    """Weights go by name. The `afresh`, any that `start` lacks and new tokens' rows are drawn."""
    model.draw(seed, afresh)
    unfilled = {name: value for name, value in model.weights.items() if name not in afresh}
    for name, old in _weights_of(start):
        if name not in unfilled:
            continue
        new = unfilled.pop(name)
        if new.shape == old.shape:
            new[...] = like(old, new)
            continue
        model.draw(seed, [name])
        rows = _new_rows(old.shape, new.shape, start.model.vocabulary, model.vocabulary)
        if rows is None:
            raise InputError(f"{name} of the run in {start.folder.path} does not fit this model")
        axis, first, stop = rows
        old, new = like(old, new).swapaxes(0, axis), new.swapaxes(0, axis)
        new[:first] = old[:first]
        new[stop:] = old[first:]
    model.draw(seed, unfilled)
    if fresh := [name for name in unfilled if not name.endswith((".lora_a", ".lora_b"))]:
        notice(f"{start.folder.path} lacks {fresh[0]} and {len(fresh) - 1} more: they start afresh")


def _weights_of(start: Trained) -> Iterable[tuple[str, Array]]:
    """If they are still in their file they come one at a time, so that no second model is held."""
    if hasattr(start.model, "weights"):
        return ((name, to_host(value)) for name, value in start.model.weights.items())
    return start.folder.read_tensors(MODEL)


def _new_rows(
    old: tuple[int, ...], new: tuple[int, ...], before: Vocabulary, after: Vocabulary
) -> tuple[int, int, int] | None:
    """The axis and the span of the new ids in a shape that grew. Spare rows may follow them."""
    sides = [(before.target, after.target), (before.source or 0, after.source or 0)]
    axes = [axis for axis, (a, b) in enumerate(zip(old, new, strict=False)) if a != b]
    if len(axes) != 1 or len(old) != len(new):
        return None
    (axis,) = axes
    for size, grown in sorted(sides, reverse=True):
        if size <= old[axis] and grown - size == new[axis] - old[axis] > 0:
            return axis, size, grown
    return None


def fit_head(model: Encoder, examples: Examples, workers: Workers, seed: int) -> None:
    """Logistic regression on the states that reach the head, for a sample of the examples.

    A random head's gradients would first undo what the encoder has learnt (Kumar et al. 2022).
    """
    *layers, head = model.decoder
    rng = np.random.default_rng(seed)
    batches = list(map(examples.batch, examples.plan(_PIECES, rng)[:_MOST_BATCHES]))

    def states(batch: Batch) -> Array:
        memory, _ = model.encode(batch.source, Run())
        run = Run().over(batch.inputs.packing, memory)
        return to_host(Sequential(*layers)(batch.inputs.ids, run)[0])

    x = np.concatenate(workers.map(states, batches))  # (outputs, width)
    y = np.concatenate([batch.targets for batch in batches])
    mean, spread = x.mean(axis=0), float(x.std(axis=0).mean()) + 1e-9
    x = (x - mean) / spread

    probe = Linear(x.shape[1], model.vocabulary.target, 0.0).initialize()
    optimizer = Optimizer(probe, weight_decay=0.0)
    penalty = _PRIOR / (model.vocabulary.target * len(x))  # the loss gains penalty |W|^2 / 2
    for step in range(_STEPS):
        rows, grads = rng.permutation(len(x))[:_ROWS], probe.zero_grads()
        logits, backward = probe(x[rows], Run(grads))
        backward(token_loss(logits, y[rows], 0.0)[1](1 / len(rows)))
        grads["weight"][...] += penalty * probe.weights["weight"]
        optimizer.step(grads, 0.01 * (1 - step / _STEPS))

    weight = probe.weights["weight"] / spread
    head.weight.value[...] = like(weight, head.weight.value)
    head.bias.value[...] = like(probe.weights["bias"] - mean @ weight, head.bias.value)
