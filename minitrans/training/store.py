"""The files that training writes. Each is replaced whole or not at all, and none holds a pickle."""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from ..backend import Array, like, to_host
from ..errors import InputError

MODEL, CHECKPOINT, METRICS = "model.safetensors", "checkpoint.safetensors", "metrics.jsonl"
MANIFEST, PARTIAL = "run.json", ".partial"


class Store:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)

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
        partial = self.path / (name + PARTIAL)
        try:
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            if name != MANIFEST:  # an unfinished manifest marks the folder as ours
                partial.unlink(missing_ok=True)
            raise OSError(error.errno, error.strerror, str(self.path / name)) from None
        partial.replace(self.path / name)


def _line(record: Mapping[str, Any]) -> bytes:
    return json.dumps(record, separators=(",", ":")).encode() + b"\n"
