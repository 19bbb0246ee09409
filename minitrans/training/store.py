"""The files that training writes. Each is replaced whole or not at all, and none holds a pickle."""

import json
import os
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from ..backend import Array, like, to_host
from ..errors import InputError
from ..layers import Layer

MODEL, FROZEN = "model.safetensors", "frozen.safetensors"
CHECKPOINT, METRICS = "checkpoint.safetensors", "metrics.jsonl"
MANIFEST, PARTIAL = "run.json", ".partial"
_READER_SECONDS = 30  # how long to wait for a reader to let go of a file


class Store:
    """A file of tensors carries its own seal: their checksum, and the id of its run.

    No file has to change with another, so a crash between two writes leaves both valid.
    """

    run_id = ""  # none for a run that began in format 1, whose files may have no seal

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)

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
