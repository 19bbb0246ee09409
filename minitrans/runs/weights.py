"""The first weights of a run: random ones, or another run's."""

from collections.abc import Iterable

from ..backend import Array, aligned_empty, like, load_device
from ..errors import InputError, notice
from ..methods.lora import add_lora
from ..models import Model, Vocabulary
from ..training.store import MODEL
from .plan import Plan
from .trained import Trained, model_for


def first_model(plan: Plan, device: str) -> Model:
    """A resumed run's weights are left for its checkpoint to fill."""
    config, model = plan.settings.train, model_for(plan.settings, plan.codec)
    if config.lora:
        add_lora(model, config.lora)
    if config.freeze:
        model.freeze(config.freeze)
    if plan.start is None and not plan.resumes:
        return model.initialize(config.seed, device=device)
    model.bind(load_device(device).asarray(aligned_empty((model.parameter_count(),))))
    if plan.start:
        _inherit(model, plan.start, config.seed)
    return model


def _inherit(model: Model, start: Trained, seed: int) -> None:
    """Weights go by name. Those that `start` lacks are drawn, as are the rows of new tokens."""
    parameters, unfilled, stuck = model.parameters(), dict(model.weights), []
    for name, old in _weights_of(start):
        if name not in unfilled:
            continue
        new = unfilled.pop(name)
        if new.shape == old.shape:
            new[...] = like(old, new)
            continue
        model.draw(seed, [name])
        if not _grow(like(old, new), new, start.model.vocabulary, model.vocabulary):
            raise InputError(f"{name} of the run in {start.folder.path} does not fit this model")
        stuck += [name] * parameters[name].frozen
    model.draw(seed, unfilled)
    if fresh := [name for name in unfilled if not name.endswith((".lora_a", ".lora_b"))]:
        notice(f"{start.folder.path} lacks {fresh[0]} and {len(fresh) - 1} more: they start afresh")
    if stuck:
        notice(f"the data has new tokens, but {stuck[0]} is frozen, so their rows stay random")


def _weights_of(start: Trained) -> Iterable[tuple[str, Array]]:
    """If they are still in their file they come one at a time, so that no second model is held."""
    if hasattr(start.model, "weights"):
        return start.model.weights.items()
    return start.folder.read_tensors(MODEL)


def _grow(old: Array, new: Array, before: Vocabulary, after: Vocabulary) -> bool:
    """Copy `old` round the places of the new ids: a table may have spare rows after its ids."""
    sides = [(before.target, after.target), (before.source or 0, after.source or 0)]
    axes = [axis for axis, (a, b) in enumerate(zip(old.shape, new.shape, strict=False)) if a != b]
    if len(axes) != 1 or old.ndim != new.ndim:
        return False
    old, new = old.swapaxes(0, axes[0]), new.swapaxes(0, axes[0])
    for size, grown in sorted(sides, reverse=True):
        if size <= len(old) and grown - size == len(new) - len(old) > 0:
            new[:size] = old[:size]
            new[grown:] = old[size:]
            return True
    return False
