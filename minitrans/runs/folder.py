"""The run folder. Every file is replaced whole or not at all, and none holds a pickle."""

import hashlib
import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

from ..catalog import OWN, config_for
from ..errors import InputError
from ..models import ARCHITECTURES, Model
from ..text.codec import Codec
from ..text.imported import ImportedTokenizer
from ..text.reading import Reading
from ..text.tokenizers import OWN_KINDS, Tokenizer, load_tokenizer
from ..training.store import FROZEN, MANIFEST, PARTIAL, Store, checksum
from .settings import Settings

FORMAT = 2
_LOCK = ".lock"


@dataclass(frozen=True)
class Usage:
    """What a run has found out about its data, for the commands that follow."""

    reading: Reading | None = None  # its columns, header and encoding
    labels: tuple[str, ...] = ()  # the targets, if they are a closed set
    prompted: bool = False  # whether a language model learnt pairs, as prompts and answers


@dataclass(frozen=True)
class Manifest:
    settings: Settings
    data: str  # a hash of the training and validation text
    tokenizers: dict[str, int]  # the CRC-32 of each file; with a source of its own, there are two
    usage: Usage


class RunFolder(Store):
    def holds_run(self) -> bool:
        return (self.path / MANIFEST).exists()

    def refuse_if_taken(self) -> None:
        """A new run may use an empty folder, or one in which `create` was cut short."""
        if self.holds_run():
            raise InputError(
                f"{self.path} holds a run: go on with --resume, or choose another --out"
            )
        if self.path.is_file():
            raise InputError(f"{self.path} is a file; --out takes a folder")
        names = {path.name for path in self.path.glob("*") if not path.name.startswith(".")}
        if names and MANIFEST + PARTIAL not in names:
            raise InputError(f"{self.path} holds other files: choose an empty or new folder")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other writers out. The system lifts the lock if this process dies."""
        from filelock import FileLock, Timeout

        self.path.mkdir(parents=True, exist_ok=True)
        try:
            held = FileLock(self.path / _LOCK).acquire(blocking=False)
        except Timeout:
            raise InputError(f"another process is training in {self.path}") from None
        with held:
            yield

    def create(
        self,
        settings: Settings,
        codec: Codec,
        model: Model,
        data: str = "",
        usage: Usage | None = None,
    ) -> None:
        """The manifest comes last, so a folder that has one is complete."""
        self.refuse_if_taken()
        (self.path / (MANIFEST + PARTIAL)).touch()
        files = {"target.tokenizer": codec.target.to_bytes()}
        if codec.source is not None and codec.source is not codec.target:
            files["source.tokenizer"] = codec.source.to_bytes()
        for name, content in files.items():
            self._write(name, [content])
        checksums = {name: zlib.crc32(content) for name, content in files.items()}
        origin = json.dumps([settings.flat(), data, checksums, checksum(model.weights)])
        self.run_id = hashlib.sha256(origin.encode()).hexdigest()[:16]
        if frozen := {name: p.value for name, p in model.parameters().items() if p.frozen}:
            self.save_tensors(FROZEN, frozen)
        self.save_weights(model)
        self.save_manifest(Manifest(settings, data, checksums, usage or Usage()))

    def save_manifest(self, manifest: Manifest) -> None:
        saved = {"format": FORMAT, "id": self.run_id} | asdict(manifest)
        self._write(MANIFEST, [json.dumps(saved, indent=2).encode(), b"\n"])

    @contextmanager
    def _saved(self) -> Iterator[dict[str, Any]]:
        """What run.json holds, in today's format."""
        path = self.path / MANIFEST
        if not path.is_file():
            raise InputError(f"{self.path} is not a run folder: it has no {MANIFEST}")
        try:
            saved = json.loads(path.read_bytes())
            known = saved["format"] in (1, FORMAT)
            if known:
                yield _from_format_1(saved) if saved["format"] == 1 else saved
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{path} is damaged: {error}") from None
        if not known:
            raise InputError(f"{path} has format {saved['format']}: upgrade minitrans to open it")

    @cached_property
    def run_id(self) -> str:  # type: ignore[override]
        with self._saved() as saved:
            return str(saved["id"])

    def saved_settings(self) -> dict[str, Any]:
        """By name, and unchecked, so that a run of the user's own model needs no class."""
        with self._saved() as saved:
            return {name: v for group in saved["settings"].values() for name, v in group.items()}

    def has_own_model(self) -> bool:
        return str(self.saved_settings().get("arch")).startswith(OWN)

    def manifest(self, model: type[Model] | None = None) -> Manifest:
        """`model` is the user's class. The folder holds its name, and never imports it."""
        flat = self.saved_settings()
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
        with self._saved() as saved:
            settings = Settings.from_flat(flat | {"model": model, "arch": wanted})
            usage = saved["usage"]
            reading = usage["reading"] and Reading.from_json(usage["reading"])
            usage = Usage(reading, tuple(map(str, usage["labels"])), bool(usage["prompted"]))
            return Manifest(settings, saved["data"], dict(saved["tokenizers"]), usage)

    def codec(self, manifest: Manifest) -> Codec:
        def read(name: str, kind: str) -> Tokenizer:
            path = self.path / name
            if not path.is_file() or zlib.crc32(path.read_bytes()) != manifest.tokenizers.get(name):
                raise InputError(f"{path} is missing, damaged or from another run")
            data = path.read_bytes()
            return (
                load_tokenizer(kind, data)
                if kind in OWN_KINDS
                else ImportedTokenizer.from_bytes(data)
            )

        text = manifest.settings.text
        target = read("target.tokenizer", text.target_tokens)
        if "source.tokenizer" in manifest.tokenizers:
            return Codec(target, read("source.tokenizer", text.source_tokens))
        return Codec(
            target, target if text.task == "translate" else None, manifest.settings.model.copy
        )


def _from_format_1(saved: dict[str, Any]) -> dict[str, Any]:
    """It has no id, so its files need no seal, and it does not say how it read its data."""
    return saved | {"id": "", "usage": asdict(Usage())}
