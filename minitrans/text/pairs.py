"""Source and target pairs, from one table or from two line-aligned files."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ..errors import InputError
from .columns import Layout, find_layout
from .lines import read_text
from .tables import Row, read_table


def read_pairs(
    paths: Sequence[str | Path], columns: Sequence[str] | None = None, encoding: str = "utf-8"
) -> list[tuple[str, str]]:
    """Read one table, or a source file and a target file.

    `columns` picks a table's source and target, by name or by number from 1. Aligned files
    have no columns and ignore it.
    """
    if len(paths) == 1:
        return _table_pairs(Path(paths[0]), columns, encoding)
    if len(paths) == 2:
        return _aligned_pairs(Path(paths[0]), Path(paths[1]), encoding)
    raise InputError(f"give one table of pairs or two aligned files, not {len(paths)} files")


def _aligned_pairs(source_path: Path, target_path: Path, encoding: str) -> list[tuple[str, str]]:
    sources, targets = (
        [line.strip() for line in read_text(path, encoding).rstrip().split("\n")]
        for path in (source_path, target_path)
    )
    if len(sources) != len(targets):
        raise InputError(
            f"{source_path} has {len(sources):,} lines but {target_path} has {len(targets):,}; "
            "aligned files need one line each for every pair"
        )
    pairs = list(zip(sources, targets, strict=True))
    lopsided = [line for line, pair in enumerate(pairs, 1) if any(pair) and not all(pair)]
    if lopsided:
        line = lopsided[0]
        blank, other = (
            (target_path, source_path) if sources[line - 1] else (source_path, target_path)
        )
        raise InputError(
            f"{blank}, line {line}: blank, but not in {other} ({len(lopsided):,} of "
            f"{len(pairs):,} lines lack a side); fill it in or delete it from both files"
        )
    return [pair for pair in pairs if all(pair)]


def _table_pairs(path: Path, columns: Sequence[str] | None, encoding: str) -> list[tuple[str, str]]:
    layout = find_layout(read_table(path, encoding), columns)
    pairs = [(_cell(row, layout.source), _cell(row, layout.target)) for row in layout.rows]
    lopsided = [index for index, pair in enumerate(pairs) if not all(pair)]
    if lopsided:
        index = lopsided[0]
        side, column = ("target", layout.target) if pairs[index][0] else ("source", layout.source)
        raise InputError(
            f"{path}, line {layout.rows[index].line}: no {side} in column {column + 1} "
            f"({len(lopsided):,} of {len(pairs):,} rows lack a side); "
            "complete or delete the row, or check the separator and --columns"
        )
    _refuse_ragged_rows(path, layout)
    return pairs


def _cell(row: Row, column: int) -> str:
    return row.cells[column] if column < len(row.cells) else ""


def _used_width(row: Row) -> int:
    return max(index for index, cell in enumerate(row.cells, 1) if cell)


def _refuse_ragged_rows(path: Path, layout: Layout) -> None:
    """A stray or missing separator moves text into the wrong column, so it is an error."""
    header, rows = layout.header, layout.rows
    width = len((header or rows[0]).cells)
    if all(len(row.cells) == width for row in rows):
        return
    width = _used_width(header) if header else Counter(map(_used_width, rows)).most_common(1)[0][0]
    ragged = [row for row in rows if not _used_width(row) <= width <= len(row.cells)]
    if ragged:
        raise InputError(
            f"{path}, line {ragged[0].line}: {len(ragged[0].cells)} columns where {width} are "
            f"expected ({len(ragged):,} of {len(rows):,} rows differ); "
            "look for a missing separator, or one inside the text"
        )
