"""What `train` and `evaluate` accept as data: files, or pairs that are already in memory."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

from ..errors import InputError
from .lines import read_text
from .pairs import read_pairs

Data: TypeAlias = str | Path | Sequence[str | Path] | Sequence[tuple[str, str]]


def _paths(data: Any) -> list[Any] | None:
    items = [data] if isinstance(data, str | os.PathLike) else list(data)
    if not items:
        raise InputError("there is no data")
    return items if all(isinstance(item, str | os.PathLike) for item in items) else None


def load_pairs(
    data: Data, columns: Sequence[str] | str | None = None, encoding: str = "utf-8"
) -> list[tuple[str, str]]:
    data = data if isinstance(data, str | os.PathLike) else list(data)  # type: ignore[assignment]
    if paths := _paths(data):
        names = columns.split(",") if isinstance(columns, str) else columns
        return read_pairs(paths, names and [str(name).strip() for name in names], encoding)
    pairs = []
    for number, pair in enumerate(data, 1):  # type: ignore[arg-type]
        match pair:
            case [str(source), str(target)] if source.strip() and target.strip():
                pairs.append((source.strip(), target.strip()))
            case _:
                raise InputError(f"pair {number} is not two strings with text in both")
    return pairs


def load_text(data: Data, encoding: str = "utf-8") -> str:
    paths = _paths(data)
    if not paths or len(paths) != 1:
        raise InputError("a language model takes one text file")
    return read_text(paths[0], encoding)
