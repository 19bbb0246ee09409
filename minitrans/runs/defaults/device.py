"""Whether a GPU is faster than the CPU for this run.

A step that is not replayed costs some microseconds of Python for each op, however small. A small
model that goes token by token has thousands of ops, and is then faster on the CPU.
"""

import io
import time
from collections.abc import Mapping
from contextlib import redirect_stderr
from itertools import islice
from typing import Any

from ...backend import kernels_on, to_host
from ...training.config import OPTIMIZERS
from ...training.trainer import Trainer
from ...workers import Workers
from ..corpus import Corpus
from ..objectives import choose_objective
from ..settings import Settings
from ..trained import Trained, model_for
from . import Choice
from .settings import choose_settings
from .sizes import LARGE


def choose_for_device(
    given: Mapping[str, Any], corpus: Corpus, device: str, threads: int, start: Trained | None
) -> Choice:
    """As `choose_settings`. If the CPU beats the card, the run is sized for it and trains on it."""

    def sized_for(device: str, **more: Any) -> Choice:
        return choose_settings({**more, **given}, corpus, device, threads, start)

    if device == "cpu" or not kernels_on.get():
        return sized_for(device)
    if "trains_on" in given:
        return sized_for(given["trains_on"])
    for_cpu = sized_for("cpu")
    settings = Settings.from_flat(for_cpu.settings).changed(ensemble=1)  # members cost the same
    large = model_for(settings, corpus.codec).parameter_count() > LARGE
    if large or not (on_card := _step_seconds(settings, corpus, threads, "cuda")):
        return sized_for("cuda")
    gain = _step_seconds(settings, corpus, threads, "cpu") / on_card
    if gain <= 1:
        for_cpu.add(trains_on="cpu")
    elif speed := settings.train.speed:
        return sized_for("cuda", speed=float(f"{gain * speed:.2g}"))
    return for_cpu


def _step_seconds(settings: Settings, corpus: Corpus, threads: int, device: str) -> float:
    """Of a model that is then thrown away. A replayed step counts as 0: no CPU is faster."""
    config = settings.train
    if config.optimizer not in OPTIMIZERS:
        config = config.changed(optimizer="adamw")
    model = model_for(settings, corpus.codec).initialize(device=device)
    objective = choose_objective(model, settings, corpus, lambda *texts: 0.0)
    batches = corpus.train.stream(config.batch_tokens * config.accumulate, config.seed, 0, 0)
    seconds = []
    with Workers(threads, device) as workers, redirect_stderr(io.StringIO()):  # and its notices
        trainer = Trainer(model, config, workers, objective)
        for batch, *_ in islice(batches, 3):  # the first also compiles the kernels
            start = time.perf_counter()
            to_host(trainer.step(batch, 0.0)[0])
            seconds.append(time.perf_counter() - start)
            if trainer.replay:
                return 0.0
    return min(seconds)
