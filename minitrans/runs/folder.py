"""The run folder. Every file is replaced whole or not at all, and none holds a pickle."""

import json
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any

from ..catalog import config_for
from ..config import OWN
from ..errors import InputError
from ..layers import Layer, Parameter
from ..models import ARCHITECTURES, Model
from ..text.classes import ClassCodec, Listed, Ngrams, load_listed
from ..text.codec import Codec
from ..text.imported import ImportedTokenizer
from ..text.reading import Reading
from ..text.tokenizers import OWN_KINDS, Tokenizer, load_tokenizer
from ..training.faults import first_bad
from ..training.store import MANIFEST, PARTIAL, Store
from .settings import Settings


@dataclass(frozen=True)
class Usage:
    """What a run has found out about its data, for the commands that follow."""

    reading: Reading | None = None  # its columns, header and encoding
    labels: tuple[str, ...] = ()  # the targets, if they are a closed set
    prompted: bool = False  # whether a language model learnt pairs, as prompts and answers
    inherited_ids: tuple[int, ...] = ()  # how many target and source ids the starting run had


class RunFolder(Store):
    def create(
        self,
        settings: Settings,
        codec: Codec,
        model: Model,
        data: str = "",
        usage: Usage | None = None,
    ) -> None:
        files = {"target.tokenizer": codec.target.to_bytes()}
        if codec.source is not None and codec.source is not codec.target:
            files["source.tokenizer"] = codec.source.to_bytes()
        checksums = {name: zlib.crc32(content) for name, content in files.items()}
        self.begin(model, _manifest(settings, data, checksums, usage or Usage()), files)

    def update(self, settings: Settings, usage: Usage) -> None:
        with self.saved() as saved:
            manifest = _manifest(settings, saved["data"], saved["tokenizers"], usage)
        self.save_manifest(manifest)

    def save_request(self, request: Mapping[str, Any]) -> None:
        """Until there is a run, the unfinished manifest holds what the user has asked for."""
        with self.locked():
            (self.path / (MANIFEST + PARTIAL)).write_text(json.dumps({"request": request}))

    def saved_request(self) -> dict[str, Any]:
        """Of a run that was stopped in its trial. It is empty if that was before or after."""
        with suppress(FileNotFoundError, KeyError, ValueError):
            return dict(json.loads((self.path / (MANIFEST + PARTIAL)).read_bytes())["request"])
        return {}

    def if_own(self, model: type[Model] | None) -> type[Model] | None:
        """The user's class if the run was made with one, and None if it is of an architecture."""
        return model if str(self.saved_settings().get("arch")).startswith(OWN) else None

    def read(self, model: type[Model] | None = None) -> tuple[Settings, Codec, Usage]:
        """`model` is the user's class. The folder holds its name, and never imports it."""
        flat = self.saved_settings()
        if "batch_size" in flat and "arch" not in flat:
            raise InputError(
                f"{self.path} holds a run of fit: build the model, and call minitrans.load_weights"
            )
        arch = str(flat.get("arch"))
        wanted = config_for(model).arch if model or arch.startswith(OWN) else arch
        if arch.startswith(OWN) and wanted != arch:
            name = arch.removeprefix(OWN)
            raise InputError(
                f"{self.path} holds a model of your class {name}: "
                f"pass --model FILE.py:{name}, or model={name} in Python"
            )
        if model and wanted != arch and not issubclass(model, ARCHITECTURES.get(arch, ())):
            raise InputError(f"{self.path} holds a {arch}, which {model.__name__} does not extend")
        for name in flat.keys() - Settings.from_flat({"model": model}).flat().keys():
            if model:
                raise InputError(f"{self.path} has a setting {name}, which {model.__name__} lacks")
        with self.saved() as saved:
            settings = Settings.from_flat(flat | {"model": model, "arch": wanted})
            usage = asdict(Usage()) if saved["format"] == 1 else saved["usage"]
            reading = usage["reading"] and Reading.from_json(usage["reading"])
            inherited = tuple(map(int, usage.get("inherited_ids", ())))
            labels = tuple(map(str, usage["labels"]))
            usage = Usage(reading, labels, bool(usage["prompted"]), inherited)
            checksums = dict(saved["tokenizers"])
        return settings, self._codec(settings, checksums), usage

    def _codec(self, settings: Settings, checksums: dict[str, int]) -> Codec:
        def read(name: str, kind: str) -> Tokenizer:
            path = self.path / name
            if not path.is_file() or zlib.crc32(path.read_bytes()) != checksums.get(name):
                raise InputError(f"{path} is missing, damaged or from another run")
            if kind in OWN_KINDS:
                return load_tokenizer(kind, path.read_bytes())
            if kind in (Listed.kind, Ngrams.kind):
                return load_listed(path.read_bytes())
            return ImportedTokenizer.from_bytes(path.read_bytes())

        text = settings.text
        target = read("target.tokenizer", text.target_tokens)
        if isinstance(target, Listed):
            source = read("source.tokenizer", text.source_tokens)
            return ClassCodec(target, source, per_word=text.task == "tags")
        if "source.tokenizer" in checksums:
            return Codec(target, read("source.tokenizer", text.source_tokens))
        return Codec(target, target if text.task == "translate" else None, settings.model.copy)


def _manifest(settings: Settings, data: str, files: dict[str, int], usage: Usage) -> dict[str, Any]:
    """`data` is a hash of the training and validation text; `files` has each tokeniser's CRC-32."""
    return {"settings": asdict(settings), "data": data, "tokenizers": files, "usage": asdict(usage)}


def refuse_if_unlike(edited: Layer, built: Layer) -> None:
    """A folder holds settings and weights, so any other edit would be lost when it is loaded."""
    ours, theirs = _structure(edited), _structure(built)
    for path in sorted(ours.keys() | theirs.keys()):
        is_addition = path not in theirs and isinstance(ours[path], int | float | str)
        if ours.get(path) != theirs.get(path) and not is_addition:
            raise InputError(
                f"{path} is not what the run's settings build, so it would not load again: "
                "make the change in a class of your own, and pass that as model="
            )
    if name := first_bad(edited.weights):
        raise InputError(f"{name} is not finite, so it would not load again")


def _structure(model: Layer) -> dict[str, Any]:
    """By path, each inner layer's class, each parameter's shape, and each plain value."""
    found: dict[str, Any] = {}
    for path, layer in model.layers().items():
        for name, member in layer.members():
            place = f"{path}.{name}".lstrip(".")
            if isinstance(member, Layer):
                found[place] = type(member).__qualname__, "forward" in vars(member)
            elif isinstance(member, Parameter):
                found[place] = member.shape
            elif isinstance(member, int | float | str) and name not in ("path", "site", "learns"):
                found[place] = member
    return found
