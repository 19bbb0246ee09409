"""`train`: from files to a run folder."""

import os
import shlex
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ..backend import load_device
from ..catalog import config_for
from ..errors import InputError, notice
from ..models import Encoder, Model
from ..ops.contract import require
from ..text.config import CLASS_TASKS
from ..text.data import Data, Reader
from ..text.rewards import Reward, find_reward
from ..training.checkpoint import Checkpoint
from ..training.loop import Loop, Step
from ..training.optimizer import Optimizer, settings_of
from ..training.progress import Reporter
from ..training.ranks import RankTrainer, make_trainer, make_workers, mpi_job
from ..training.store import MODEL
from ..workers import Workers, thread_count
from .baseline import Trivial
from .folder import RunFolder
from .objectives import choose_objective
from .plan import Dataset, Plan, Planner, plan_resumed
from .settings import Settings, overridden, read_recipe, require_reward_again
from .trained import Trained, load, without_weights
from .trial import best_plan
from .validation import validation_baseline, validator
from .weights import first_model, fit_head, has_new_head

_FAST = 5  # times the least gain that matters, in the last fifth of a run


def train(
    data: Data,
    out: str | Path,
    *,
    model: type[Model] | None = None,
    valid: Data | None = None,
    recipe: str | Path | None = None,
    resume: bool = False,
    init: str | Path | Trained | None = None,
    teacher: str | Path | Trained | None = None,
    columns: Sequence[str] | str | None = None,
    encoding: str | None = None,
    header: bool | None = None,
    device: str = "cpu",
    threads: int | None = None,
    quiet: bool = False,
    callback: Callable[[Step], Any] | None = None,
    **settings: Any,
) -> Trained:
    """Train a model into the folder `out`, and return it with its best weights.

    `settings` (task, arch, minutes, steps, width, lr, ...) override the recipe, which overrides
    what suits the data. `model` is a class of your own. `resume` goes on with the run in `out`, if
    there is one. `init` is a run whose weights and tokenisers are the starting point. `teacher` is
    a run whose translations replace the training targets. The `reward` setting may be a function,
    and `optimizer` an instance of `Optimizer`. `callback` sees each step's loss, weights and
    gradients.
    """
    load_device(device)
    require(callback is None or callable(callback), "callback must be a function of one step")
    reward = settings["reward"] if callable(settings.get("reward")) else None
    if reward:
        settings["reward"] = f"{reward.__module__}:{getattr(reward, '__qualname__', 'function')}"
    if model is None and isinstance(init, Trained):
        model = init.settings.model.own
    optimizer = settings.pop("optimizer", None)
    settings = settings_of(optimizer) | settings
    optimizer = optimizer if isinstance(optimizer, Optimizer) else None
    with mpi_job() as world:
        workers, folder = make_workers(world, threads, device), RunFolder(out)
        if world and world.rank:
            return _follow(world, workers, optimizer, device)
        given, reporter = _given(recipe, settings, model), Reporter(quiet)
        reading: dict[str, Any] = {"columns": columns, "encoding": encoding, "header": header}
        request = given | {name: value for name, value in reading.items() if value is not None}
        if not (resumes := resume and folder.holds_run()):
            folder.refuse_if_taken()
            earlier = folder.saved_request() if resume else {}
            require_reward_again(earlier, given)
            request = overridden(earlier, request)
        given = {name: value for name, value in request.items() if name not in reading}
        reader = Reader(**{name: request[name] for name in request.keys() - given})
        if teacher is not None and not isinstance(teacher, Trained):
            teacher = load(teacher, device, threads, model=RunFolder(teacher).if_own(model))
        dataset = Dataset(data, valid, reader, teacher)
        cores = workers.threads * world.size if world else thread_count(threads)
        if world and device == "cuda" and not resumes:  # the other ranks are on their cards already
            given["trains_on"] = "cuda"
        try:
            if resumes:
                plan = plan_resumed(dataset, given, folder)
            else:
                planner = Planner(dataset, given, _start(init, model), device, cores)
                note = partial(folder.save_request, request)
                plan = best_plan(planner, thread_count(threads), optimizer, reporter, note)
                del planner  # it holds the ids of every approach
        except MemoryError:
            raise InputError("the data does not fit in memory: train on a part of it") from None
        place = device
        if device == "cuda" and plan.settings.train.trains_on == "cpu" and not world:
            notice("a step is faster on the CPU than on the GPU, so this run uses the CPU")
            place, workers = "cpu", Workers(threads)
        unfinished = _carry_out(
            plan, folder, reward, optimizer, workers, place, world, reporter, callback
        )
        if world:
            world.bcast(None)
            world.bcast(load(out, model=model))
    trained = load(out, device, threads, model=model)
    if unfinished:
        reporter.say(f"A longer run would do better: {_longer_run(trained, dataset)}")
    return trained


def _follow(world: Any, workers: Workers, optimizer: Optimizer | None, device: str) -> Trained:
    """Every rank but the first has no data and no folder: it is sent all that it needs."""
    model, config, objective = world.bcast(None)
    RankTrainer(world, model.copy(device=device), config, workers, objective, optimizer).follow()
    trained: Trained = world.bcast(None)
    return replace(trained, model=trained.model.copy(device=device), device=device)


def _start(init: str | Path | Trained | None, model: type[Model] | None) -> Trained | None:
    """The run to start from. Its weights stay in their file, unless adapters must be merged."""
    if init is None or isinstance(init, Trained):
        return init
    start = without_weights(init, RunFolder(init).if_own(model))
    own = start.settings.model.own
    return load(init, model=own) if start.settings.train.lora else start


def _carry_out(
    plan: Plan,
    folder: RunFolder,
    reward: Reward | None,
    optimizer: Optimizer | None,
    workers: Workers,
    device: str,
    world: Any,
    reporter: Reporter,
    callback: Callable[[Step], Any] | None,
) -> bool:
    """Train, and return whether a longer run would do better."""
    settings, codec, corpus = plan.settings, plan.corpus.codec, plan.corpus
    model = first_model(plan, device)
    reward = reward or find_reward(settings.train.reward, codec.in_words)
    objective = choose_objective(model, settings, corpus, reward)
    config = settings.train
    trainer = make_trainer(world, model, config, workers, objective, optimizer)
    with folder.locked(), workers:
        checkpoint = Checkpoint(folder, trainer.optimizer)
        if plan.resumes:
            checkpoint.restore(model.weights)
            folder.update(settings, plan.usage)
        else:
            if has_new_head(plan) and isinstance(model, Encoder):
                fit_head(model, corpus.train, workers, config.seed)
            folder.create(settings, codec, model, plan.fingerprint, plan.usage)
        trivial = Trivial.learnt(codec, corpus.train, corpus.train_pairs)
        trivial.save(folder)
        for line in [*corpus.notes, _summary(plan, model, checkpoint.state.step)]:
            reporter.say(line)
        if world:
            world.bcast((model.copy(device="cpu"), config, objective))
        stream = partial(corpus.train.stream, config.batch_tokens * config.accumulate, config.seed)
        run = Trained(model, codec, settings, folder, usage=plan.usage)
        validate = validator(run, corpus, workers, reward)
        loop = partial(Loop, trainer, stream, validate, checkpoint, reporter, callback)
        while (gain := loop().run()) >= _FAST and settings.train.doublings:
            settings = settings.doubled().changed(doublings=settings.train.doublings - 1)
            folder.update(settings, plan.usage)
            trainer.config = settings.train
            length = _length(settings)
            reporter.say(f"The error is still falling fast, so the run goes on to {length}")
        if corpus.holds_out and not reporter.quiet:
            folder.load_tensors(MODEL, model.weights)
            if baseline := validation_baseline(run, corpus, trivial, workers):
                reporter.say(f"On the validation data, {baseline}")
                if not baseline.beaten:
                    reporter.say(baseline.warning)
    return gain >= 1 and corpus.holds_out


def _given(
    recipe: str | Path | None, settings: dict[str, Any], model: type[Model] | None
) -> dict[str, Any]:
    """What the user asked for, checked and typed. Her class comes under "model"."""
    settings = {name: value for name, value in settings.items() if value is not None}
    given = read_recipe(recipe) if recipe else {}
    require("model" not in given, "a recipe cannot name a class: pass --model")
    if model is not None:
        require("arch" not in settings, "give a model or an arch, not both")
        given["arch"] = config_for(model).arch
    given = overridden(given, settings)
    typed = Settings.from_flat(given | {"model": model}).flat()
    return {name: typed[name] for name in given} | ({} if model is None else {"model": model})


def _summary(plan: Plan, model: Model, step: int) -> str:
    text, shape, config = plan.settings.text, plan.settings.model, plan.settings.train
    codec = plan.corpus.codec
    count = model.parameter_count()
    trained = sum(p.size for p in model.parameters().values() if not p.frozen)
    weights = f"{count:,} weights" + (f" ({trained:,} trained)" if trained < count else "")
    sides = [text.source_tokens, text.target_tokens] if codec.source else [text.target_tokens]
    labels = f", {len(plan.usage.labels)} labels" if plan.usage.labels else ""
    depth = f", {_some(shape.layers, 'layer')}"
    tokens = f"{' to '.join(sides)}, {codec.target.size:,} ids{labels}"
    if text.task in CLASS_TASKS and codec.source:
        depth = depth if shape.per_word or shape.body == "bert" else ""
        tokens = f"{codec.source.size:,} pieces, {codec.target.size:,} {text.task}"
    start = f", from step {step:,}" if step else ""
    return (
        f"Model: {shape.arch}, {weights}, width {shape.width}{depth}, "
        f"dropout {shape.dropout:g}; {tokens}\n"
        f"Training: {_length(plan.settings)}, {config.optimizer} at {config.lr:g}, "
        f"{config.batch_tokens:,} tokens a batch{start}"
    )


def _some(count: Any, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}".replace(".0 ", " ")


def _length(settings: Settings) -> str:
    config = settings.train
    return _some(config.steps, "step") if config.steps else _some(config.minutes, "minute")


def _longer_run(run: Trained, dataset: Dataset) -> str:
    """How to resume for twice as long: a command, if files are all that the run needs."""
    config = run.settings.doubled().train
    name, value = ("steps", config.steps) if config.steps else ("minutes", config.minutes)
    sides = dataset.data, [] if dataset.valid is None else dataset.valid
    data, valid = (side if isinstance(side, list) else [side] for side in sides)
    are_files = all(isinstance(x, str | Path) and os.path.isfile(x) for x in data + valid)
    if not are_files or dataset.teacher or run.settings.model.own:
        return f"repeat this one with resume=True and {name}={value}"
    options = [word for path in valid for word in ("--valid", path)]
    words = map(str, [*data, *options, "--out", run.folder.path, "--resume", f"--{name}", value])
    return f"minitrans train {shlex.join(words)}"
