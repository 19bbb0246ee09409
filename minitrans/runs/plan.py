"""From data and wishes to the settings, tokenisers and examples of a run."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from ..catalog import config_for
from ..config import refuse_changes
from ..errors import InputError
from ..models import ARCHITECTURES, Encoder, Model
from ..ops.contract import require
from ..text.codec import Codec
from ..text.config import CLASS_TASKS
from ..text.data import Data, Reader
from ..text.inputs import Text
from ..text.objects import is_numeric, is_row
from ..text.reading import Reading
from .compatibility import refuse_nonsense
from .corpus import Corpus, Raw, RawLines, RawText
from .defaults.approach import OF_A_WRITER, Approaches, find_approaches
from .defaults.device import choose_for_device
from .defaults.settings import choose_settings
from .folder import RunFolder, Usage
from .labels import find_class_task
from .pairs import RawPairs
from .settings import Settings, require_reward_again
from .trained import Trained
from .validation import suited_metric

# Settings that may differ from those of the run whose weights a new run starts from.
_FREE = {"dropout", "token_dropout", "glancing", "context", "max_length", "labels"}
_TABBED_PAIRS = re.compile(r"(?:[^\t\n]+\t[^\t\n].*\n){3}")  # in the first three lines
_CAP = "cap_ratio", "cap_extra"
_NOT_IN_A_TRIAL = {"steps", "minutes", "objective", "reward", "reward_from", "samples", "sharpness"}
_READ: dict[str, Any] = {"translate": Reader.pairs, "lines": Reader.items, "lm": Reader.text}


@dataclass(frozen=True)
class Dataset:
    """The data as the user gave it, and what she said about reading it."""

    data: Data
    valid: Data | None
    reader: Reader
    teacher: Trained | None

    def read(self, task: str | None, like: Reading, raw: bool = False) -> Raw:
        """Without a task, a table of pairs is pairs and anything else is running text."""
        reader = replace(self.reader, like=like)
        found: Any
        if task is None:
            found = reader.text_or_pairs(self.data)
            task = "lm" if isinstance(found, Text) else "translate"
            if task == "lm" and _TABBED_PAIRS.match(found.head):
                raise InputError(
                    "the data looks like a table: give --task translate to learn its pairs, "
                    "or --task lm to learn it as text"
                )
        else:
            found = reader.text(self.data, raw) if task == "lm" else _READ[task](reader, self.data)
        require(task == "translate" or not self.teacher, "a teacher needs task=translate")
        valid: Any = []
        if self.valid is not None:
            valid = _READ[task](Reader(like=found.reading), self.valid)
        if task == "translate":
            return RawPairs(found, valid, self.teacher)
        return RawLines(found, valid) if task == "lines" else RawText(found, valid or None)


@dataclass(frozen=True)
class Plan:
    settings: Settings
    corpus: Corpus
    fingerprint: str
    usage: Usage
    resumes: bool = False
    start: Trained | None = None  # the run whose weights this one starts from


class Planner:
    """Reads the data once, and plans a new run for any of the approaches that could suit it."""

    def __init__(
        self,
        dataset: Dataset,
        given: Mapping[str, Any],
        start: Trained | None,
        device: str,
        threads: int,
    ) -> None:
        require(start or not given.get("lora"), "lora tunes a trained model: name one with --init")
        task = given.get("task") or _usual_task(start)
        task = "translate" if task in CLASS_TASKS else task
        _refuse_arrays(dataset, task)
        raw = dataset.read(task, _reading_after(start), raw="task" in given)
        self.notes: list[str] = []
        if isinstance(raw, RawPairs) and (found := _class_task(raw, given, start)):
            task, reason = found
            given = {"task": task} | dict(given)
            if reason:
                self.notes.append(f"Took the targets as {task}, as {reason}. --task overrules it")
        self.prompted = bool(isinstance(raw, RawPairs) and start and start.codec.source is None)
        self.given = {k: value for k, value in given.items() if k != "task" or not self.prompted}
        self.raw, self.start, self.device, self.threads = raw, start, device, threads
        self._codecs: dict[Any, Codec] = {}  # a trial and its run share one, as may two approaches
        self.approaches = self._allowed(_approaches(raw, self.given, start))

    def _allowed(self, approaches: Approaches) -> Approaches:
        """Those with which all of the user's settings have a meaning."""
        allowed, errors = {}, []
        for name, settings in approaches.items():
            try:
                asked = Settings.from_flat(_wanted(self.raw, settings | self.given))
                refuse_nonsense(asked, self.given, self.prompted)
                allowed[name] = settings
            except InputError as error:
                errors.append(error)
        if not allowed:
            raise errors[-1]
        return allowed

    def trials(self, seconds: float, held_out: int) -> dict[str, Plan]:
        """A short run for each approach. Each holds that many sources out, or else a fifth."""
        assert isinstance(self.raw, RawPairs)
        split = self.raw.split
        count = max(split.twentieth(0), min(split.distinct // 5, held_out))
        given = {name: value for name, value in self.given.items() if name not in _NOT_IN_A_TRIAL}
        given |= {"hold_out": max(count, given.get("hold_out", 0)), "ensemble": 1}
        return {name: self.plan(name, given, seconds) for name in self.approaches}

    def plan(
        self, approach: str, given: Mapping[str, Any] | None = None, seconds: float | None = None
    ) -> Plan:
        """A trial has its own settings in the place of the user's, and its length in `seconds`."""
        raw, start, given = self.raw, self.start, given or self.given
        wanted = _wanted(raw, self.approaches[approach] | dict(given))
        asked = Settings.from_flat(wanted)
        classes = asked.text.task in CLASS_TASKS
        if (key := (asked.text, asked.model.copy)) not in self._codecs:
            self._codecs[key] = raw.codec(asked, start.codec if start else None)
        codec = self._codecs[key]
        corpus = raw.encode(codec, asked, wanted)
        corpus.notes.extend(self.notes)
        if start and start.translates and isinstance(raw, RawPairs) and not classes:
            corpus = _continued(corpus, {target for _, target in raw.training}, start, asked)
        wanted = {"select_by": "accuracy" if classes else suited_metric(asked, corpus)} | wanted
        if seconds:
            choice = choose_settings(wanted, corpus, "cpu", self.threads, start, seconds)
        else:
            choice = choose_for_device(wanted, corpus, self.device, self.threads, start)
        settings = Settings.from_flat(choice.settings)
        if choice.reasons:
            corpus.notes.append(f"Chose {'; '.join(choice.reasons)}")
        refuse_nonsense(settings, given, self.prompted)
        inherited: tuple[int, ...] = ()
        if start:
            old = start.model.vocabulary
            # An encoder's head is kept or replaced whole, and never grows.
            inherited = codec.target.size if classes else old.target, old.source or 0
        usage = Usage(raw.reading, corpus.labels, self.prompted, inherited)
        return Plan(settings, corpus, raw.fingerprint, usage, start=start)


def _class_task(
    raw: RawPairs, given: Mapping[str, Any], start: Trained | None
) -> tuple[str, str] | None:
    """The task if an encoder is to learn these pairs, and the reason if the data has decided it."""
    kind = given.get("model") or ARCHITECTURES.get(given.get("arch", ""), Model)
    wanted = issubclass(kind, Encoder) or bool(start and isinstance(start.model, Encoder))
    if (task := given.get("task")) in CLASS_TASKS:
        require(wanted or not start, f"task={task} needs an encoder to start from: import bert")
        require(not raw.teacher, "a teacher needs task=translate")
        return task, ""
    if task or raw.teacher or given.get("labels") is False:
        return None
    if not wanted and (start or given.keys() & OF_A_WRITER):
        return None
    found = find_class_task(raw.training, raw.reading.names, given.get("labels"))
    if not found and start and start.labels:  # the pairs may be too few to show it
        return start.settings.text.task, ""
    require(found or not wanted, "an encoder needs labels or tags: give --task labels or tags")
    return found


def _refuse_arrays(dataset: Dataset, task: str | None) -> None:
    """A list of numbers, or of pairs of them, may be meant as text. No other array is."""
    data: Any = dataset.data
    if dataset.reader.columns is None and is_numeric(data):
        first = next(iter(data)) if is_row(data) else data
        is_pair = is_row(first) and len(first) == 2 and not any(map(is_row, first))
        require(
            is_pair if task in ("translate", None) else task == "lines" and not is_row(first),
            "train learns text, and would learn these numbers' digits: for ids or other arrays, "
            "use minitrans.fit(model, (x, y))",
        )


def _reading_after(start: Trained | None) -> Reading:
    """A new run takes the columns of the run that it starts from, and its labels' spelling."""
    if not (start and (like := start.usage.reading)):
        return Reading(respelled=None)
    respelled = like.respelled if start.labels else None
    return replace(like, respelled=respelled, revision=Reading.revision)


def _usual_task(start: Trained | None) -> str | None:
    """A model of running text may go on with text or with pairs, which None leaves to the data."""
    if start is None or start.translates:
        return "translate"
    return None if start.settings.text.task == "lm" else start.settings.text.task


def _approaches(raw: Raw, given: Mapping[str, Any], start: Trained | None) -> Approaches:
    """The settings that the user's class, the starting run and the raw data decide."""
    declared = config_for(given.get("model")).declared
    if start:
        return {"": declared | _inherited(start, given)}
    asked = declared | dict(given)
    plain = raw.suggested(asked)
    if not isinstance(raw, RawPairs) or given.get("task") in CLASS_TASKS:
        return {"": plain | declared}
    found = find_approaches(raw.training, plain, asked)
    return {name: settings | declared for name, settings in found.items()}


def _wanted(raw: Raw, wanted: dict[str, Any]) -> dict[str, Any]:
    """With what follows from those settings before there is a tokeniser."""
    if classes := wanted.get("task") in CLASS_TASKS:
        wanted = {"per_word": wanted["task"] == "tags"} | wanted
    if isinstance(raw, RawPairs):  # a twentieth of fewer sources would say little, and be missed
        wanted = {"hold_out": raw.split.twentieth(1000 if classes else 300)} | wanted
    if wanted.get("copy"):  # a word must be the same token with and without its punctuation
        sides = ("source_tokens", "target_tokens")
        wanted |= {side: "bare_words" for side in sides if wanted.get(side) == "words"}
    asked = Settings.from_flat(wanted)
    if limit := asked.model.position_limit:
        wanted = {"max_length": min(limit - 1, asked.text.max_length)} | wanted
        wanted = {"context": min(limit, asked.text.context)} | wanted
    return wanted


def _inherited(start: Trained, given: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that come with another run's weights and tokenisers."""
    text = start.settings.text
    fixed = text.values() | start.settings.model.values()
    fixed = {name: value for name, value in fixed.items() if name not in (*_FREE, *_CAP)}
    if text.task == "lm" and given.get("task") == "lines":
        del fixed["task"]
    if start.settings.model.body == "bert":  # it can take either kind of head
        del fixed["task"], fixed["per_word"]
    extends = issubclass(given.get("model", object), start.settings.model.architecture)
    if extends and not start.settings.model.own:
        del fixed["arch"]
    _refuse_changes(fixed, given, f"the run in {start.folder.path}")
    return {"context": min(text.context, 256)} | fixed


def _continued(corpus: Corpus, targets: set[str], start: Trained, asked: Settings) -> Corpus:
    """A model that is tuned can still write what it could: as long a text, and its old labels."""
    cap = {name: max(corpus.fitted[name], getattr(start.settings.text, name)) for name in _CAP}
    labels, old = corpus.labels, set(start.labels)
    if asked.text.labels is not False and (old & set(labels) or targets <= old):
        labels = tuple(sorted(old | set(labels)))
    return replace(corpus, fitted=corpus.fitted | cap, labels=labels)


def plan_resumed(dataset: Dataset, given: Mapping[str, Any], folder: RunFolder) -> Plan:
    """Only the length of the run may change."""
    settings, codec, usage = folder.read(folder.if_own(given.get("model")))
    classifies = settings.text.task in CLASS_TASKS
    task = "translate" if usage.prompted or classifies else settings.text.task
    raw = dataset.read(task, usage.reading or Reading(revision=1), raw=usage.reading is None)
    with folder.saved() as manifest:
        is_same = manifest["data"] == raw.fingerprint
    if not is_same:
        fix = "use another --out"
        if usage.reading is None and task == "translate":
            fix = f"give the --columns and --header or --no-header that it read by, or {fix}"
        raise InputError(f"the run in {folder.path} was trained on other data; {fix}")
    if usage.prompted:  # its task is saved as that of its language model
        given = {name: value for name, value in given.items() if (name, value) != ("task", task)}
    if "steps" in given or "minutes" in given:
        length = {"steps": given.get("steps"), "minutes": given.get("minutes")}
        settings = settings.changed(**length, doublings=given.get("doublings", 0))
    saved = settings.flat()
    _refuse_changes(saved, given, f"the run in {folder.path}")
    require_reward_again(saved, given)
    refuse_nonsense(settings, given, usage.prompted)
    corpus = replace(raw.encode(codec, settings, saved), labels=usage.labels)
    usage = replace(usage, reading=usage.reading or raw.reading)
    return Plan(settings, corpus, raw.fingerprint, usage, resumes=True)


def _refuse_changes(saved: Mapping[str, Any], given: Mapping[str, Any], where: str) -> None:
    """With `copy`, the words that the user asks for were saved as bare words."""
    same = "bare_words", "words"
    fixed = {name: value for name, value in saved.items() if (value, given.get(name)) != same}
    refuse_changes(fixed, given, where)
