"""A workbook's fullest sheet as a table.

openpyxl streams `.xlsx` files and knows their number formats. calamine reads the other kinds.
"""

import re
import warnings
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

from ..errors import InputError, notice, require_extra
from .objects import Row, Table, cell_text

MOST_CELLS = 20_000_000  # in the filled rows, from the first column to the last filled one
_DIGIT_MASK = re.compile(r'(?=.*0)(?:[0 ()+-]|\\[^0%]|"[^"0%]*")+')  # such as 00000 or 000-0000
_MERGED = re.compile(rb'mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')


class Sheet(NamedTuple):
    """Rows and columns count from 1."""

    name: str
    rows: dict[int, dict[int, str]]  # the filled cells, by row and column
    merged: list[tuple[int, int, int, int]]  # left, top, right, bottom
    formatted: list[str]  # the cells whose number format is not applied


def workbook_table(name: str, file: BinaryIO, suffix: str, revision: int) -> Table:
    """The visible sheet with the most filled rows, as others tend to hold a title or notes."""
    if suffix in (".xlsx", ".xlsm") and revision > 1:
        with warnings.catch_warnings(action="ignore"):  # of the parts that openpyxl cannot write
            sheets = list(_openpyxl_sheets(name, file))
    else:
        sheets = list(_calamine_sheets(name, file, merges=suffix != ".ods" and revision > 1))
    if not (sheets := [sheet for sheet in sheets if sheet.rows]):
        raise InputError(f"{name} holds no pairs or other text")
    sheet = max(sheets, key=lambda s: len(s.rows) if revision > 1 else max(s.rows) - min(s.rows))
    if len(sheets) > 1:
        notice(f"{name} has {len(sheets)} sheets, and only the longest, {sheet.name!r}, is read")
    if sheet.formatted:
        notice(f"{name}: cells such as {sheet.formatted[0]} give their values, not their formats")
    return Table(name, _rows(name, sheet), unit="row")


def _rows(name: str, sheet: Sheet) -> Iterator[Row]:
    """Fill merged cells with their range's value, unless it is alone in its row like a title."""
    rows, last = sheet.rows, max(sheet.rows)
    width, widest = max((max(cells), row) for row, cells in rows.items())
    if width * len(rows) > MOST_CELLS:
        raise InputError(
            f"{name} has over {MOST_CELLS:,} cells: row {widest} has {width:,} columns"
        )
    for left, top, right, bottom in sheet.merged:
        value, columns = rows.get(top, {}).get(left), range(left, min(right, width) + 1)
        for cells in filter(None, map(rows.get, range(top, min(bottom, last) + 1))):
            if value and any(column not in columns for column in cells):
                cells.update(dict.fromkeys(columns, value))
    for row in range(1, last + 1):
        yield Row(row, [rows[row].get(i + 1, "") for i in range(width)] if row in rows else [])


def _openpyxl_sheets(name: str, file: BinaryIO) -> Iterator[Sheet]:
    openpyxl = require_extra("openpyxl", "excel", name)
    book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
    for stored in (stored for stored in book.worksheets if stored.sheet_state == "visible"):
        with stored._get_source() as xml:  # a streamed sheet does not list its merged cells
            ranges = [found.decode() for found in _MERGED.findall(xml.read())]
        sheet = Sheet(stored.title, {}, list(map(openpyxl.utils.range_boundaries, ranges)), [])
        stored.reset_dimensions()  # or every row would be as wide as the widest
        for cell in (cell for row in stored.rows for cell in row if cell.value is not None):
            if text := _shown(cell, sheet).strip():
                sheet.rows.setdefault(cell.row, {})[cell.column] = text
        yield sheet


def _shown(cell: Any, sheet: Sheet) -> str:
    """Apply a digit format such as 000-0000. Others round or depend on the locale, so are not."""
    text = "" if cell.data_type == "e" else cell_text(cell.value).replace("_x000D_", "\r")
    if cell.data_type != "n" or (code := cell.number_format).lower() in ("general", "@"):
        return text
    if not (text.isdecimal() and _DIGIT_MASK.fullmatch(code)):
        sheet.formatted.append(f"{cell.coordinate} ({text} in the format {code})")
        return text
    mask = re.sub(r'["\\]', "", code)
    places = mask.count("0")
    digits = text.zfill(places)
    first = len(digits) - places + 1  # the first place takes the digits that are left over
    return mask.replace("0", "%s") % (digits[:first], *digits[first:])


def _calamine_sheets(name: str, file: BinaryIO, merges: bool) -> Iterator[Sheet]:
    calamine = require_extra("python_calamine", "excel", name)
    book = calamine.load_workbook(file)
    visible = calamine.SheetVisibleEnum.Visible
    for title in (about.name for about in book.sheets_metadata if about.visible == visible):
        stored = book.get_sheet_by_name(title, load_merged_cells=merges)
        ranges = stored.merged_cell_ranges if merges else []
        merged = [
            (left + 1, top + 1, right + 1, bottom + 1) for (top, left), (bottom, right) in ranges
        ]
        sheet = Sheet(title, {}, merged, [])
        for row, values in enumerate(stored.to_python(skip_empty_area=False), 1):
            texts = enumerate((cell_text(value).strip() for value in values), 1)
            if cells := {column: text for column, text in texts if text}:
                sheet.rows[row] = cells
        yield sheet
