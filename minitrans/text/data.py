"""The one way in for data: files and Python objects as pairs, items, sources or running text."""

import os
from collections.abc import Iterable, Iterator, Sized
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any, TypeAlias

from ..errors import InputError, notice
from .columns import Columns, Layout, Need, holds_pairs
from .fields import SEPARATOR
from .inputs import Input, Text, are_aligned, find_inputs
from .lines import as_if_read, lines_of_blocks, split_lines
from .objects import Table, cell_text, is_labelled, is_row, object_table
from .picking import (
    Cells,
    Pairs,
    aligned_pairs,
    are_value_labels,
    label_spelling,
    one_line,
    pick,
    text_of,
)
from .reading import Reading, Rows

# A path, "-", a folder or several of these; text; a DataFrame, array or dict; an iterable of rows.
Data: TypeAlias = str | os.PathLike[str] | Iterable[Any]
GROUP = 4096  # rows of a table that are translated together


@dataclass(frozen=True)
class Reader:
    """What the user says about reading. How a run read its own data, `like`, settles the rest."""

    columns: Columns | None = None
    encoding: str | None = None
    header: bool | None = None
    like: Reading | None = None

    def pairs(self, data: Data) -> Rows[tuple[str, str]]:
        """Sources and targets, from tables joined in order or from two aligned files."""
        return self._pairs(self.inputs(data))

    def items(self, data: Data) -> Rows[str]:
        """The items of a list: the lines of a text, or one column of a table."""
        items, reading = [], self._reading
        for one in self.inputs(data, is_text=True):
            if self._is_table(one):
                rows, reading = self._pick(one.table, "text", reading)
                items += [one_line(cells[0]) if cells else "" for cells in rows]
            else:
                items += split_lines(one.text)[bool(self.header) :]
        if not (found := Rows[str]((item.strip() or None for item in items), reading)):
            raise InputError("there is no data")
        return found

    def text(self, data: Data, raw: bool = False) -> Text:
        """Running text. A table gives one column, unless `raw` takes its file as text."""
        raw = self.columns is None and (raw or self._reading.raw)
        return self._text(self.inputs(data, is_text=True), raw)

    def text_or_pairs(self, data: Data) -> Text | Rows[tuple[str, str]]:
        """Pairs if the data is a table of them, and otherwise running text."""
        inputs, like = self.inputs(data, is_text=True), self._reading
        afresh, first = replace(self, like=like.plain()), inputs[0]
        tabular = self.columns is not None or (first.is_table and not first.is_strings)
        if tabular and holds_pairs(first.table, self.columns):
            return (self if len(like.numbers) > 1 else afresh)._pairs(inputs)
        return (self if len(like.numbers) == 1 else afresh)._text(inputs, raw=False)

    def sources(self, data: Any) -> list[str]:
        """Sources to translate, by position. A string is always a source, and a `Path` a file."""
        if isinstance(data, os.PathLike):
            return list(chain(*self.stream(data)))
        if isinstance(data, list) and any(item is None for item in data):
            raise InputError("sentences must come as a list of strings, and one is None")
        if isinstance(data, Sized) and not isinstance(data, str) and not len(data):
            return []
        if not is_labelled(data):
            items = data.to_pylist() if hasattr(type(data), "to_pylist") else data
            data = list(items) if is_row(items) else [items]
            if not any(map(is_row, data)):
                return next(self._checked_for_columns([list(map(cell_text, data))]))
        return self._sources(object_table(data))

    def stream(self, path: str | os.PathLike[str]) -> Iterator[list[str]]:
        """Groups of sources to translate: plain lines as they arrive, or a table's sources."""
        for one in self.inputs(Path(path)):
            if self._is_table(one) or self.header:
                sources = self._sources(one.table)
                yield from (sources[at : at + GROUP] for at in range(0, len(sources), GROUP))
            else:
                groups, find_header = lines_of_blocks(one.blocks()), self.header is None
                groups = self._reading.without_answers(groups, find_header, notice)
                yield from self._checked_for_columns(groups)

    def inputs(self, data: Data, is_text: bool = False) -> list[Input]:
        found = find_inputs(data, self.encoding, self._reading, is_text)
        return [replace(one, revision=self._reading.revision) for one in found]

    @property
    def _reading(self) -> Reading:
        like = self.like or Reading()
        return replace(like, encoding=self.encoding or like.encoding)

    def _is_table(self, one: Input) -> bool:
        return one.is_table or self.columns is not None

    def _pick(self, table: Table, need: Need, like: Reading) -> tuple[list[Cells], Reading]:
        return pick(Layout(table, need, self.columns, self.header, like))

    def _pairs(self, inputs: list[Input]) -> Rows[tuple[str, str]]:
        if len(inputs) == 2 and are_aligned(*inputs):
            pairs, reading, more = aligned_pairs(*inputs), self._reading.plain(), []
        else:
            (pairs, reading), more = self._table_pairs(inputs[0], self._reading), inputs[1:]
        if reading.respelled is None:
            reading = replace(reading, respelled=are_value_labels(pairs))
        others = replace(self, columns=None) if reading.names else self  # by the first's names
        for one in more:
            pairs += others._table_pairs(one, reading)[0]
        if reading.respelled:
            pairs = [pair and (pair[0], label_spelling(pair[1])) for pair in pairs]
        return Rows(pairs, reading)

    def _table_pairs(self, one: Input, like: Reading) -> tuple[Pairs, Reading]:
        rows, reading = self._pick(one.table, "pairs", like)
        revision = like.revision
        pairs = [
            (text_of(cells[:-1], revision), text_of(cells[-1:], revision)) if cells else None
            for cells in rows
        ]
        return pairs, reading

    def _text(self, inputs: list[Input], raw: bool) -> Text:
        texts, reading = [], self._reading
        for one in inputs:
            if one.has_text and (raw or not self._is_table(one)):
                texts.append(one)
            elif one.is_strings:
                lines = (text.removesuffix("\n") + "\n" for text in one.value)
                texts.append(Input(value=as_if_read("".join(lines))))
            else:
                rows, reading = self._pick(one.table, "text", reading)
                texts.append(Input(value="".join(f"{cells[0]}\n" for cells in rows if cells)))
        return Text(texts, replace(reading, raw=raw))

    def _sources(self, table: Table) -> list[str]:
        rows, _ = self._pick(table, "sources", self._reading)
        return [text_of(cells, self._reading.revision) if cells else "" for cells in rows]

    def _checked_for_columns(self, groups: Iterable[list[str]]) -> Iterator[list[str]]:
        """Say, once, if a line lacks some of the columns that the run's sources have."""
        tabs = len(self._reading.numbers) - 2
        for lines in groups:
            odd = (line for line in lines if line.strip() and line.count(SEPARATOR) != tabs)
            if tabs > 0 and (line := next(odd, None)):
                notice(f"this run reads {tabs + 1} columns with tabs between, unlike {line[:60]!r}")
                tabs = 0
            yield lines


def load_pairs(
    data: Data,
    columns: Columns | None = None,
    encoding: str | None = None,
    *,
    header: bool | None = None,
) -> Rows[tuple[str, str]]:
    """Sources and targets, as `train` reads them."""
    return Reader(columns, encoding, header, Reading(respelled=None)).pairs(data)
