"""From data and wishes to the settings, tokenisers and first weights of a run."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ..backend import Array
from ..errors import InputError
from ..methods.rewards import NAMED
from ..models import ModelConfig
from ..text.codec import Codec
from ..text.config import TextConfig
from .compatibility import refuse_nonsense
from .corpus import Corpus, RawPairs, RawText
from .defaults import choose_settings
from .folder import RunFolder
from .settings import Settings
from .trained import Trained

# Settings that may differ from those of the run whose weights a new run starts from.
_FREE = {"dropout", "glancing", "context", "max_length", "cap_ratio", "cap_extra"}

Reader = Callable[[bool], RawPairs | RawText]  # is told whether the task is a language model


@dataclass(frozen=True)
class Plan:
    settings: Settings
    codec: Codec
    corpus: Corpus
    fingerprint: str
    resumes: bool = False
    weights: Array = None  # to start from, if not random ones


def inherited(start: Trained, given: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that come with another run's weights and tokenisers."""
    fields = {*ModelConfig.names(), *TextConfig.names()} - _FREE
    fixed = {name: value for name, value in start.settings.flat().items() if name in fields}
    _refuse_changes(fixed, given, f"the run in {start.folder.path}")
    context = {"context": min(start.settings.text.context, 256)}
    return context | fixed


def plan_new(
    read: Reader,
    given: Mapping[str, Any],
    start: Trained | None,
    device: str,
    threads: int,
) -> Plan:
    raw = read(given.get("task", start and start.settings.text.task) == "lm")
    wanted = (inherited(start, given) if start else raw.suggested(given)) | dict(given)
    if wanted.get("copy"):  # a word must be the same token with and without its punctuation
        sides = ("source_tokens", "target_tokens")
        wanted |= {side: "bare_words" for side in sides if wanted.get(side) == "words"}
    asked = Settings.from_flat(wanted)
    refuse_nonsense(asked, given)
    if limit := asked.model.position_limit:
        wanted = {"max_length": min(limit - 1, asked.text.max_length)} | wanted
        wanted = {"context": min(limit, asked.text.context)} | wanted
    asked = Settings.from_flat(wanted)
    codec = start.codec if start else raw.fit_codec(asked)
    corpus = raw.encode(codec, asked, wanted)
    settings = choose_settings(wanted, corpus, codec, device, threads, start is not None)
    refuse_nonsense(settings, given)
    return Plan(
        settings, codec, corpus, raw.fingerprint, weights=start and start.model.weights.flat
    )


def plan_resumed(read: Reader, given: Mapping[str, Any], folder: RunFolder) -> Plan:
    """Only the length of the run may change."""
    manifest = folder.manifest()
    raw = read(manifest.settings.text.task == "lm")
    if manifest.data != raw.fingerprint:
        raise InputError(f"the run in {folder.path} was trained on other data; use another --out")
    saved = manifest.settings.flat()
    if "steps" in given or "minutes" in given:
        saved |= {"steps": given.get("steps"), "minutes": given.get("minutes")}
    _refuse_changes(saved, given, f"the run in {folder.path}")
    if saved["reward"] not in NAMED and "reward" not in given:  # a folder never names code to run
        raise InputError(f"give reward={saved['reward']} again to go on with this run")
    settings, codec = Settings.from_flat(saved), folder.codec(manifest)
    refuse_nonsense(settings, given)
    return Plan(settings, codec, raw.encode(codec, settings, saved), raw.fingerprint, True)


def _refuse_changes(saved: Mapping[str, Any], given: Mapping[str, Any], where: str) -> None:
    for name, value in given.items():
        if saved.get(name, value) != value and (saved[name], value) != ("bare_words", "words"):
            raise InputError(f"{where} has {name}={saved[name]}, which cannot change to {value}")
