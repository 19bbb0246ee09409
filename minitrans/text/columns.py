"""Which columns of a table are the source and the target, and the text in them."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from statistics import mode
from typing import Any, Literal

from ..errors import InputError, notice
from .fields import SEPARATOR
from .header import HEADER_DEPTH, NUMBER, SOURCE_NAMES, TARGET_NAMES, find_header, fold, holds
from .objects import Row, Table, is_row
from .reading import Reading

type Columns = str | int | Sequence[str | int | Sequence[str | int]]
Need = Literal["pairs", "sources", "text"]
ROLES = {"pairs": ["source", "target"], "sources": ["source"], "text": ["text"]}
MOST_LOPSIDED = 0.01  # the share of pairs that may lack a side
LINE_BREAK = re.compile(r"\r*\n[\r\n]*")


class Layout:
    """A table's header, the rows under it, and the `columns` to read, from 0 and target last.

    The user's options come first, then how the run read its training data, then a guess.
    """

    def __init__(
        self, table: Table, need: Need, columns: Columns | None, header: bool | None, like: Reading
    ) -> None:
        self.table, self.need = table, need
        wanted = _wanted(table, columns, need)
        names = [column for column in wanted if not column.isdecimal()]
        numbered, known_names = not names if wanted else like.numbered, like.names
        if need == "sources":
            like = replace(like, numbers=like.numbers[:-1], names=like.names[:-1])
        at, self.doubt = find_header(table, names, header, like, numbered)
        top, rows = (None, table.rows) if at is None else (table.rows[at], table.rows[at + 1 :])
        if top and table.form != "keyed":  # files joined end to end repeat their header
            rows = [row for row in rows if row.cells != top.cells or top.filled == 1]
        if not rows:
            raise InputError(f"{table.name} holds a header but no pairs or other text")
        self.header, self.rows = top, rows
        self.width = max(row.width for row in ([top] if top else rows))
        self.columns = (
            list(map(self._index, wanted))
            or self._by_name(like, known_names)
            or self._by_position(like)
            or self._evident()
        )
        if len(set(self.columns)) < len(self.columns):
            raise InputError(f"--columns names the same column twice: {', '.join(wanted)}")
        names = list(map(top.cell, self.columns)) if top else []
        self.reading = replace(
            like,
            numbers=tuple(column + 1 for column in self.columns),
            names=tuple(names) if len(set(names) - {""}) == len(names) else (),
            numbered=numbered,
            width=self.width,
            tuples=table.form == "tuples",
            raw=False,
            header=like.header if header is None else header,
        )

    def read(self) -> list[Any]:
        """Each row's pair, source or text, or None if the row is blank or left out."""
        of_pairs, columns = self.need == "pairs", self.columns
        rows = self._with_both_sides() if of_pairs else self.rows
        self._refuse_ragged(rows)
        if self.doubt:
            notice(self.doubt)
        values: Iterable[Any]
        if of_pairs:
            sources, targets = self._side(rows, columns[:-1]), self._side(rows, columns[-1:])
            values = zip(sources, targets, strict=True)
        else:
            values = (text if text.strip() else None for text in self._side(rows, columns))
        by_line = dict(zip((row.line for row in rows), values, strict=True))
        first = self.header.line if self.header else 0
        blank = [line for line in self.table.blank_lines if line > first]
        return list(map(by_line.get, sorted([row.line for row in self.rows] + blank)))

    def _side(self, rows: list[Row], columns: list[int]) -> list[str]:
        """Each row's text. Several columns are joined by tabs, and tabs within them are spaces."""
        if len(columns) == 1:
            texts = [row.cell(columns[0]) for row in rows]
        else:
            cells = ([row.cell(i).replace(SEPARATOR, " ") for i in columns] for row in rows)
            texts = list(map(SEPARATOR.join, cells))
        if self.need == "text":
            return texts
        if self.reading.revision == 1:
            return list(map(one_line, texts))
        return [text.replace("\r\n", "\n") for text in texts]

    def _with_both_sides(self) -> list[Row]:
        """The rows that have a source and a target. Only a source's first column must be filled."""
        source, target = self.columns[0], self.columns[-1]
        whole = [row for row in self.rows if row.cell(source) and row.cell(target)]
        if lopsided := len(self.rows) - len(whole):
            row = next(row for row in self.rows if not (row.cell(source) and row.cell(target)))
            side, column = ("target", target) if row.cell(source) else ("source", source)
            fault = f"{self.table.place(row)}: no {side} in column {column + 1}"
            leave_out(fault, lopsided, len(self.rows), "check the separator and --columns")
        return whole

    def _refuse_ragged(self, rows: list[Row]) -> None:
        """A stray or missing separator moves text into the wrong column, so it is an error."""
        width = len((self.header or rows[0]).cells)
        if all(len(row.cells) == width for row in rows):
            return
        width = self.header.width if self.header else mode(row.width for row in rows)
        fewest = width if self.need == "pairs" else max(self.columns) + 1  # answers may be missing
        if ragged := [row for row in rows if row.width > width or len(row.cells) < fewest]:
            raise InputError(
                f"{self.table.place(ragged[0])}: {len(ragged[0].cells)} columns where {width} are "
                f"expected ({len(ragged):,} of {len(rows):,} rows differ); "
                "look for a missing separator, or one inside the text"
            )

    def _index(self, column: str) -> int:
        if not column.isdecimal():
            return self._named(column)
        width = max(len(row.cells) for row in self.table.rows)
        if not 1 <= int(column) <= width:
            raise InputError(f"{self.table.name} has columns 1 to {width}, and no column {column}")
        return int(column) - 1

    def _named(self, name: str) -> int:
        cells = self.header.cells if self.header else []
        exact = [i for i, cell in enumerate(cells) if cell == name]
        matches = exact or [i for i, cell in enumerate(cells) if fold(cell) == fold(name)]
        if len(matches) > 1:
            raise self._unclear(f"several columns named {name}")
        return matches[0]

    def _by_name(self, like: Reading, known_names: tuple[str, ...]) -> list[int] | None:
        """Find the run's columns by name. Different names are refused if the order is unclear."""
        header, count = self.header, len(like.numbers)
        if header is None or not count:
            return None
        for names in (like.names, ("source", "target")[:count]):
            if len(names) == count and holds(header, names):
                return list(map(self._named, names))
        in_order = self.width == count and list(like.numbers) == sorted(like.numbers)
        some_known = any(holds(header, [name]) for name in known_names)
        if like.names and (some_known or not (in_order or like.numbered)):
            raise self._unclear(f"the run reads {' and '.join(like.names)}, unlike these columns")
        return None

    def _by_position(self, like: Reading) -> list[int] | None:
        """Use the run's column numbers, unless they were only defaults and there is a header."""
        numbers, of_pairs = like.numbers, self.need == "pairs"
        default = numbers == ((1, 2) if of_pairs else (1,)) and not like.numbered
        if not numbers or (self.header and default):
            return None
        if self.table.form == "tuples" and not like.tuples and of_pairs and self.width == 2:
            return [0, 1]  # (source, target), whatever the order in the run's file
        if self.width == len(numbers) < like.width:  # the other columns have been left out
            order = sorted(numbers) if of_pairs else numbers
            return [order.index(number) for number in numbers]
        if max(numbers) > self.width:
            raise self._unclear(f"no column {max(numbers)}, which the run reads")
        return [number - 1 for number in numbers]

    def _evident(self) -> list[int]:
        """The columns that the header calls source and target, or text, or else the only ones."""
        names = [fold(cell) for cell in self.header.cells] if self.header else []
        roles, rows = ROLES[self.need], self.rows[:10_000]
        if all(names.count(role) == 1 for role in roles):
            return [names.index(role) for role in roles]
        # A cell that few rows have is a fault in those rows, which the reader reports by line.
        counts = Counter(i for row in rows for i, cell in enumerate(row.cells) if cell)
        used = sorted(i for i, count in counts.items() if 2 * count > len(rows))
        if len(named := [i for i, name in enumerate(names) if name]) >= len(roles):
            numbers = bool(used) and all(NUMBER.fullmatch(row.cell(used[0])) for row in rows[:1000])
            indexed = numbers and len(named) < len(used)  # pandas leaves its index unnamed
            used = named if indexed else sorted({*named, *used})
        if len(used) > (1 if self.need == "text" else 2):
            many = "several columns" if self.need == "text" else "more than two columns"
            transposed = self.table.form == "tuples" and len(rows) == 2
            hint = "; for pairs as (sources, targets), use zip" if transposed else ""
            raise self._unclear(many, hint)
        roles_of_used = [_role(names[i]) for i in used if i < len(names)]
        if roles_of_used != sorted(roles_of_used) or rows[0].cell(0).startswith("__label__"):
            raise self._unclear("the target may come first")
        return used[: len(roles)] if len(used) >= len(roles) else list(range(len(roles)))

    def _unclear(self, cause: str, hint: str = "") -> InputError:
        first = self.header or self.rows[0]
        fix = f"choose with --columns, by name or number{hint}"
        return InputError(f"{self.table.place(first)}: {cause} ({first.shown}); {fix}")


def one_line(cell: str) -> str:
    return LINE_BREAK.sub(" ", cell) if "\n" in cell else cell


def leave_out(fault: str, count: int, rows: int, check: str) -> None:
    """Allow a few incomplete pairs. More suggest that the data is being misread."""
    counts = f"{count:,} of {rows:,} rows lack a side"
    if count > MOST_LOPSIDED * rows:
        raise InputError(f"{fault} ({counts}); complete or delete them, or {check}")
    notice(f"{fault} ({counts}, and are left out)")


def holds_pairs(table: Table, columns: Columns | None) -> bool:
    """Whether an ambiguous table holds pairs, and not one column of running text."""
    if columns is not None:
        return len(_sides(columns)) > 1
    top = table.rows[:HEADER_DEPTH]
    names = {fold(cell) for cell in top[0].cells} - {"", "id"}
    if "text" in names and len(names) != 2:
        return not names.isdisjoint(TARGET_NAMES.split())
    return 2 * sum(row.filled > 1 for row in top) > len(top)


def _sides(columns: Columns) -> list[Any]:
    return str(columns).split(",") if isinstance(columns, str | int) else list(columns)


def _wanted(table: Table, columns: Columns | None, need: Need) -> list[str]:
    """`1+3,2` as 1, 3 and 2. Where only sources are needed, a target is left out."""
    if columns is None:
        return []

    def parts(side: Any) -> list[str]:
        if isinstance(side, str) and not any(holds(r, [side]) for r in table.rows[:HEADER_DEPTH]):
            side = side.split("+")
        return [str(part).strip() for part in (side if is_row(side) else [side])]

    given = _sides(columns)
    sides = list(map(parts, given))
    if all(side and all(side) for side in sides):
        match need, sides:
            case "pairs", [sources, [target]]:
                return [*sources, target]
            case "sources", [sources] | [sources, [_]]:
                return sources
            case "text", [[column]]:
                return [column]
    takes = {
        "pairs": "two names or numbers, as in en,de or 1+3,2",
        "sources": "the source's name or number, as in en or 1+3",
        "text": "one name or number here",
    }
    raise InputError(f"--columns takes {takes[need]}, not {','.join(map(str, given))!r}")


def _role(name: str) -> int:
    """-1 for a name that suggests a source, 1 for a target, 0 for neither."""
    return (name in TARGET_NAMES.split()) - (name in SOURCE_NAMES.split())
