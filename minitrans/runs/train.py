"""`train`: from files to a run folder."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ..backend import kernels_for, kernels_on, load_device
from ..decoding import Search
from ..decoding.translate import Translator
from ..methods.rewards import Reward, find_reward
from ..models import Model
from ..ops.contract import require
from ..text.data import Data, load_pairs, load_text
from ..training.checkpoint import Checkpoint
from ..training.loop import Loop
from ..training.progress import Reporter
from ..training.ranks import RankTrainer, cores_for_a_rank, follow, mpi_job
from ..training.trainer import Trainer
from ..workers import Workers
from .corpus import RawPairs, RawText
from .evaluation import mean_reward, surprises, translation_scores
from .folder import RunFolder
from .objectives import choose_objective
from .plan import Plan, plan_new, plan_resumed
from .settings import Settings, read_recipe
from .trained import Trained, load, model_for


def train(
    data: Data,
    out: str | Path,
    *,
    valid: Data | None = None,
    recipe: str | Path | None = None,
    resume: bool = False,
    init: str | Path | None = None,
    teacher: str | Path | None = None,
    columns: Sequence[str] | str | None = None,
    encoding: str = "utf-8",
    device: str = "cpu",
    threads: int | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Trained:
    """Train a model into the folder `out`, and return it with its best weights.

    `settings` (task, arch, minutes, steps, width, lr, ...) override the recipe, which overrides
    what suits the data. `resume` goes on with the run in `out`, if there is one. `init` names a
    run whose weights and tokenisers are the starting point. `teacher` names a run whose
    translations replace the training targets. The `reward` setting may be a function.
    """
    load_device(device)
    reward = settings["reward"] if callable(settings.get("reward")) else None
    if reward:
        settings["reward"] = f"{reward.__module__}:{getattr(reward, '__qualname__', 'function')}"

    def read(lm: bool) -> RawText | RawPairs:
        if lm:
            require(not teacher, "a teacher needs task=translate")
            return RawText(load_text(data, encoding), load_text(valid, encoding) if valid else "")
        pairs = load_pairs(data, columns, encoding)
        valid_pairs = load_pairs(valid, columns, encoding) if valid else []
        return RawPairs(pairs, valid_pairs, load(teacher, device, threads) if teacher else None)

    with mpi_job() as world:
        own_cores = world and cores_for_a_rank(world)
        workers, folder = Workers(own_cores if threads is None else threads, device), RunFolder(out)
        if world and world.rank:
            follow(world, workers, device)
            trained: Trained = world.bcast(None)
            return replace(trained, model=trained.model.copy(device=device), device=device)
        given, cores = _given(recipe, settings), workers.threads * (world.size if world else 1)
        if resume and folder.holds_run():
            plan = plan_resumed(read, given, folder)
        else:
            folder.refuse_if_taken()
            plan = plan_new(read, given, load(init) if init else None, device, cores)
        _carry_out(plan, folder, reward, workers, device, world, Reporter(quiet))
        if world:
            world.bcast(None)
            world.bcast(load(out))
    return load(out, device, threads)


def _carry_out(
    plan: Plan,
    folder: RunFolder,
    reward: Reward | None,
    workers: Workers,
    device: str,
    world: Any,
    reporter: Reporter,
) -> None:
    settings, xp = plan.settings, load_device(device)
    model = model_for(settings, plan.codec)
    if plan.weights is None:
        model.initialize(settings.train.seed, device=device)
    else:
        model.bind(xp.asarray(plan.weights))
    if settings.train.freeze:
        model.freeze(settings.train.freeze)
    reward = reward or find_reward(settings.train.reward, plan.codec.in_words)
    objective = choose_objective(model, settings, plan.codec, plan.corpus.train, reward)
    trainer = (RankTrainer if world else Trainer)(model, settings.train, workers, objective)
    require(not (world and trainer.whole_batch), "PowerNorm needs the whole batch in one process")
    with folder.locked(), workers:
        checkpoint = Checkpoint(folder, trainer.optimizer)
        if plan.resumes:
            checkpoint.restore(model.weights)
            folder.save_manifest(replace(folder.manifest(), settings=settings))
        else:
            folder.create(settings, plan.codec, model, plan.fingerprint)
        for line in [*plan.corpus.notes, _summary(plan, model, checkpoint.state.step)]:
            reporter.say(line)
        if isinstance(trainer, RankTrainer):
            trainer.lead(world)
        if kernels_on.get():
            kernels_for(xp)  # compiling is not training time
        validate = partial(_validate, plan, model, workers, reward)
        Loop(trainer, plan.corpus.train, validate, checkpoint, reporter).run()


def _given(recipe: str | Path | None, settings: dict[str, Any]) -> dict[str, Any]:
    """What the user asked for, checked and typed."""
    settings = {name: value for name, value in settings.items() if value is not None}
    given = read_recipe(recipe) if recipe else {}
    if "steps" in settings or "minutes" in settings:
        given = {name: value for name, value in given.items() if name not in ("steps", "minutes")}
    given |= settings
    typed = Settings.from_flat(given).flat()
    return {name: typed[name] for name in given}


def _summary(plan: Plan, model: Model, step: int) -> str:
    text, shape, config = plan.settings.text, plan.settings.model, plan.settings.train
    kinds = (
        text.target_tokens if text.task == "lm" else f"{text.source_tokens} to {text.target_tokens}"
    )
    length = f"{config.steps:,} steps" if config.steps else f"{config.minutes:g} minutes"
    return (
        f"Model: {shape.arch}, {model.parameter_count():,} weights, width {shape.width}, "
        f"{shape.layers} layers, dropout {shape.dropout:g}; {kinds}, {plan.codec.target.size:,} ids"
        f"\nTraining: {length}, {config.optimizer} at {config.lr:g}, "
        f"{config.batch_tokens:,} tokens a batch" + (f", from step {step:,}" if step else "")
    )


def _validate(plan: Plan, model: Model, workers: Workers, reward: Reward) -> dict[str, float]:
    config, corpus = plan.settings.train, plan.corpus
    nats, tokens = surprises(model, corpus.valid, workers, config.valid_tokens).sum(axis=1)
    scores = {"loss": float(nats / tokens)}
    if config.select_by != "loss":
        translator = Translator(model, plan.codec, plan.settings.text, Search())
        sources = list(dict.fromkeys(source for source, _ in corpus.valid_pairs))
        sample = set(sources[:: -(-corpus.valid.tokens // config.valid_tokens)])
        pairs = [pair for pair in corpus.valid_pairs if pair[0] in sample]
        if config.select_by == "reward":
            found = mean_reward(translator, pairs, workers, reward)
        else:
            found = getattr(translation_scores(translator, pairs, workers), config.select_by)
        scores[config.select_by] = found
    return scores
