"""The run folder. Every file is replaced whole or not at all, and none holds a pickle."""

import json
import os
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from .backend import Array, like, to_host
from .errors import InputError
from .models import Model
from .settings import Settings
from .text.codec import Codec
from .text.gpt2 import Gpt2Tokenizer
from .text.tokenizers import Tokenizer, load_tokenizer

FORMAT = 1
MODEL, CHECKPOINT, METRICS = "model.safetensors", "checkpoint.safetensors", "metrics.jsonl"
_MANIFEST, _LOCK, _PARTIAL = "run.json", ".lock", ".partial"


@dataclass(frozen=True)
class Manifest:
    format: int
    settings: Settings
    data: str  # a hash of the training and validation text
    tokenizers: dict[str, int]  # the CRC-32 of each file; with a source of its own, there are two


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)

    def holds_run(self) -> bool:
        return (self.path / _MANIFEST).exists()

    def refuse_if_taken(self) -> None:
        """A new run may use an empty folder, or one in which `create` was cut short."""
        if self.holds_run():
            raise InputError(
                f"{self.path} holds a run: go on with --resume, or choose another --out"
            )
        if self.path.is_file():
            raise InputError(f"{self.path} is a file; --out takes a folder")
        names = {path.name for path in self.path.glob("*") if not path.name.startswith(".")}
        if names and _MANIFEST + _PARTIAL not in names:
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
        (self.path / (_MANIFEST + _PARTIAL)).touch()
        files = {"target.tokenizer": codec.target.to_bytes()}
        if codec.source is not None and codec.source is not codec.target:
            files["source.tokenizer"] = codec.source.to_bytes()
        for name, content in files.items():
            self._write(name, content)
        self.save_tensors(MODEL, model.weights)
        checksums = {name: zlib.crc32(content) for name, content in files.items()}
        self.save_manifest(Manifest(FORMAT, settings, data, checksums))

    def save_manifest(self, manifest: Manifest) -> None:
        self._write(_MANIFEST, json.dumps(asdict(manifest), indent=2).encode() + b"\n")

    def manifest(self) -> Manifest:
        path = self.path / _MANIFEST
        if not path.is_file():
            raise InputError(f"{self.path} is not a run folder: it has no {_MANIFEST}")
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
            return Gpt2Tokenizer.from_bytes(data) if kind == "gpt2" else load_tokenizer(kind, data)

        text = manifest.settings.text
        target = read("target.tokenizer", text.target_tokens)
        if "source.tokenizer" in manifest.tokenizers:
            return Codec(target, read("source.tokenizer", text.source_tokens))
        return Codec(
            target, target if text.task == "translate" else None, manifest.settings.model.copy
        )

    def save_tensors(self, name: str, tensors: Mapping[str, Array], notes: Any = None) -> None:
        arrays = {key: to_host(value) for key, value in tensors.items()}
        metadata = {"minitrans": json.dumps(notes)}
        self._write(name, safetensors.numpy.save(arrays, metadata))

    @contextmanager
    def _open(self, name: str) -> Iterator[Any]:
        try:
            with safe_open(self.path / name, "np") as file:
                yield file
        except (SafetensorError, FileNotFoundError, TypeError, json.JSONDecodeError) as error:
            raise InputError(
                f"{self.path / name} is missing, cut off or foreign: {error}"
            ) from None

    def notes(self, name: str, read: Callable[[Any], Any]) -> Any:
        """What was saved beside a file's tensors."""
        with self._open(name) as file:
            return read(json.loads((file.metadata() or {}).get("minitrans", "null")))

    def load_tensors(self, name: str, into: Mapping[str, Array]) -> None:
        """Fill the arrays of `into`, on whichever device they are, from a file of just those."""
        with self._open(name) as file:
            saved = {key: tuple(file.get_slice(key).get_shape()) for key in file.keys()}  # noqa: SIM118
            for key, _ in sorted(saved.items() ^ {k: v.shape for k, v in into.items()}.items()):
                raise InputError(f"{self.path / name} is of another model: {key} does not fit")
            for key, array in into.items():
                values = file.get_tensor(key)
                if not np.isfinite(values).all():
                    raise InputError(f"{self.path / name} is damaged: {key} is not finite")
                array[...] = like(values, array)

    def log(self, record: Mapping[str, Any]) -> None:
        with (self.path / METRICS).open("ab") as file:
            file.write(_line(record))

    def metrics(self) -> list[dict[str, Any]]:
        """The log's records, without a last line that a crash cut short."""
        path = self.path / METRICS
        lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
        try:
            return [dict(json.loads(line)) for line in lines]
        except (ValueError, TypeError) as error:
            raise InputError(f"{path} is damaged: {error}") from None

    def rewind_metrics(self, step: int) -> None:
        """Forget what was logged after the checkpoint: those steps are about to be taken again."""
        kept = [record for record in self.metrics() if record.get("step", 0) <= step]
        self._write(METRICS, b"".join(map(_line, kept)))

    def _write(self, name: str, content: bytes) -> None:
        partial = self.path / (name + _PARTIAL)
        try:
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            if name != _MANIFEST:  # an unfinished manifest marks the folder as ours
                partial.unlink(missing_ok=True)
            raise OSError(error.errno, error.strerror, str(self.path / name)) from None
        partial.replace(self.path / name)


def _line(record: Mapping[str, Any]) -> bytes:
    return json.dumps(record, separators=(",", ":")).encode() + b"\n"
