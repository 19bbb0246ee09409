"""Which columns of a table are the source and the target."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple, TypeAlias

from ..errors import InputError
from .header import (
    HEADER_DEPTH,
    NUMBER,
    SOURCE_NAMES,
    TARGET_NAMES,
    find_header,
    fold,
    holds,
    shown,
)
from .objects import Row, Table, is_row
from .reading import Reading

Columns: TypeAlias = str | int | Sequence[str | int | Sequence[str | int]]
Need = Literal["pairs", "sources", "text"]

CHOOSE = "choose with --columns, by name or number"


class Layout(NamedTuple):
    header: Row | None
    rows: list[Row]
    columns: list[int]  # from 0; of pairs, the last is the target
    numbered: bool  # whether the user gave their numbers
    width: int
    doubt: str  # what the user should be told about row 1, if anything


def find_layout(
    table: Table, need: Need, columns: Columns | None, header: bool | None, like: Reading
) -> Layout:
    """What the user asks for now comes first, then how the run read, then what is clear."""
    wanted = _wanted(table, columns, need)
    names = [column for column in wanted if not column.isdecimal()]
    numbered, known_names = not names if wanted else like.numbered, like.names
    if need == "sources":
        like = replace(like, numbers=like.numbers[:-1], names=like.names[:-1])
    at, doubt = find_header(table, names, header, like, numbered)
    top, rows = (None, table.rows) if at is None else (table.rows[at], table.rows[at + 1 :])
    if top and table.form != "keyed":  # files joined end to end repeat their header
        rows = [row for row in rows if row.cells != top.cells or top.filled == 1]
    if not rows:
        raise InputError(f"{table.name} holds a header but no pairs or other text")
    width = max(map(used_width, [top] if top else rows))
    if wanted:
        chosen = [_index(table, top, column) for column in wanted]
        if len(set(chosen)) < len(chosen):
            raise InputError(f"--columns names the same column twice: {', '.join(wanted)}")
    else:
        chosen = (
            _by_name(table, top, width, like, known_names)
            or _by_position(table, top, width, need, like)
            or _evident(table, top, rows, need)
        )
    return Layout(top, rows, chosen, numbered, width, doubt)


def holds_pairs(table: Table, columns: Columns | None) -> bool:
    """Whether a table that might be either is one of pairs, and not a column of running text."""
    if columns is not None:
        return len(_sides(columns)) > 1
    top = table.rows[:HEADER_DEPTH]
    names = {fold(cell) for cell in top[0].cells} - {"", "id"}
    if "text" in names and len(names) != 2:
        return not names.isdisjoint(TARGET_NAMES.split())
    return 2 * sum(row.filled > 1 for row in top) > len(top)


def _sides(columns: Columns) -> list[Any]:
    return str(columns).split(",") if isinstance(columns, str | int) else list(columns)


def used_width(row: Row) -> int:
    cells = row.cells
    return len(cells) if cells[-1] else max(i for i, cell in enumerate(cells, 1) if cell)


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


def _index(table: Table, header: Row | None, column: str) -> int:
    if column.isdecimal():
        width = max(len(row.cells) for row in table.rows)
        if not 1 <= int(column) <= width:
            raise InputError(f"{table.name} has columns 1 to {width}, but --columns has {column}")
        return int(column) - 1
    return _named(table, header, column)


def _named(table: Table, header: Row | None, name: str) -> int:
    cells = header.cells if header else []
    matches = [i for i, cell in enumerate(cells) if cell == name] or [
        i for i, cell in enumerate(cells) if fold(cell) == fold(name)
    ]
    if len(matches) > 1:
        raise InputError(f"{table.name} has several columns named {name}; give --columns numbers")
    return matches[0]


def _by_name(
    table: Table, header: Row | None, width: int, like: Reading, known_names: tuple[str, ...]
) -> list[int] | None:
    """The run's columns, if both have names. Other names must leave no doubt about the order."""
    if header is None or not like.numbers:
        return None
    count = len(like.numbers)
    for names in (like.names, ("source", "target")[:count]):
        if len(names) == count and holds(header, names):
            return [_named(table, header, name) for name in names]
    in_order = width == count and list(like.numbers) == sorted(like.numbers)
    some_known = any(holds(header, [name]) for name in known_names)
    if like.names and (some_known or not (in_order or like.numbered)):
        raise InputError(
            f"{table.place(header)}: the run reads {' and '.join(like.names)}, but the "
            f"columns are {shown(header)}; {CHOOSE}"
        )
    return None


def _by_position(
    table: Table, header: Row | None, width: int, need: Need, like: Reading
) -> list[int] | None:
    """The run's column numbers, unless they are only the default and a header may know better."""
    numbers, count = like.numbers, len(like.numbers)
    default = numbers == ((1, 2) if need == "pairs" else (1,)) and not like.numbered
    if not numbers or (header and default):
        return None
    if table.form == "tuples" and not like.tuples and need == "pairs" and width == 2:
        return [0, 1]  # (source, target), whatever the order in the run's file
    if width == count < like.width:  # the other columns have been left out
        order = sorted(numbers) if need == "pairs" else numbers
        return [order.index(number) for number in numbers]
    if (last := max(numbers)) > width:
        raise InputError(f"{table.name} has no column {last}, which the run reads; {CHOOSE}")
    return [number - 1 for number in numbers]


def _evident(table: Table, header: Row | None, rows: list[Row], need: Need) -> list[int]:
    """The columns that the header calls source and target, or text, or else the only ones."""
    names = [fold(cell) for cell in header.cells] if header else []
    roles = {"pairs": ["source", "target"], "sources": ["source"], "text": ["text"]}[need]
    if all(names.count(role) == 1 for role in roles):
        return [names.index(role) for role in roles]
    # A cell that few rows have is a fault in those rows, which the reader reports by line.
    counts = Counter(i for row in rows[:10_000] for i, cell in enumerate(row.cells) if cell)
    used = sorted(i for i, count in counts.items() if 2 * count > len(rows[:10_000]))
    if len(named := [i for i, name in enumerate(names) if name]) >= len(roles):
        numbers = bool(used) and all(NUMBER.fullmatch(row.cell(used[0])) for row in rows[:1000])
        indexed = numbers and len(named) < len(used)  # pandas leaves its index unnamed
        used = named if indexed else sorted({*named, *used})
    first = header or rows[0]
    if len(used) > (1 if need == "text" else 2):
        many = "several columns" if need == "text" else "more than two columns"
        transposed = table.form == "tuples" and len(rows) == 2
        hint = "; for pairs as (sources, targets), use zip" if transposed else ""
        raise InputError(f"{table.place(first)}: {many} ({shown(first)}); {CHOOSE}{hint}")
    if len(used) == 2 and used[1] < len(names) and _role(names[used[0]]) > _role(names[used[1]]):
        raise InputError(
            f"{table.place(first)}: the target may come first ({shown(first)}); {CHOOSE}"
        )
    return used[: len(roles)] if len(used) >= len(roles) else list(range(len(roles)))


def _role(name: str) -> int:
    """-1 for a name that suggests a source, 1 for a target, 0 for neither."""
    return (name in TARGET_NAMES.split()) - (name in SOURCE_NAMES.split())
