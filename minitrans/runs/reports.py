"""What `train` tells the user before and after a run."""

import os
import shlex
from pathlib import Path
from typing import Any

from ..models import Model
from ..text.config import CLASS_TASKS
from ..text.data import Data
from ..training.progress import Reporter
from .baseline import Baseline
from .plan import Plan
from .settings import Settings


def summary(plan: Plan, model: Model, step: int) -> str:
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
        f"Training: {length_of(plan.settings)}, {config.optimizer} at {config.lr:g}, "
        f"{config.batch_tokens:,} tokens a batch{start}"
    )


def _some(count: Any, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}".replace(".0 ", " ")


def say_baseline(baseline: Baseline | None, reporter: Reporter) -> None:
    if baseline:
        reporter.say(f"On the validation data, {baseline}")
    if baseline and not baseline.beaten:
        reporter.say(baseline.warning)


def resuming_command(data: Data, valid: Data | None, out: str | Path, special: Any) -> str | None:
    """The command that resumes this run, if files are all that it needs."""
    sides = [side if isinstance(side, list) else [side] for side in (data, valid or [])]
    files = [path for side in sides for path in side[:3]]
    if special or not all(isinstance(x, str | Path) and os.path.isfile(x) for x in files):
        return None
    checks = [word for path in sides[1] for word in ("--valid", path)]
    words = map(str, [*sides[0], *checks, "--out", out])
    return f"minitrans train {shlex.join(words)} --resume"


def longer_run(settings: Settings, command: str | None) -> str:
    config = settings.doubled().train
    name, value = ("steps", config.steps) if config.steps else ("minutes", config.minutes)
    if command:
        return f"{command} --{name} {value}"
    return f"repeat this one with resume=True and {name}={value}"


def length_of(settings: Settings) -> str:
    config = settings.train
    return _some(config.steps, "step") if config.steps else _some(config.minutes, "minute")
