"""Read all data: files and Python objects as pairs, items, sources or running text."""

import os
import re
from collections.abc import Iterable, Iterator, Sized
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

from ..errors import InputError, notice
from .columns import Columns, Layout, Need, holds_pairs, leave_out, one_line
from .fields import SEPARATOR
from .inputs import Input, Text, are_aligned, find_inputs
from .lines import as_if_read, lines_of_blocks, split_lines
from .objects import Table, cell_text, is_labelled, is_row, object_table
from .reading import Reading, Rows
from .tables import CONLL_COLUMNS, is_conll

# A path, "-", a folder or several of these; text; a DataFrame, array or dict; an iterable of rows.
type Data = str | os.PathLike[str] | Iterable[Any]
type Pairs = list[tuple[str, str] | None]  # None for a row that is blank or left out
GROUP = 4096  # rows of a table that are translated together
VALUE = re.compile(r"(?i)true|false|-?[0-9]+(?:\.[0-9]+)?")


@dataclass
class Reader:
    """The user's reading options. `like`, how a run read its training data, fills in the rest."""

    columns: Columns | None = None
    encoding: str | None = None
    header: bool | None = None
    like: Reading = field(default_factory=Reading)

    def __post_init__(self) -> None:
        self.like = replace(self.like, encoding=self.encoding or self.like.encoding)

    def pairs(self, data: Data) -> Rows[tuple[str, str]]:
        """Sources and targets, from tables joined in order or from two aligned files."""
        return self._pairs(self.inputs(data))

    def items(self, data: Data) -> Rows[str]:
        """The items of a list: the lines of a text, or one column of a table."""
        items, reading = [], self.like
        for one in self.inputs(data, is_text=True):
            if self._is_table(one):
                rows, reading = self._pick(one.table, "text", reading)
                items += [one_line(row or "") for row in rows]
            else:
                items += split_lines(one.text)[bool(self.header) :]
        if not (found := Rows[str]((item.strip() or None for item in items), reading)):
            raise InputError("there is no data")
        return found

    def text(self, data: Data, raw: bool = False) -> Text:
        """Running text. A table gives one column, unless `raw` takes its file as text."""
        raw = self.columns is None and (raw or self.like.raw)
        return self._text(self.inputs(data, is_text=True), raw)

    def text_or_pairs(self, data: Data) -> Text | Rows[tuple[str, str]]:
        """Pairs if the data is a table of them, and otherwise running text."""
        inputs, like = self.inputs(data, is_text=True), self.like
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
        return self._sources(object_table(data, "the data"))

    def stream(self, path: str | os.PathLike[str]) -> Iterator[list[str]]:
        """Groups of sources to translate: plain lines as they arrive, or a table's sources."""
        for one in self.inputs(Path(path)):
            may_be_conll = self.like.names == CONLL_COLUMNS and os.path.isfile(one.path or "")
            if self._is_table(one) or self.header or (may_be_conll and is_conll(one.text)):
                sources = self._sources(one.table)
                yield from (sources[at : at + GROUP] for at in range(0, len(sources), GROUP))
            else:
                groups, find_header = lines_of_blocks(one.blocks()), self.header is None
                groups = self.like.without_answers(groups, find_header, notice)
                yield from self._checked_for_columns(groups)

    def inputs(self, data: Data, is_text: bool = False) -> list[Input]:
        found = find_inputs(data, self.encoding, self.like, is_text)
        return [replace(one, revision=self.like.revision) for one in found]

    def _is_table(self, one: Input) -> bool:
        return one.is_table or self.columns is not None

    def _pick(self, table: Table, need: Need, like: Reading) -> tuple[list[Any], Reading]:
        layout = Layout(table, need, self.columns, self.header, like)
        return layout.read(), layout.reading

    def _pairs(self, inputs: list[Input]) -> Rows[tuple[str, str]]:
        if len(inputs) == 2 and are_aligned(*inputs):
            pairs, reading, more = _aligned_pairs(*inputs), self.like.plain(), []
        else:
            (pairs, reading), more = self._pick(inputs[0].table, "pairs", self.like), inputs[1:]
        if reading.respelled is None:
            reading = replace(reading, respelled=_are_value_labels(pairs))
        others = replace(self, columns=None) if reading.names else self  # by the first's names
        for one in more:
            pairs += others._pick(one.table, "pairs", reading)[0]
        if reading.respelled:
            pairs = [pair and (pair[0], label_spelling(pair[1])) for pair in pairs]
        return Rows(pairs, reading)

    def _text(self, inputs: list[Input], raw: bool) -> Text:
        texts, reading = [], self.like
        for one in inputs:
            if one.has_text and (raw or not self._is_table(one)):
                texts.append(one)
            elif one.is_strings:
                lines = (text.removesuffix("\n") + "\n" for text in one.value)
                texts.append(Input(value=as_if_read("".join(lines))))
            else:
                rows, reading = self._pick(one.table, "text", reading)
                texts.append(Input(value="".join(f"{row}\n" for row in rows if row)))
        return Text(texts, replace(reading, raw=raw))

    def _sources(self, table: Table) -> list[str]:
        rows, _ = self._pick(table, "sources", self.like)
        return [row or "" for row in rows]

    def _checked_for_columns(self, groups: Iterable[list[str]]) -> Iterator[list[str]]:
        """Warn once if a line lacks some of the columns that the run's sources have."""
        tabs = len(self.like.numbers) - 2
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


def label_spelling(target: str) -> str:
    """One spelling for what formats write differently: `true` is `True`, and `1.0` is `1`."""
    return target.capitalize().removesuffix(".0") if VALUE.fullmatch(target) else target


def _are_value_labels(pairs: Pairs) -> bool:
    """Whether the targets are a few numbers or truth values, none of them in two spellings."""
    if not all(VALUE.fullmatch(pair[1]) for pair in pairs if pair):
        return False
    targets = {pair[1] for pair in pairs if pair}
    return len(set(map(label_spelling, targets))) == len(targets) <= max(20, len(pairs) // 4)


def _aligned_pairs(source: Input, target: Input) -> Pairs:
    """Line by line. Blank lines at the end do not count, as they could hide a missing line."""
    sides = [list(map(str.strip, split_lines(side.text))) for side in (source, target)]
    counts = [side.text.rstrip().count("\n") + 1 for side in (source, target)]
    if counts[0] != counts[1]:
        raise InputError(
            f"{source.name} has {counts[0]:,} lines but {target.name} has {counts[1]:,}; "
            "aligned files need one line each for every pair"
        )
    pairs = list(zip(sides[0], sides[1], strict=False))
    if lopsided := [line for line, pair in enumerate(pairs, 1) if any(pair) and not all(pair)]:
        blank, other = (target, source) if pairs[lopsided[0] - 1][0] else (source, target)
        fault = f"{blank.name}, line {lopsided[0]}: blank, but not in {other.name}"
        leave_out(fault, len(lopsided), len(pairs), "check that the files are aligned")
    return [pair if all(pair) else None for pair in pairs]
