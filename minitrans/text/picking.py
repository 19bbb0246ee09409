"""The text that a task needs, taken from a table's rows or from two aligned files."""

import re
from statistics import mode

from ..errors import InputError, notice
from .columns import Layout
from .fields import SEPARATOR
from .inputs import Input
from .reading import Reading

LINE_BREAK = re.compile(r"\r*\n[\r\n]*")
Cells = list[str] | None  # None for a blank row


def pick(layout: Layout) -> tuple[list[Cells], Reading]:
    """The chosen cells of every row under the header, and how they were chosen."""
    picked = {row.line: list(map(row.cell, layout.columns)) for row in layout.rows}
    if layout.need == "pairs":
        _refuse_lopsided_rows(layout, list(picked.values()))
    _refuse_ragged_rows(layout)
    if layout.doubt:
        notice(layout.doubt)
    first = layout.header.line if layout.header else 0
    blank = (line for line in layout.table.blank_lines if line > first)
    rows = map(picked.get, sorted([*picked, *blank]))
    return [cells if cells and any(cells) else None for cells in rows], layout.reading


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


def _refuse_lopsided_rows(layout: Layout, picked: list[list[str]]) -> None:
    """Of a source's columns, only the first must be filled."""
    lopsided = [index for index, cells in enumerate(picked) if not (cells[0] and cells[-1])]
    if lopsided:
        index = lopsided[0]
        side, at = ("target", -1) if picked[index][0] else ("source", 0)
        place = layout.table.place(layout.rows[index])
        raise InputError(
            f"{place}: no {side} in column {layout.columns[at] + 1} "
            f"({len(lopsided):,} of {len(picked):,} rows lack a side); "
            "complete or delete the row, or check the separator and --columns"
        )


def _refuse_ragged_rows(layout: Layout) -> None:
    """A stray or missing separator moves text into the wrong column, so it is an error."""
    table, header, rows = layout.table, layout.header, layout.rows
    width = len((header or rows[0]).cells)
    if all(len(row.cells) == width for row in rows):
        return
    width = header.width if header else mode(row.width for row in rows)
    fewest = width if layout.need == "pairs" else max(layout.columns) + 1  # answers may be missing
    if ragged := [row for row in rows if row.width > width or len(row.cells) < fewest]:
        raise InputError(
            f"{table.place(ragged[0])}: {len(ragged[0].cells)} columns where {width} are "
            f"expected ({len(ragged):,} of {len(rows):,} rows differ); "
            "look for a missing separator, or one inside the text"
        )
