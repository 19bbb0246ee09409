"""The files that training writes. Each is replaced whole or not at all, and none holds a pickle."""

import hashlib
import json
import os
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from ..backend import Array, like, to_host
from ..errors import InputError
from ..layers import Layer
from ..ops.contract import require

MODEL, FROZEN = "model.safetensors", "frozen.safetensors"
CHECKPOINT, METRICS = "checkpoint.safetensors", "metrics.jsonl"
MANIFEST, PARTIAL = "run.json", ".partial"
FORMAT = 2
_LOCK = ".lock"
_READER_SECONDS = 30  # how long to wait for a reader to let go of a file


class Store:
    """A file of tensors carries its own seal: their checksum, and the id of its run.

    No file has to change with another, so a crash between two writes leaves both valid.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)

    def holds_run(self) -> bool:
        return (self.path / MANIFEST).exists()

    def refuse_if_taken(self) -> None:
        """A new run may use an empty folder, or one in which `create` was cut short."""
        if self.holds_run():
            raise InputError(
                f"{self.path} holds a run: go on with --resume, or choose another --out"
            )
        if not (self.path / (MANIFEST + PARTIAL)).exists():
            require_empty(self.path)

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

    def begin(self, model: Layer, manifest: dict[str, Any], files: Mapping[str, bytes]) -> None:
        """Start a new run. The manifest comes last, so a folder that has one is complete."""
        self.refuse_if_taken()
        (self.path / (MANIFEST + PARTIAL)).touch()
        for name, content in files.items():
            self._write(name, [content])
        origin = json.dumps([manifest, checksum(model.weights)])
        self.run_id = hashlib.sha256(origin.encode()).hexdigest()[:16]
        if frozen := {name: p.value for name, p in model.parameters().items() if p.frozen}:
            self.save_tensors(FROZEN, frozen)
        self.save_weights(model)
        self.save_manifest(manifest)

    def save_manifest(self, manifest: dict[str, Any]) -> None:
        saved = {"format": FORMAT, "id": self.run_id} | manifest
        self._write(MANIFEST, [json.dumps(saved, indent=2).encode(), b"\n"])

    @contextmanager
    def saved(self) -> Iterator[dict[str, Any]]:
        """What run.json holds. A failure to use it is reported as damage."""
        path = self.path / MANIFEST
        if not path.is_file():
            raise InputError(f"{self.path} is not a run folder: it has no {MANIFEST}")
        try:
            saved = json.loads(path.read_bytes())
            known = saved["format"] in (1, FORMAT)
            if known:
                yield saved
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{path} is damaged: {error}") from None
        if not known:
            raise InputError(f"{path} has format {saved['format']}: upgrade minitrans to open it")

    @cached_property
    def run_id(self) -> str:
        """Empty for a run that began in format 1, whose files may have no seal."""
        with self.saved() as saved:
            return "" if saved["format"] == 1 else str(saved["id"])

    def saved_settings(self) -> dict[str, Any]:
        """By name, and unchecked, so that a run of the user's own model needs no class."""
        with self.saved() as saved:
            return {name: v for group in saved["settings"].values() for name, v in group.items()}

    def save_weights(self, model: Layer, score: float | None = None) -> None:
        """Those that are trained. The frozen ones were saved once, when the run began."""
        trained = {name: p.value for name, p in model.parameters().items() if not p.frozen}
        self.save_tensors(MODEL, trained, score, with_frozen=len(trained) < len(model.weights))

    def save_tensors(
        self, name: str, tensors: Mapping[str, Array], notes: Any = None, with_frozen: bool = False
    ) -> None:
        seal = {"run": self.run_id, "crc32": checksum(tensors, notes), "with_frozen": with_frozen}
        self._write(name, _safetensors(tensors, {"minitrans": json.dumps({"notes": notes} | seal)}))

    @contextmanager
    def _open(self, name: str) -> Iterator[tuple[Any, dict[str, Any]]]:
        """The file and its seal. It is read and not mapped, which would count as memory."""
        try:
            with safe_open(self.path / name, "np", backend="pread") as file:
                seal = json.loads((file.metadata() or {}).get("minitrans", "null"))
                if not (isinstance(seal, dict) and "crc32" in seal):
                    seal = {"notes": seal, "run": ""}
                if seal["run"] != self.run_id:
                    raise InputError(f"{self.path / name} is foreign: it is of another model's run")
                yield file, seal
        except (
            SafetensorError,
            FileNotFoundError,
            KeyError,
            TypeError,
            json.JSONDecodeError,
        ) as error:
            raise InputError(
                f"{self.path / name} is missing, cut off or foreign: {error}"
            ) from None

    def notes(self, name: str, read: Callable[[Any], Any]) -> Any:
        """What was saved beside a file's tensors."""
        with self._open(name) as (_, seal):
            return read(seal["notes"])

    def read_tensors(self, name: str) -> Iterator[tuple[str, Array]]:
        """One at a time. A wrong checksum is an error after the last of them."""
        with self._open(name) as (file, seal):
            crc = checksum({}, seal["notes"])
            for key in sorted(file.keys()):
                values = file.get_tensor(key)
                if not np.isfinite(values).all():
                    raise InputError(f"{self.path / name} is damaged: {key} is not finite")
                crc = _continued(crc, key, values)
                yield key, values
        if crc != seal.get("crc32", crc):
            raise InputError(f"{self.path / name} is damaged: its checksum is wrong")
        if seal.get("with_frozen") and name == MODEL:
            yield from self.read_tensors(FROZEN)

    def load_tensors(self, name: str, into: Mapping[str, Array]) -> None:
        """Fill the arrays of `into`, on whichever device they are, from a file of just those."""
        unfilled = dict(into)
        for key, values in self.read_tensors(name):
            array = unfilled.pop(key, None)
            if array is None or array.shape != values.shape:
                raise InputError(f"{self.path / name} is of another model: {key} does not fit")
            array[...] = like(values, array)
        for key in unfilled:
            raise InputError(f"{self.path / name} is of another model: it lacks {key}")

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
        self._write(METRICS, map(_line, kept))

    def _write(self, name: str, parts: Iterable[Any]) -> None:
        partial = self.path / (name + PARTIAL)
        try:
            with partial.open("wb") as file:
                file.writelines(parts)
                file.flush()
                os.fsync(file.fileno())
            _replace(partial, self.path / name)
        except OSError as error:
            if name != MANIFEST:  # an unfinished manifest marks the folder as ours
                partial.unlink(missing_ok=True)
            raise OSError(error.errno, error.strerror, str(self.path / name)) from None


class MemoryStore(Store):
    """For a run without a folder. It holds the log and the kept weights, and no checkpoint."""

    def __init__(self) -> None:
        self._records: list[dict[str, Any]] = []
        self._weights: dict[str, Array] = {}

    def save_weights(self, model: Layer, score: float | None = None) -> None:
        self._weights = {n: p.value.copy() for n, p in model.parameters().items() if not p.frozen}

    def save_tensors(self, *_: Any, **__: Any) -> None:
        """Nothing could resume from a checkpoint."""

    def notes(self, name: str, read: Callable[[Any], Any]) -> Any:
        return read(None)

    def load_tensors(self, name: str, into: Mapping[str, Array]) -> None:
        for key, values in self._weights.items():
            into[key][...] = values

    def log(self, record: Mapping[str, Any]) -> None:
        self._records.append(dict(record))

    def metrics(self) -> list[dict[str, Any]]:
        return self._records


def require_empty(folder: Path) -> None:
    """It need not exist, and may hold hidden files, such as a repository's."""
    require(not folder.is_file(), f"{folder} is a file; --out takes a folder")
    shown = any(folder.glob("[!.]*"))
    require(not shown, f"{folder} holds other files: choose an empty or new folder")


def checksum(tensors: Mapping[str, Array], notes: Any = None) -> int:
    """The CRC-32 of the notes as JSON, and then of each name and its values, in order of name."""
    crc = zlib.crc32(json.dumps(notes).encode())
    for key in sorted(tensors):
        crc = _continued(crc, key, tensors[key])
    return crc


def _continued(crc: int, key: str, values: Array) -> int:
    return zlib.crc32(_bytes(values), zlib.crc32(key.encode(), crc))


def _bytes(values: Array) -> Any:
    return np.ascontiguousarray(to_host(values)).reshape(-1).view(np.uint8)


def _safetensors(tensors: Mapping[str, Array], metadata: dict[str, str]) -> Iterator[Any]:
    """The file in parts. The library's writers copy every tensor, or make a private file."""
    header: dict[str, Any] = {"__metadata__": metadata}
    keys = sorted(tensors, key=lambda key: -tensors[key].dtype.itemsize)  # so that all are aligned
    offset = 0
    for key in keys:
        values = tensors[key]
        span = [offset, offset := offset + values.size * values.dtype.itemsize]
        kind = {"float32": "F32", "float64": "F64"}[values.dtype.name]
        header[key] = {"dtype": kind, "shape": values.shape, "data_offsets": span}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    yield len(text).to_bytes(8, "little") + text
    yield from (_bytes(tensors[key]) for key in keys)


def _replace(new: Path, old: Path) -> None:
    """Windows refuses while another process reads the old file, as `translate` does briefly."""
    for _ in range(20 * _READER_SECONDS):
        with suppress(PermissionError):
            new.replace(old)
            return
        time.sleep(0.05)
    new.replace(old)


def _line(record: Mapping[str, Any]) -> bytes:
    return json.dumps(record, separators=(",", ":")).encode() + b"\n"
