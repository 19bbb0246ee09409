"""The one way in for data: files and Python objects as pairs, items, sources or running text.

Each function takes what the user says of `columns`, `encoding` and `header`, and `like`, the way
that a run's training data was read, which settles whatever the user leaves unsaid.
"""

import os
from collections.abc import Iterable, Iterator, Sized
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, TypeAlias

from ..errors import InputError, notice
from .columns import Columns, holds_pairs
from .corpus import chunks_of_blocks
from .fields import SEPARATOR
from .inputs import Input, find_inputs
from .lines import as_if_read, lines_of_blocks, split_lines
from .objects import cell_text, is_labelled, is_row, object_table
from .picking import Cells, aligned_pairs, one_line, pick, source_of
from .reading import Reading, Rows
from .tables import DICTIONARY_SUFFIXES, JSON_SUFFIXES, first_lines, has_columns, has_tabs

# A path, "-", a folder or several of these; text; a DataFrame, array or dict; an iterable of rows.
Data: TypeAlias = str | os.PathLike[str] | Iterable[Any]
GROUP = 4096  # rows of a table that are translated together


def load_pairs(
    data: Data,
    columns: Columns | None = None,
    encoding: str | None = None,
    *,
    header: bool | None = None,
    like: Reading | None = None,
) -> Rows[tuple[str, str]]:
    """Sources and targets, from tables joined in order or from two aligned files."""
    like = like or Reading()
    return _pairs(find_inputs(data, encoding, like, is_text=False), columns, encoding, header, like)


def _pairs(
    inputs: list[Input],
    columns: Columns | None,
    encoding: str | None,
    header: bool | None,
    like: Reading,
) -> Rows[tuple[str, str]]:
    if len(inputs) == 2 and _are_aligned(*inputs):
        return Rows(aligned_pairs(*inputs), Reading(encoding=encoding or like.encoding))
    rows, reading = pick(inputs[0].table, "pairs", columns, header, like)
    for one in inputs[1:]:  # where the first table has names, the others go by them
        rows += pick(one.table, "pairs", None if reading.names else columns, header, reading)[0]
    pairs = ((source_of(cells[:-1]), one_line(cells[-1])) if cells else None for cells in rows)
    return Rows(pairs, replace(reading, encoding=encoding or like.encoding))


def load_items(
    data: Data,
    columns: Columns | None = None,
    encoding: str | None = None,
    *,
    header: bool | None = None,
    like: Reading | None = None,
) -> Rows[str]:
    """The items of a list: the lines of a text, or one column of a table."""
    like = reading = like or Reading()
    items: list[str] = []
    for one in find_inputs(data, encoding, like, is_text=True):
        if one.is_table or columns is not None:
            rows, reading = pick(one.table, "text", columns, header, reading)
            items += [one_line(cells[0]) if cells else "" for cells in rows]
        else:
            items += split_lines(one.text)[bool(header) :]
    reading = replace(reading, encoding=encoding or like.encoding)
    if not (found := Rows[str]((item.strip() or None for item in items), reading)):
        raise InputError("there is no data")
    return found


class Text:
    """Running text in chunks. Files are read again at each pass, and so take no memory."""

    def __init__(self, inputs: list[Input], reading: Reading) -> None:
        self.reading = reading
        self._inputs = [
            one if one.path is None or os.path.isfile(one.path) else Input(value=one.text)
            for one in inputs
        ]
        self.characters, self.head = 0, ""
        blank = True
        for chunk in self:
            self.characters += len(chunk)
            self.head = self.head or chunk[:1000]
            blank = blank and not chunk.strip()
        if blank:
            raise InputError(f"{inputs[0].name} is empty")

    def __iter__(self) -> Iterator[str]:
        return chunks_of_blocks(self._blocks())

    def _blocks(self) -> Iterator[str]:
        """Each input starts on a new line."""
        last = "\n"
        for one in self._inputs:
            if not last.endswith("\n"):
                yield (last := "\n")
            for last in filter(None, one.blocks()):
                yield last


def load_corpus(
    data: Data,
    columns: Columns | None = None,
    encoding: str | None = None,
    *,
    header: bool | None = None,
    like: Reading | None = None,
    raw: bool = False,
) -> Text:
    """Text for a language model. A table gives one column, unless `raw` takes its file as text."""
    like = like or Reading()
    inputs = find_inputs(data, encoding, like, is_text=True)
    return _text(inputs, columns, encoding, header, like, columns is None and (raw or like.raw))


def load_text_or_pairs(
    data: Data,
    columns: Columns | None = None,
    encoding: str | None = None,
    *,
    header: bool | None = None,
    like: Reading | None = None,
) -> Text | Rows[tuple[str, str]]:
    """Pairs if the data is a table of them, and otherwise running text."""
    like = like or Reading()
    inputs = find_inputs(data, encoding, like, is_text=True)
    first = inputs[0]
    tabular = (first.is_table and not first.is_strings) or columns is not None
    if tabular and holds_pairs(first.table, columns):
        like = like if len(like.numbers) > 1 else Reading(encoding=like.encoding)
        return _pairs(inputs, columns, encoding, header, like)
    like = like if len(like.numbers) == 1 else Reading(encoding=like.encoding)
    return _text(inputs, columns, encoding, header, like, raw=False)


def _text(
    inputs: list[Input],
    columns: Columns | None,
    encoding: str | None,
    header: bool | None,
    like: Reading,
    raw: bool,
) -> Text:
    texts, reading = [], like
    for one in inputs:
        if one.has_text and (raw or not (one.is_table or columns is not None)):
            texts.append(one)
        elif one.is_strings:
            lines = (text.removesuffix("\n") + "\n" for text in one.value)
            texts.append(Input(value=as_if_read("".join(lines))))
        else:
            rows, reading = pick(one.table, "text", columns, header, reading)
            texts.append(Input(value="".join(f"{cells[0]}\n" for cells in rows if cells)))
    return Text(texts, replace(reading, encoding=encoding or like.encoding, raw=raw))


def stream_sources(
    path: str | os.PathLike[str],
    columns: Columns | None = None,
    encoding: str | None = None,
    *,
    header: bool | None = None,
    like: Reading | None = None,
) -> Iterator[list[str]]:
    """Groups of sources to translate: plain lines as they arrive, or a table's source column."""
    like = like or Reading()
    for one in find_inputs(Path(path), encoding, like, is_text=False):
        if one.is_table or columns is not None or header:
            sources = _sources(pick(one.table, "sources", columns, header, like)[0])
            yield from (sources[first : first + GROUP] for first in range(0, len(sources), GROUP))
        else:
            groups = _without_answers(lines_of_blocks(one.blocks()), one.name, header, like)
            yield from _checked_for_columns(groups, like)


def as_sources(
    data: Any,
    columns: Columns | None = None,
    encoding: str | None = None,
    *,
    header: bool | None = None,
    like: Reading | None = None,
) -> list[str]:
    """Sources to translate, by position. A string is always a source, and a `Path` a file."""
    if isinstance(data, os.PathLike):
        return list(chain(*stream_sources(data, columns, encoding, header=header, like=like)))
    if isinstance(data, list) and any(item is None for item in data):
        raise InputError("sentences must come as a list of strings, and one is None")
    if isinstance(data, Sized) and not isinstance(data, str) and not len(data):
        return []
    if not is_labelled(data):
        items = data.to_pylist() if hasattr(type(data), "to_pylist") else data
        data = list(items) if is_row(items) else [items]
        if not any(map(is_row, data)):
            return next(_checked_for_columns([list(map(cell_text, data))], like or Reading()))
    return _sources(pick(object_table(data), "sources", columns, header, like or Reading())[0])


def _sources(rows: list[Cells]) -> list[str]:
    return [source_of(cells) if cells else "" for cells in rows]


def _checked_for_columns(groups: Iterable[list[str]], like: Reading) -> Iterator[list[str]]:
    """Say, once, if a line lacks some of the columns that the run's sources have."""
    tabs = len(like.numbers) - 2
    for lines in groups:
        for line in lines if tabs > 0 else []:
            if line.strip() and line.count(SEPARATOR) != tabs:
                notice(f"this run reads {tabs + 1} columns with tabs between, unlike {line[:60]!r}")
                tabs = 0
                break
        yield lines


def _without_answers(
    groups: Iterator[list[str]], name: str, header: bool | None, like: Reading
) -> Iterator[list[str]]:
    """Lines that have as many tab-separated cells as the run's table give their sources."""
    columns = [number - 1 for number in like.numbers[:-1]]
    names, told = [name.casefold() for name in like.names], False
    for number, lines in enumerate(groups):
        top = [cell.strip().casefold() for cell in lines[0].split(SEPARATOR)]
        if number == 0 and header is None and names and set(names) <= set(top):
            columns, like = [top.index(name) for name in names[:-1]], replace(like, width=len(top))
            lines = lines[1:]
        for index, line in enumerate(lines if columns else []):
            if line.count(SEPARATOR) == like.width - 1:
                cells = line.split(SEPARATOR)
                lines[index] = SEPARATOR.join(cells[column] for column in columns)
                if not told:
                    shown = "+".join(str(column + 1) for column in columns)
                    notice(f"{name} has the columns of the run's table: column {shown} is read")
                told = True
        yield lines


def _are_aligned(source: Input, target: Input) -> bool:
    """Two files hold a side each, unless both are tables."""
    if source.in_folder or not (source.has_text and target.has_text):
        return False
    return not (_shows_columns(source) and _shows_columns(target))


def _shows_columns(one: Input) -> bool:
    lines = first_lines(one.text)
    if one.suffix in (*JSON_SUFFIXES, *DICTIONARY_SUFFIXES) or has_tabs(lines):
        return True
    spaced = all(line.startswith(";;;") or "  " in line.strip() for line in lines)
    with suppress(InputError):
        return (one.is_table or spaced) and has_columns(one.table)
    return False
