"""The table that every format becomes, and Python's objects as such tables."""

import datetime
import numbers
import re
from collections.abc import Callable, Iterable, Mapping, Sized
from itertools import count, islice, zip_longest
from typing import Any, Literal, NamedTuple

import numpy as np

from ..errors import InputError
from .conversations import as_pair

SURROGATE = re.compile("[\ud800-\udfff]")
MOST_COLUMNS = 200  # after which new keys are ignored: records may each have keys of their own

# "keyed" has its column names in its first row, a "table" may, and the others do not.
Form = Literal["keyed", "table", "dictionary", "tuples"]
ToText = Callable[[Any], str]


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return len(self.cells) - self.cells.count("")

    @property
    def width(self) -> int:
        """The number of cells up to the last filled one."""
        cells = self.cells
        return len(cells) if cells[-1] else max(i for i, cell in enumerate(cells, 1) if cell)

    @property
    def shown(self) -> str:
        return ", ".join(repr(cell[:30]) for cell in self.cells[:8])

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


class Table:
    """Its `rows` are those that are not blank. `unit` is what `Row.line` counts."""

    def __init__(
        self, name: str, rows: Iterable[Row], form: Form = "table", unit: str = "line"
    ) -> None:
        self.name, self.form, self.unit = name, form, unit
        self.rows: list[Row] = []
        self.blank_lines: list[int] = []
        for row in rows:
            row.cells[:] = map(str.strip, row.cells)
            if any(row.cells):
                self.rows.append(row)
            else:
                self.blank_lines.append(row.line)
        if not self.rows:
            raise InputError(f"{name} holds no pairs or other text")

    def place(self, row: Row) -> str:
        return f"{self.name}, {self.unit} {row.line}" if row.line else self.name


def cell_text(value: Any, lists: bool = True) -> str:
    """A value as a spreadsheet shows it, and a list with spaces. A missing value is empty."""
    match value:
        case str():
            return str(value)
        case bytes():
            return value.decode("utf-8", "surrogateescape")
        case float() | np.floating():
            return "" if np.isnan(value) else str(value).removesuffix(".0")
        case datetime.date() | datetime.time() | datetime.timedelta() | np.datetime64():
            return str(value).removesuffix(" 00:00:00") if value == value else ""
        case numbers.Number() | np.bool_():
            return str(value)
        case list() | tuple() | np.ndarray(ndim=1) if lists and not any(map(is_row, value)):
            return " ".join(map(cell_text, value))
    return ""


def is_labelled(data: Any) -> bool:
    """Whether an object has columns of its own, as a DataFrame, an Arrow table or a dict does."""
    fields = getattr(getattr(data, "dtype", None), "names", None)
    return isinstance(data, Mapping) or hasattr(type(data), "columns") or bool(fields)


def is_row(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes)


def is_numeric(data: Any) -> bool:
    """Whether it is a number, or an array or nested lists of them, going by the first few."""
    if isinstance(data.item() if getattr(data, "ndim", 1) == 0 else data, numbers.Number):
        return True
    is_array = isinstance(data, Sized) and is_row(data) and not is_labelled(data)
    return is_array and len(data) > 0 and all(map(is_numeric, islice(data, 10)))


def object_table(
    data: Any, name: str, text: ToText = cell_text, form: Form = "tuples", unit: str = "row"
) -> Table:
    """A DataFrame, an array, a dict, or an iterable of tuples, of dicts or of single values.

    Records, conversations among them, make a keyed table, and other rows one of `form`.
    """
    if not is_row(data) and not is_labelled(data):
        raise InputError(f"{name} must be a path, a table or a list, not {type(data).__name__}")
    values = list(_rows(data, name))
    if any(as_pair(value) is not value for value in values[:20]):
        values = list(map(as_pair, values))
    if any(isinstance(value, Mapping) for value in values[:20]) or dict in map(type, values):
        table = Table(name, _record_rows(name, values, text, unit), "keyed", unit)
    else:
        cells = (list(map(text, value)) if is_row(value) else [text(value)] for value in values)
        table = Table(name, map(Row, count(1), cells), form, unit)
    for row in table.rows:
        if SURROGATE.search("".join(row.cells)):
            raise InputError(f"{table.place(row)}: holds half of a character")
    return table


def _rows(data: Any, name: str) -> Any:
    """Rows by position, never by index. No library is imported: each is known by its methods."""
    if hasattr(type(data), "itertuples"):  # pandas
        names, rows = list(data.columns), data.itertuples(index=False, name=None)
        if len(set(names)) < len(names):
            raise InputError(f"{name} has several columns of the same name; rename or drop them")
        numbered = all(isinstance(label, numbers.Integral) for label in names)
        return rows if numbered else (dict(zip(names, row, strict=True)) for row in rows)
    for method in ("to_pylist", "to_dicts"):  # Arrow, Polars
        if hasattr(type(data), method):
            return getattr(data, method)()
    if isinstance(data, np.ndarray) and data.dtype.names:
        return (dict(zip(data.dtype.names, row, strict=True)) for row in data.tolist())
    if not isinstance(data, Mapping):
        return data
    if not all(map(is_row, data.values())):
        return data.items()
    if all(isinstance(column, Mapping) for column in data.values()):  # as `DataFrame.to_dict` does
        labels = dict.fromkeys(label for column in data.values() for label in column)
        return ({key: column.get(label) for key, column in data.items()} for label in labels)
    return (dict(zip(data, row, strict=True)) for row in zip_longest(*data.values()))


def _record_rows(name: str, records: list[Any], text: ToText, unit: str) -> list[Row]:
    """A row of all keys, in order of appearance, then a row for each record. None is blank."""
    keys: dict[str, Any] = {}
    rows = []
    for number, record in enumerate(records, 1):
        if not isinstance(record, Mapping | None):
            raise InputError(f"{name}, {unit} {number}: not an object with keys, as the others are")
        values = _flat(record or {})
        if keys and values and values.keys().isdisjoint(keys):
            raise InputError(f"{name}, {unit} {number}: no text under the keys {list(keys)}")
        if len(keys) < MOST_COLUMNS:
            keys |= values
        rows.append(Row(number, [text(values.get(key)) for key in keys]))
    for row in rows:
        row.cells.extend([""] * (len(keys) - len(row.cells)))
    return [Row(0, list(keys)), *rows]


def _flat(record: Mapping[Any, Any]) -> dict[str, Any]:
    """A record's values by key, looking one level into `{"translation": {"en": ...}}`."""
    values = {}
    for outer_key, outer in record.items():
        if not isinstance(outer, dict):
            values[str(outer_key)] = outer
            continue
        for key, value in outer.items():
            taken = key in values or (key in record and key != outer_key)
            values[f"{outer_key}.{key}" if taken else str(key)] = value
    return values
