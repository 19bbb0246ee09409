"""The text that a task needs, taken from a table's rows or from two aligned files."""

import re
from statistics import mode

from ..errors import InputError, notice
from .columns import Layout
from .fields import SEPARATOR
from .inputs import Input
from .lines import split_lines
from .objects import Row
from .reading import Reading

LINE_BREAK = re.compile(r"\r*\n[\r\n]*")
VALUE = re.compile(r"(?i)true|false|-?[0-9]+(?:\.[0-9]+)?")
MOST_LOPSIDED = 0.01  # the share of pairs that may lack a side
Cells = list[str] | None  # None for a row that is blank or left out
Pairs = list[tuple[str, str] | None]


def pick(layout: Layout) -> tuple[list[Cells], Reading]:
    """The chosen cells of every row under the header, and how they were chosen."""
    rows = layout.rows
    picked = {row.line: list(map(row.cell, layout.columns)) for row in rows}
    if layout.need == "pairs":  # of a source's columns, only the first must be filled
        lopsided = [line for line, cells in picked.items() if not (cells[0] and cells[-1])]
        if lopsided:
            side, at = ("target", -1) if picked[lopsided[0]][0] else ("source", 0)
            place = layout.table.place(Row(lopsided[0], []))
            fault = f"{place}: no {side} in column {layout.columns[at] + 1}"
            _leave_out(fault, len(lopsided), len(rows), "check the separator and --columns")
            picked |= {line: [] for line in lopsided}
            rows = [row for row in rows if picked[row.line]]
    _refuse_ragged_rows(layout, rows)
    if layout.doubt:
        notice(layout.doubt)
    first = layout.header.line if layout.header else 0
    blank = (line for line in layout.table.blank_lines if line > first)
    in_order = map(picked.get, sorted([*picked, *blank]))
    return [cells if cells and any(cells) else None for cells in in_order], layout.reading


def one_line(cell: str) -> str:
    return LINE_BREAK.sub(" ", cell) if "\n" in cell else cell


def text_of(cells: list[str], revision: int) -> str:
    """One column as a string, or several as one in which only their borders are tabs."""
    text = cells[0] if len(cells) == 1 else SEPARATOR.join(c.replace(SEPARATOR, " ") for c in cells)
    if "\n" not in text:
        return text
    return text.replace("\r\n", "\n") if revision > 1 else one_line(text)


def label_spelling(target: str) -> str:
    """One spelling for what formats write differently: `true` is `True`, and `1.0` is `1`."""
    return target.capitalize().removesuffix(".0") if VALUE.fullmatch(target) else target


def are_value_labels(pairs: Pairs) -> bool:
    """Whether the targets are a few numbers or truth values, none of them in two spellings."""
    if not all(VALUE.fullmatch(pair[1]) for pair in pairs if pair):
        return False
    targets = {pair[1] for pair in pairs if pair}
    return len(set(map(label_spelling, targets))) == len(targets) <= max(20, len(pairs) // 4)


def aligned_pairs(source: Input, target: Input) -> Pairs:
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
        _leave_out(fault, len(lopsided), len(pairs), "check that the files are aligned")
    return [pair if all(pair) else None for pair in pairs]


def _leave_out(fault: str, count: int, rows: int, check: str) -> None:
    """A few rows may lack a side. More are a sign that the data is being misread."""
    counts = f"{count:,} of {rows:,} rows lack a side"
    if count > MOST_LOPSIDED * rows:
        raise InputError(f"{fault} ({counts}); complete or delete them, or {check}")
    notice(f"{fault} ({counts}, and are left out)")


def _refuse_ragged_rows(layout: Layout, rows: list[Row]) -> None:
    """A stray or missing separator moves text into the wrong column, so it is an error."""
    table, header = layout.table, layout.header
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
