"""`fit`: train any layer on arrays, or on batches that a function makes."""

import hashlib
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from ..backend import array_module
from ..config import Positive, refuse_changes
from ..errors import InputError
from ..layers import Layer, Run
from ..models.base import Model
from ..models.objective import Objective
from ..ops.contract import require
from ..packing import Batch
from .arrays import IGNORED, ArrayBatch, as_batch, forward, is_whole
from .batching import endless_epochs
from .checkpoint import Checkpoint
from .config import TrainConfig
from .history import History
from .loop import Loop, Step
from .losses import Supervised, objective_for, whole_if_examples_meet
from .optimizer import Optimizer, settings_of
from .progress import Reporter
from .ranks import RankTrainer, make_trainer, make_workers, mpi_job
from .step import takes_whole_batch
from .store import MODEL, MemoryStore, Store
from .validator import BatchValidator

_USUAL_STEPS = 1000
_LENGTH = "steps", "epochs", "minutes"


class FitConfig(TrainConfig):
    epochs: Positive | None = None
    batch_size: Positive = 32


def fit(
    model: Layer,
    data: Any,
    *,
    loss: Any = None,
    valid: Any = None,
    steps: int | None = None,
    epochs: int | None = None,
    minutes: float | None = None,
    batch_size: int | None = None,
    optimizer: str | Optimizer | None = None,
    out: str | Path | None = None,
    resume: bool = False,
    callback: Callable[[Step], Any] | None = None,
    threads: int | None = None,
    device: str | None = None,
    quiet: bool = False,
    **settings: Any,
) -> History:
    """Train `model` in place, and leave it with its best weights.

    `data` is (x, y), or a function from the step's number, counted from 0, to such a pair or to a
    `Batch`. `loss` is "mse", "cross_entropy", a function (output, y) -> (loss, backward) or an
    objective; without one it is the model's own objective. The run is 1,000 steps of 32 examples
    unless you say otherwise. `settings` are those of `TrainConfig`, such as `lr`. With `out`, the
    run is saved there, and `resume` goes on with it.
    """
    require(isinstance(model, Layer), f"the model must be a Layer, not {type(model).__name__}")
    require(callback is None or callable(callback), "callback must be a function of one step")
    require(out or not resume, "resume needs the folder of the run: give out")
    settings |= {"steps": steps, "epochs": epochs, "minutes": minutes, "batch_size": batch_size}
    given = {name: v for name, v in (settings_of(optimizer) | settings).items() if v is not None}
    given = FitConfig.typed(given)
    store = MemoryStore() if out is None else Store(out)
    if not model.is_packed():  # parts that have weights keep them
        model.repack(given.get("seed", 0))
    with mpi_job() as world, ExitStack() as stack:
        home = "cpu" if array_module(model.weights.flat) is np else "cuda"
        if device not in (None, home):
            model.repack(device=device)
            stack.callback(model.repack, device=home)
        leads = not (world and world.rank)
        resumes = leads and resume and store.holds_run()
        examples: Any = None if callable(data) else as_batch(model, data, loss)
        require(not isinstance(examples, Batch), "give a Batch as a function: lambda step: batch")
        config = _config(_resumed(store, given) if resumes else given, examples)
        config = world.bcast(config) if world else config
        validated = valid is not None or not (config.patience or config.average > 1)
        require(validated, "patience and average go by validations: give valid")
        plan, batch_of = _batches(model, examples or data, loss)
        sample = batch_of(plan(config.batch_size, np.random.default_rng(0))[0])
        objective = objective_for(model, loss, sample)
        _try(model, objective, examples or sample, len(sample), "the data")
        held: Any = None
        if valid is not None:
            held = as_batch(model, valid, loss, "valid")
            _try(model, objective, held, len(sample), "valid")
            held = _for_model(model, held)
        objective = whole_if_examples_meet(model, objective, sample)
        shardable = config.accumulate == 1 or not takes_whole_batch(model, objective)
        require(shardable, "accumulate would split a batch that this model or loss needs whole")

        workers = make_workers(world, threads, device or home)
        own = optimizer if isinstance(optimizer, Optimizer) else None
        trainer = make_trainer(world, model, config, workers, objective, own)
        if isinstance(trainer, RankTrainer) and not leads:
            trainer.follow()
        else:
            checkpoint = Checkpoint(store, trainer.optimizer)
            if out is not None:
                if not resumes:
                    store.refuse_if_taken()
                stack.enter_context(store.locked())
                _open(checkpoint, model, _manifest(model, config, loss, examples, held), resumes)
            validate = held and BatchValidator(model, objective, held, config.batch_size, workers)
            epoch = partial(plan, config.batch_size * config.accumulate)
            stream = partial(endless_epochs, epoch, batch_of, config.seed)
            reporter = Reporter(quiet)
            with workers:
                if Loop(trainer, stream, validate, checkpoint, reporter, callback).run() >= 1:
                    reporter.say("The run ended while still improving: more steps would do better")
            store.load_tensors(MODEL, model.weights)
        if not isinstance(trainer, RankTrainer):
            return History(store.metrics())
        if leads:
            world.bcast(None)
        trainer.share(model.weights.flat)
        return History(world.bcast(store.metrics() if leads else None))


def load_weights(model: Layer, run: str | Path) -> Layer:
    """Give a model the weights that a run of `fit` kept. It must be built as it was then."""
    store = Store(run)
    dtype = store.saved_settings().get("dtype", "float32")
    if not model.is_packed():
        model.repack(dtype=np.dtype(dtype))
    loaded = model.weights.zeros_like()  # the model stays as it is if they do not fit
    store.load_tensors(MODEL, loaded)
    model.weights.flat[...] = loaded.flat
    return model


def _batches(model: Layer, data: Any, loss: Any) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """`plan(batch_size, rng)`, which gives an epoch's groups, and what makes a batch of a group.

    A user's function has one endless epoch, whose groups are the numbers of the steps.
    """
    if isinstance(data, ArrayBatch):
        return data.plan, lambda chosen: _for_model(model, data.take(chosen))

    @lru_cache(maxsize=1)  # step 0 is tried before it is taken
    def made(step: int) -> ArrayBatch | Batch:
        return _for_model(model, as_batch(model, data(step), loss, f"the data of step {step}"))

    return lambda *_: range(sys.maxsize), made


def _for_model(model: Layer, batch: ArrayBatch | Batch) -> ArrayBatch | Batch:
    if isinstance(model, Model) and isinstance(batch, ArrayBatch):
        return batch.of_ids(model)
    return batch


def _config(given: dict[str, Any], examples: ArrayBatch | None) -> FitConfig:
    """With the length of the run in steps, unless it is in minutes."""
    lengths = [name for name in _LENGTH if given.get(name)]
    require(len(lengths) <= 1, f"give {' or '.join(lengths)}, not more than one")
    config = FitConfig(**given)
    if examples is None:
        require(not config.epochs, "a function has no epochs: give steps or minutes")
    elif config.epochs:
        an_epoch = -(-len(examples) // (config.batch_size * config.accumulate))
        return config.changed(steps=config.epochs * an_epoch)
    if config.minutes and not given.keys() & {"validations", "valid_share", "patience", "average"}:
        return config.changed(valid_share=0.05)
    return config if lengths else config.changed(steps=_USUAL_STEPS)


def _resumed(store: Store, given: dict[str, Any]) -> dict[str, Any]:
    """The saved settings, of which only the length of the run may change."""
    saved = store.saved_settings()
    require("batch_size" in saved, f"{store.path} holds a run of train, not of fit")
    saved = {name: saved[name] for name in FitConfig.names() if name in saved}
    if saved["epochs"]:  # the steps follow from them
        saved["steps"] = None
    if given.keys() & set(_LENGTH):
        saved |= {name: given.get(name) for name in _LENGTH}
    refuse_changes(saved, given, f"the run in {store.path}")
    return saved


def _try(model: Layer, objective: Objective, whole: Any, size: int, name: str) -> None:
    """Run a few examples, to refuse at once inputs, classes or a loss that do not fit the model."""
    try:
        few: Any = _for_model(model, _extremes(whole, size))
        require(whole.scored, f"every class in y is {IGNORED}, so there is nothing to score")
        if isinstance(objective, Supervised) and objective.loss == "cross_entropy":
            classes = objective.compared(forward(model, few, Run())[0], few)[0].shape[1]
            y = whole.targets if isinstance(whole, Batch) else whole.y
            for wrong in y[(y != IGNORED) & ((y < 0) | (y >= classes))][:1]:
                raise InputError(f"y has the class {wrong}, but the model has 0 to {classes - 1}")
        loss = objective(model, few, Run(), 0.0)
    except InputError as error:
        raise InputError(f"{name} does not fit the model: {error}") from None
    require(isinstance(loss, tuple), "an objective must return (loss, backward)")


def _extremes(batch: ArrayBatch | Batch, size: int) -> ArrayBatch | Batch:
    """The longest example, those with the lowest and highest ids, and the first up to `size`."""
    if isinstance(batch, Batch):
        return batch.shard(0, min(size, len(batch)))
    chosen = {int(batch.sizes.argmax())}
    for ids, packing in (batch.x, batch.packing), (batch.y, batch.y_packing):
        if is_whole(ids) and ids.size:
            rows = np.unravel_index([ids.argmin(), ids.argmax()], ids.shape)[0]
            chosen.update(np.searchsorted(packing.offsets, rows, "right") - 1)
    others = [i for i in range(min(size, len(batch))) if i not in chosen]
    return batch.take(np.array([*chosen, *others][: max(size, len(chosen))]))


def _manifest(model: Layer, config: FitConfig, loss: Any, *batches: Any) -> dict[str, Any]:
    """All that a resumed run must match. What a function will make is not known."""
    digest = hashlib.sha256()
    for batch in filter(None, batches):
        x, y = (batch.inputs.ids, batch.targets) if type(batch) is Batch else (batch.x, batch.y)
        for array in x, y, batch.sizes:
            digest.update(np.ascontiguousarray(array).data)
    name = loss or "objective"
    name = getattr(name, "__name__", type(name).__name__) if callable(name) else name
    settings = config.values() | {"loss": name, "dtype": model.weights.flat.dtype.name}
    layers = [type(layer).__name__ for layer in model.layers().values()]
    return {"settings": {"fit": settings}, "data": digest.hexdigest(), "layers": layers}


def _open(checkpoint: Checkpoint, model: Layer, manifest: dict[str, Any], resumes: bool) -> None:
    """Begin a run in the checkpoint's folder, or go back to where the one in it stopped."""
    store = checkpoint.folder
    if not resumes:
        store.begin(model, manifest, {})
        return
    run = f"the run in {store.path}"
    fixed = {name: manifest["settings"]["fit"][name] for name in ("loss", "dtype")}
    refuse_changes(store.saved_settings(), fixed, run)
    with store.saved() as saved:
        same_data, same_layers = (saved[key] == manifest[key] for key in ("data", "layers"))
    require(same_data, f"{run} was trained on other data: use another out")
    require(same_layers, f"{run} is of another model: its layers differ")
    load_weights(model, store.path)  # a model of other sizes is refused untouched
    checkpoint.restore(model.weights)
    store.save_manifest(manifest)
