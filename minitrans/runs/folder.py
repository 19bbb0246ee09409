"""The run folder. Every file is replaced whole or not at all, and none holds a pickle."""

import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass

from ..errors import InputError
from ..models import Model
from ..text.codec import Codec
from ..text.imported import ImportedTokenizer
from ..text.tokenizers import OWN_KINDS, Tokenizer, load_tokenizer
from ..training.store import MANIFEST, MODEL, PARTIAL, Store
from .settings import Settings

FORMAT = 1
_LOCK = ".lock"


@dataclass(frozen=True)
class Manifest:
    format: int
    settings: Settings
    data: str  # a hash of the training and validation text
    tokenizers: dict[str, int]  # the CRC-32 of each file; with a source of its own, there are two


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

    def create(self, settings: Settings, codec: Codec, model: Model, data: str = "") -> None:
        """The manifest comes last, so a folder that has one is complete."""
        self.refuse_if_taken()
        (self.path / (MANIFEST + PARTIAL)).touch()
        files = {"target.tokenizer": codec.target.to_bytes()}
        if codec.source is not None and codec.source is not codec.target:
            files["source.tokenizer"] = codec.source.to_bytes()
        for name, content in files.items():
            self._write(name, content)
        self.save_tensors(MODEL, model.weights)
        checksums = {name: zlib.crc32(content) for name, content in files.items()}
        self.save_manifest(Manifest(FORMAT, settings, data, checksums))

    def save_manifest(self, manifest: Manifest) -> None:
        self._write(MANIFEST, json.dumps(asdict(manifest), indent=2).encode() + b"\n")

    def manifest(self) -> Manifest:
        path = self.path / MANIFEST
        if not path.is_file():
            raise InputError(f"{self.path} is not a run folder: it has no {MANIFEST}")
        try:
            saved = json.loads(path.read_bytes())
            if saved["format"] == FORMAT:
                flat = {k: v for group in saved["settings"].values() for k, v in group.items()}
                return Manifest(
                    FORMAT, Settings.from_flat(flat), saved["data"], dict(saved["tokenizers"])
                )
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{path} is damaged: {error}") from None
        raise InputError(f"{path} has format {saved['format']}, not {FORMAT}: upgrade minitrans")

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
