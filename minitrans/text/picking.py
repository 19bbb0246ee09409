"""The text that a task needs, taken from a table's rows or from two aligned files."""

import re
from collections import Counter
from collections.abc import Iterable
from heapq import merge
from operator import itemgetter

from ..errors import InputError, notice
from .columns import Columns, Layout, Need, find_layout, used_width
from .fields import SEPARATOR
from .inputs import Input
from .objects import Row, Table
from .reading import Reading

LINE_BREAK = re.compile(r"\r*\n[\r\n]*")
Cells = list[str] | None  # None for a blank row


def pick(
    table: Table, need: Need, columns: Columns | None, header: bool | None, like: Reading
) -> tuple[list[Cells], Reading]:
    """The chosen cells of every row under the header, and how they were chosen."""
    layout = find_layout(table, need, columns, header, like)
    picked = [list(map(row.cell, layout.columns)) for row in layout.rows]
    if need == "pairs":
        _refuse_lopsided_rows(table, layout, picked)
    _refuse_ragged_rows(table, layout, need)
    if layout.doubt:
        notice(layout.doubt)
    top = layout.header
    names = list(map(top.cell, layout.columns)) if top else []
    distinct = len(set(filter(None, names))) == len(layout.columns)
    reading = Reading(
        numbers=tuple(column + 1 for column in layout.columns),
        names=tuple(names) if distinct else (),
        numbered=layout.numbered,
        width=layout.width,
        tuples=table.form == "tuples",
        header=like.header if header is None else header,
    )
    return _with_blank_rows(table, layout, picked), reading


def one_line(cell: str) -> str:
    return LINE_BREAK.sub(" ", cell) if "\n" in cell else cell


def source_of(cells: list[str]) -> str:
    """Several columns as one string, in which only their borders are tabs."""
    if len(cells) == 1:
        return one_line(cells[0])
    return SEPARATOR.join(one_line(cell).replace(SEPARATOR, " ") for cell in cells)


def aligned_pairs(source: Input, target: Input) -> list[tuple[str, str] | None]:
    sources, targets = (
        [line.strip() for line in side.text.rstrip().split("\n")] for side in (source, target)
    )
    if len(sources) != len(targets):
        raise InputError(
            f"{source.name} has {len(sources):,} lines but {target.name} has {len(targets):,}; "
            "aligned files need one line each for every pair"
        )
    pairs = list(zip(sources, targets, strict=True))
    lopsided = [line for line, pair in enumerate(pairs, 1) if any(pair) and not all(pair)]
    if lopsided:
        line = lopsided[0]
        blank, other = (target, source) if sources[line - 1] else (source, target)
        raise InputError(
            f"{blank.name}, line {line}: blank, but not in {other.name} ({len(lopsided):,} of "
            f"{len(pairs):,} lines lack a side); fill it in or delete it from both files"
        )
    last_blanks = min(side.text[len(side.text.rstrip()) :].count("\n") for side in (source, target))
    return [pair if all(pair) else None for pair in pairs] + [None] * (last_blanks - 1)


def _with_blank_rows(table: Table, layout: Layout, picked: list[list[str]]) -> list[Cells]:
    first = layout.header.line if layout.header else 0
    blank = [(line, None) for line in table.blank_lines if line > first]
    filled = zip((row.line for row in layout.rows), picked, strict=True)
    rows: Iterable[tuple[int, Cells]] = merge(filled, blank, key=itemgetter(0)) if blank else filled
    return [cells if cells and any(cells) else None for _, cells in rows]


def _refuse_lopsided_rows(table: Table, layout: Layout, picked: list[list[str]]) -> None:
    """Of a source's columns, only the first must be filled."""
    lopsided = [index for index, cells in enumerate(picked) if not (cells[0] and cells[-1])]
    if lopsided:
        index = lopsided[0]
        side, at = ("target", -1) if picked[index][0] else ("source", 0)
        raise InputError(
            f"{table.place(layout.rows[index])}: no {side} in column {layout.columns[at] + 1} "
            f"({len(lopsided):,} of {len(picked):,} rows lack a side); "
            "complete or delete the row, or check the separator and --columns"
        )


def _refuse_ragged_rows(table: Table, layout: Layout, need: Need) -> None:
    """A stray or missing separator moves text into the wrong column, so it is an error."""
    header, rows = layout.header, layout.rows
    width = len((header or rows[0]).cells)
    if all(len(row.cells) == width for row in rows):
        return
    width = used_width(header) if header else Counter(map(used_width, rows)).most_common(1)[0][0]
    fewest = width if need == "pairs" else max(layout.columns) + 1  # answers may be yet to come

    def is_ragged(row: Row) -> bool:
        return used_width(row) > width or len(row.cells) < fewest

    if ragged := list(filter(is_ragged, rows)):
        raise InputError(
            f"{table.place(ragged[0])}: {len(ragged[0].cells)} columns where {width} are "
            f"expected ({len(ragged):,} of {len(rows):,} rows differ); "
            "look for a missing separator, or one inside the text"
        )
