"""Which rows of a table are data, and which two columns are the source and the target."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from ..errors import InputError
from .tables import Row, Table

HEADER_DEPTH = 20  # a header is among the first rows, under any titles
SOURCE_NAMES = "source src input question prompt mr 原文 源文 输入 问题"
TARGET_NAMES = "target tgt trg output answer response completion ref reference label 译文 输出 答案"
OTHER_NAMES = """
    text sentence sentences phrase word words translation original summary article document review
    sentiment class category date iso raw normalized grapheme graphemes phoneme phonemes spelling
    pronunciation ipa column col language lang front back id
    english german french spanish italian portuguese dutch russian chinese mandarin japanese korean
    arabic hindi deutsch englisch français español en de fr es it pt nl ru zh ja ko ar
    eng deu ger fra spa ita rus cmn zho jpn 英文 中文 英语 汉语 文本 标签
"""
COLUMN_NAMES = frozenset(f"{SOURCE_NAMES} {TARGET_NAMES} {OTHER_NAMES}".split())
NAME = re.compile(r"[^\W\d][\w-]{0,29}")


class Layout(NamedTuple):
    """The header, if there is one, the rows of data, and the two columns counted from 0."""

    header: Row | None
    rows: list[Row]
    source: int
    target: int


def find_layout(table: Table, columns: Sequence[str] | None) -> Layout:
    """Apply `columns`, names or numbers from 1. Without them, accept only what is clear."""
    wanted = [str(column).strip() for column in columns or ()]
    if wanted and (len(wanted) != 2 or not all(wanted)):
        raise InputError(f"--columns takes two names or numbers, not {','.join(wanted)!r}")
    names = [column for column in wanted if not column.isdecimal()]
    at = _named_header(table, names) if names else _evident_header(table)
    header, rows = (None, table.rows) if at is None else (table.rows[at], table.rows[at + 1 :])
    if header and not table.keyed:  # files joined end to end repeat their header
        rows = [row for row in rows if row.cells != header.cells]
    if not rows:
        raise InputError(f"{table.path} holds a header but no pairs")
    if wanted:
        source, target = (_column_index(table, header or rows[0], column) for column in wanted)
        if source == target:
            raise InputError(f"--columns {','.join(wanted)} names the same column twice")
        return Layout(header, rows, source, target)
    if header is None:
        _refuse_possible_header(table)
    return Layout(header, rows, *_default_columns(table, header, rows))


def _fold(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _filled(row: Row) -> list[str]:
    return [cell for cell in row.cells if cell]


def _shown(row: Row) -> str:
    return ", ".join(repr(cell[:30]) for cell in row.cells[:8])


def _named_header(table: Table, names: list[str]) -> int:
    """The index of the first row that holds all the names."""
    candidates = table.rows[: 1 if table.keyed else HEADER_DEPTH]
    for index, row in enumerate(candidates):
        if set(map(_fold, names)) <= set(map(_fold, row.cells)):
            return index
    row = next((row for row in candidates if len(_filled(row)) > 1), candidates[0])
    raise InputError(
        f"{table.path}: no header holds {' and '.join(names)}; line {row.line} has {_shown(row)}; "
        "give --columns names from the header, or numbers"
    )


def _evident_header(table: Table) -> int | None:
    """The index of the first row with several cells, if it is plainly a header."""
    if table.keyed:
        return 0
    for index, row in enumerate(table.rows[:HEADER_DEPTH]):
        if len(_filled(row)) > 1:
            known = sum(map(_is_column_name, row.cells))
            likely = known == 1 or len(_filled(row)) > 2
            evident = known > 1 or (likely and _stands_out(row, table.rows[index + 1 :]))
            return index if evident else None
    return None


def _is_column_name(cell: str) -> bool:
    """Whether a cell is a usual name, such as `Source`, `target_text` or `Column 1`."""
    words = re.split(r"[ _-]", _fold(cell).rstrip("0123456789 _"))
    return len(words) <= 3 and COLUMN_NAMES.issuperset(words)


def _stands_out(row: Row, below: list[Row]) -> bool:
    """Whether a row is bare names above a column that holds neither names nor that word."""
    below = below[:1000]
    if not below or not all(NAME.fullmatch(c) or _is_column_name(c) for c in _filled(row)):
        return False
    for index, name in enumerate(row.cells):
        column = [other.cells[index] for other in below if index < len(other.cells)]
        names = sum(bool(NAME.fullmatch(cell)) for cell in column)
        if name and names <= len(column) // 100 and name not in " ".join(column).split():
            return True
    return False


def _refuse_possible_header(table: Table) -> None:
    """Stop at a row that may be a header: a first row unlike the rest, or names under a title."""
    for index, row in enumerate(table.rows[:5]):
        cells = _filled(row)
        known = sum(map(_is_column_name, cells))
        first = all(len(_filled(above)) < 2 for above in table.rows[:index])
        unlike = first and len(table.rows) > 5 and _stands_out(row, table.rows[index + 1 :])
        if len(cells) > 1 and (known > 1 or unlike):
            raise InputError(
                f"{table.path}, line {row.line}: {_shown(row)} may be a header; if so give "
                "--columns two of these names, and if it is data give numbers, as --columns 1,2"
            )


def _column_index(table: Table, first: Row, column: str) -> int:
    if column.isdecimal():
        width = max(len(row.cells) for row in table.rows)
        if not 1 <= int(column) <= width:
            raise InputError(f"{table.path} has columns 1 to {width}, but --columns has {column}")
        return int(column) - 1
    matches = [index for index, cell in enumerate(first.cells) if _fold(cell) == _fold(column)]
    if len(matches) > 1:
        raise InputError(f"{table.path} has several columns named {column}; give --columns numbers")
    return matches[0]


def _default_columns(table: Table, header: Row | None, rows: list[Row]) -> tuple[int, int]:
    """The columns that the header calls source and target, or else the only two in use."""
    names = [_fold(cell) for cell in header.cells] if header else []
    if names.count("source") == names.count("target") == 1:
        return names.index("source"), names.index("target")
    counts = Counter(index for row in rows for index, cell in enumerate(row.cells) if cell)
    # A cell that few rows have is a fault in those rows, which the reader reports by line.
    used = sorted(index for index, count in counts.items() if 2 * count > len(rows))
    first = header or rows[0]
    fix = "choose the source and the target with --columns, by name or number"
    if len(used) > 2 or sum(map(bool, names)) > 2:
        raise InputError(
            f"{table.path}, line {first.line}: more than two columns ({_shown(first)}); {fix}"
        )
    source, target = used if len(used) == 2 else (0, 1)
    if target < len(names) and _role(names[source]) > _role(names[target]):
        raise InputError(
            f"{table.path}, line {first.line}: the target may come first ({_shown(first)}); {fix}"
        )
    return source, target


def _role(name: str) -> int:
    """-1 for a name that suggests a source, 1 for a target, 0 for neither."""
    return (name in TARGET_NAMES.split()) - (name in SOURCE_NAMES.split())
