"""The user's data as a list of inputs: files, text or objects in memory."""

import io
import os
import re
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from ..errors import InputError, require_extra
from . import tables
from .corpus import chunks
from .lines import STANDARD_INPUT, as_if_read, failing_to_read, name_of, read_blocks
from .objects import Table, cell_text, is_labelled, is_row, object_table
from .reading import Reading
from .workbooks import workbook_table

COMPRESSED = (".gz", ".bz2", ".xz", ".zst")
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
BINARY_TABLES = (*WORKBOOKS, ".parquet")
TEXT_TABLES = (".tsv", ".csv", *tables.JSON_SUFFIXES, *tables.CONLL_SUFFIXES)
SUFFIXES = (".txt", ".md", *TEXT_TABLES, *BINARY_TABLES, *COMPRESSED)


@dataclass
class Input:
    """A file if it has a path. Otherwise `value` is text, or an object with rows.

    Its `suffix` is that of the format: `.tsv` for `a.TSV.gz`. It `has_text` if it can be read as
    plain text, and `is_table` if its name or its type says so.
    """

    path: Path | None = None
    value: Any = None
    encoding: str = "utf-8"
    in_folder: bool = False
    revision: int = Reading.revision

    def __post_init__(self) -> None:
        path = self.path
        self.name = name_of(path) if path else "the data"
        file = Path(path.name.lower() if path else "")
        self.suffix = Path(file.stem).suffix if file.suffix in COMPRESSED else file.suffix
        self.has_text = self.suffix not in BINARY_TABLES if path else isinstance(self.value, str)
        self.is_table = self.suffix in TEXT_TABLES or not self.has_text

    @property
    def is_strings(self) -> bool:
        return isinstance(self.value, list) and all(isinstance(text, str) for text in self.value)

    def blocks(self) -> Iterator[str]:
        return read_blocks(self.path, self.encoding) if self.path else iter([self.value])

    @cached_property
    def text(self) -> str:
        """Read once, as a pipe must be."""
        text = "".join(self.blocks())
        if not text or text.isspace():
            raise InputError(f"{self.name} is empty")
        return text

    @cached_property
    def table(self) -> Table:
        if self.has_text:
            return tables.text_table(self.name, self.text, self.suffix, self.revision)
        value = self.value
        if self.path:
            with failing_to_read(self.name):
                file = io.BytesIO(self.path.read_bytes())
                if self.suffix in WORKBOOKS:
                    return workbook_table(self.name, file, self.suffix, self.revision)
                value = _parquet(self.name, file)
        return object_table(value, self.name, partial(cell_text, lists=self.revision > 1))


class Text:
    """Running text in chunks. Files are read again at each pass, and so take no memory."""

    def __init__(self, inputs: list[Input], reading: Reading) -> None:
        self.reading = reading
        self._inputs = [
            one if one.path is None or os.path.isfile(one.path) else Input(value=one.text)
            for one in inputs
        ]
        self.head = next((chunk[:1000] for chunk in self if chunk.strip()), "")
        if not self.head:
            raise InputError(f"{inputs[0].name} is empty")

    def __iter__(self) -> Iterator[str]:
        return chunks(self._blocks())

    def _blocks(self) -> Iterator[str]:
        """Each input starts on a new line."""
        last = "\n"
        for one in self._inputs:
            if not last.endswith("\n"):
                yield (last := "\n")
            for last in filter(None, one.blocks()):
                yield last


def find_inputs(data: Any, encoding: str | None, like: Reading, is_text: bool) -> list[Input]:
    """If `is_text`, strings that name no files are the text itself."""
    if callable(getattr(data, "read", None)):  # an open file
        with failing_to_read("the data"):
            content = data.read()
            text = content if isinstance(content, str) else content.decode(encoding or "utf-8")
        return [Input(value=as_if_read(text))]
    if isinstance(data, str) and _is_content(data, is_text):
        return [Input(value=as_if_read(data))]
    if isinstance(data, str | os.PathLike):
        data, is_text = [data], False
    if is_labelled(data) or hasattr(type(data), "to_pylist") or not is_row(data):
        return [Input(value=data)]
    items = list(data)
    if not items:
        raise InputError("there is no data")
    if all(map(is_labelled, items[:20])) and not isinstance(items[0], Mapping):  # DataFrames
        return [Input(value=item) for item in items]
    if not _are_paths(items, is_text):
        if not is_text and all(isinstance(item, str) for item in items):  # the lines of a table
            return [Input(value="\n".join(item.rstrip("\r\n") for item in items))]
        return [Input(value=items)]
    return [
        Input(file, None, encoding or _remembered_encoding(file, like), file != Path(item))
        for item in items
        for file in _files(item)
    ]


def are_aligned(source: Input, target: Input) -> bool:
    """Whether two files are line-aligned sources and targets, and not two tables."""
    if source.in_folder or not (source.has_text and target.has_text):
        return False
    return not (_shows_columns(source) and _shows_columns(target))


def _shows_columns(one: Input) -> bool:
    lines = tables.first_lines(one.text)
    if one.suffix in (*tables.JSON_SUFFIXES, *tables.DICTIONARY_SUFFIXES) or tables.has_tabs(lines):
        return True
    spaced = all(line.startswith(";;;") or "  " in line.strip() for line in lines)
    with suppress(InputError):
        known = (
            one.is_table
            or spaced
            or (one.revision > 1 and (tables.find_format(lines) or tables.is_conll(one.text)))
        )
        return bool(known) and tables.has_columns(one.table)
    return False


def _is_content(string: str, is_text: bool) -> bool:
    """Whether a string is too unlike a path for a missing file to be the likely mistake."""
    if os.path.exists(string):
        return False
    sentence = " " in string and not re.search(r"[/\\]|\.\w+$", string)
    return "\n" in string or (is_text and (sentence or len(string) > 255))


def _are_paths(items: list[Any], is_text: bool) -> bool:
    if not all(isinstance(item, str | os.PathLike) for item in items):
        return False
    if any(isinstance(item, os.PathLike) for item in items):
        return True
    if not is_text:
        return "\t" not in items[0]
    some = items[:100]
    files = sum(os.path.isfile(item) or item.lower().endswith(SUFFIXES) for item in some)
    others = sum(os.path.isdir(item) or item == STANDARD_INPUT for item in some)
    return 2 * files >= len(some) or files + others == len(some)


def _files(name: str | os.PathLike[str]) -> list[Path]:
    """The file itself, or a folder's non-hidden files, recursively and sorted by name."""
    if not name:  # as a path, it would be the working folder
        raise InputError("there is no data: a file's name is empty")
    path = Path(name)
    if not os.path.isdir(path):
        return [path]
    found = (file for file in sorted(path.rglob("*")) if file.is_file())
    files = [f for f in found if not any(p.startswith(".") for p in f.relative_to(path).parts)]
    if not files:
        raise InputError(f"the folder {path} holds no files")
    return files


def _remembered_encoding(path: Path, like: Reading) -> str:
    """The run's encoding is for files that are not UTF-8, as it would garble those that are."""
    if like.encoding == "utf-8" or not os.path.isfile(path):
        return "utf-8"
    try:
        deque(read_blocks(path), 0)
    except InputError:
        return like.encoding
    return "utf-8"


def _parquet(name: str, file: io.BytesIO) -> Any:
    stored = require_extra("pyarrow.parquet", "parquet", name).ParquetFile(file)
    table = stored.read(use_threads=False)  # threads on a Python file can abort at exit
    index = [column for column in table.column_names if column.startswith("__index_level_")]
    return table.drop_columns(index).to_pylist()
