"""`train`: from files to a run folder."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..backend import kernels_for, kernels_on, load_device
from ..decoding import Search
from ..decoding.translate import Translator
from ..folder import RunFolder
from ..models import Model
from ..ops.contract import require
from ..settings import Settings, read_recipe
from ..text.data import Data, load_pairs, load_text
from ..trained import Trained, load, model_for
from ..workers import Workers
from .checkpoint import Checkpoint
from .corpus import RawPairs, RawText
from .evaluation import surprises, translation_scores
from .loop import Loop
from .objectives import choose_objective
from .plan import Plan, plan_new, plan_resumed
from .progress import Reporter
from .trainer import Trainer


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
    xp, folder, reporter = load_device(device), RunFolder(out), Reporter(quiet)
    reward = settings["reward"] if callable(settings.get("reward")) else None
    if reward:
        settings["reward"] = f"{reward.__module__}:{getattr(reward, '__qualname__', 'function')}"
    workers, given = Workers(threads, device), _given(recipe, settings)
    resuming = resume and folder.holds_run()
    if not resuming:
        folder.refuse_if_taken()
    start = load(init) if init and not resuming else None
    known = folder.manifest().settings if resuming else start.settings if start else Settings()
    lm = given.get("task", known.text.task) == "lm"
    require(not (lm and teacher), "a teacher needs task=translate")
    raw: RawText | RawPairs
    if lm:
        raw = RawText(load_text(data, encoding), load_text(valid, encoding) if valid else "")
    else:
        given_valid = load_pairs(valid, columns, encoding) if valid else []
        taught_by = load(teacher, device, threads) if teacher else None
        raw = RawPairs(load_pairs(data, columns, encoding), given_valid, taught_by)
    if resuming:
        plan = plan_resumed(raw, given, folder)
    else:
        plan = plan_new(raw, given, start, device, workers.threads)
    fingerprint, config = raw.fingerprint, plan.settings.train
    del raw
    model = model_for(plan.settings, plan.codec)
    if start:
        model.bind(xp.asarray(start.model.weights.flat))
    else:
        model.initialize(config.seed, device=device)

    objective = choose_objective(plan.settings, plan.codec, plan.corpus.train, reward)

    with folder.locked(), workers:
        trainer = Trainer(model, config, workers, objective)
        checkpoint = Checkpoint(folder, trainer.optimizer)
        if resuming:
            checkpoint.restore(model.weights)
            folder.save_manifest(replace(folder.manifest(), settings=plan.settings))
        else:
            folder.create(plan.settings, plan.codec, model, fingerprint)
        for line in [*plan.corpus.notes, _summary(plan, model, checkpoint.state.step)]:
            reporter.say(line)
        if kernels_on.get():
            kernels_for(xp)  # compiling is not training time
        Loop(
            trainer,
            plan.corpus.train,
            lambda: _validate(plan, model, workers),
            checkpoint,
            reporter,
        ).run()
    return load(out, device, threads)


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


def _validate(plan: Plan, model: Model, workers: Workers) -> dict[str, float]:
    config, corpus = plan.settings.train, plan.corpus
    nats, tokens = surprises(model, corpus.valid, workers, config.valid_tokens).sum(axis=1)
    scores = {"loss": float(nats / tokens)}
    if config.select_by != "loss":
        translator = Translator(model, plan.codec, plan.settings.text, Search())
        sources = list(dict.fromkeys(source for source, _ in corpus.valid_pairs))
        sample = set(sources[:: -(-corpus.valid.tokens // config.valid_tokens)])
        pairs = [pair for pair in corpus.valid_pairs if pair[0] in sample]
        found = translation_scores(translator, pairs, workers)
        scores[config.select_by] = getattr(found, config.select_by)
    return scores
