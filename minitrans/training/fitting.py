"""`fit`: train any layer on arrays, or on batches that a function makes."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from ..backend import Ids, array_module, load_device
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
    with mpi_job() as world, _moved(model, device) as device, ExitStack() as stack:
        leads = not (world and world.rank)
        resumes = leads and resume and store.holds_run()
        source = _Source(model, data, loss)
        config = _config(_resumed(store, given) if resumes else given, source.examples)
        config = world.bcast(config) if world else config
        validated = valid is not None or not (config.patience or config.average > 1)
        require(validated, "patience and average go by validations: give valid")
        sample = source.first(config.batch_size)
        objective = objective_for(model, loss, sample)
        held = None if valid is None else as_batch(model, valid, loss, "valid")
        for name, batch in ("the data", source.examples or sample), ("valid", held):
            _try(model, objective, batch, len(sample), name)
        objective = whole_if_examples_meet(model, objective, sample)
        shardable = config.accumulate == 1 or not takes_whole_batch(model, objective)
        require(shardable, "accumulate would split a batch that this model or loss needs whole")

        workers = make_workers(world, threads, device)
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
                about = {"loss": _name(loss), "dtype": model.weights.flat.dtype.name}
                digest = _digest(source.examples, held)
                _open(checkpoint, model, config, about, digest, resumes)
            validate = None
            if held is not None:
                held = _for_model(model, held)
                validate = BatchValidator(model, objective, held, config.batch_size, workers)
            stream = partial(source.stream, config.batch_size * config.accumulate, config.seed)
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


class _Source:
    """Where the batches come from: `examples`, or else the user's function."""

    def __init__(self, model: Layer, data: Any, loss: Any) -> None:
        self.model = model
        self.data = data
        self.loss = loss
        self.examples: ArrayBatch | None = None
        self._first: ArrayBatch | Batch | None = None  # so that no step is asked for twice
        if not callable(data):
            examples = as_batch(model, data, loss)
            if isinstance(examples, Batch):
                raise InputError("the data must be (x, y) or a function, as in lambda step: batch")
            self.examples = examples

    def first(self, batch_size: int) -> ArrayBatch | Batch:
        if self.examples:
            return self._taken(np.arange(min(batch_size, len(self.examples))))
        self._first = self._made(0)
        return self._first

    def _made(self, step: int) -> ArrayBatch | Batch:
        batch = as_batch(self.model, self.data(step), self.loss, f"the data of step {step}")
        return _for_model(self.model, batch)

    def _taken(self, chosen: Ids) -> ArrayBatch | Batch:
        assert self.examples
        return _for_model(self.model, self.examples.take(chosen))

    def stream(
        self, batch_size: int, seed: int, epoch: int, index: int
    ) -> Iterator[tuple[Any, int, int]]:
        if self.examples is None:
            return ((self._made(i) if i else self._first, 0, i + 1) for i in count(index))
        return endless_epochs(
            partial(self.examples.plan, batch_size), self._taken, seed, epoch, index
        )


def _for_model(model: Layer, batch: ArrayBatch | Batch) -> ArrayBatch | Batch:
    if isinstance(model, Model) and isinstance(batch, ArrayBatch):
        return batch.of_ids(model)
    return batch


@contextmanager
def _moved(model: Layer, device: str | None) -> Iterator[str]:
    """The model is on that device during the block, and back where it was afterwards."""
    home = "cpu" if array_module(model.weights.flat) is np else "cuda"
    if device in (None, home):
        yield home
        return
    assert device
    load_device(device)
    model.repack(device=device)
    try:
        yield device
    finally:
        model.repack(device=home)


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


def _try(model: Layer, objective: Objective, batch: Any, batch_size: int, name: str) -> None:
    """Refuse at once what would fail later: inputs, a loss or classes that do not fit the model."""
    if batch is None:
        return
    try:
        few: Any = _for_model(model, _extremes(batch, batch_size))
        require(batch.scored, f"every class in y is {IGNORED}, so there is nothing to score")
        if isinstance(objective, Supervised) and objective.loss == "cross_entropy":
            classes = objective.compared(forward(model, few, Run())[0], few)[0].shape[1]
            y = batch.targets if isinstance(batch, Batch) else batch.y
            for wrong in y[(y != IGNORED) & ((y < 0) | (y >= classes))][:1]:
                raise InputError(f"y has the class {wrong}, but the model has 0 to {classes - 1}")
        loss = objective(model, few, Run(), 0.0)
        require(isinstance(loss, tuple), "an objective must return (loss, backward)")
    except InputError as error:
        raise InputError(f"{name} does not fit the model: {error}") from None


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


def _name(loss: Any) -> str:
    if loss is None or isinstance(loss, str):
        return loss or "objective"
    return str(getattr(loss, "__name__", type(loss).__name__))


def _digest(*batches: ArrayBatch | Batch | None) -> str:
    """A hash of the training and validation data. What a function will make is not known."""
    digest = hashlib.sha256()
    for batch in batches:
        arrays: list[Any] = []
        if isinstance(batch, ArrayBatch):
            arrays = [batch.x, batch.sizes, batch.y]
        elif batch is not None:
            arrays = [batch.inputs.ids, batch.sizes, batch.targets]
        digest.update(repr([array.shape for array in arrays]).encode())
        for array in arrays:
            digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def _open(
    checkpoint: Checkpoint,
    model: Layer,
    config: FitConfig,
    about: dict[str, str],
    digest: str,
    resumes: bool,
) -> None:
    """Begin a run in the checkpoint's folder, or go back to where the one in it stopped."""
    store = checkpoint.folder
    layers = [type(layer).__name__ for layer in model.layers().values()]
    manifest = {"settings": {"fit": config.values() | about}, "data": digest, "layers": layers}
    if not resumes:
        store.begin(model, manifest, {})
        return
    refuse_changes(store.saved_settings(), about, f"the run in {store.path}")
    with store.saved() as saved:
        same_data, same_layers = saved["data"] == digest, saved["layers"] == layers
    require(same_data, f"the run in {store.path} was trained on other data: use another out")
    store.load_tensors(MODEL, model.weights.zeros_like())  # another model is refused untouched
    require(same_layers, f"the run in {store.path} is of another model: its layers differ")
    checkpoint.restore(model.weights)
    store.save_manifest(manifest)
