"""A TSV, CSV, JSON Lines or dictionary file as rows of cells."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ..errors import InputError
from .lines import read_text

SAMPLE_ROWS = 200  # rows that decide a file's format
QUOTED = r'"(?:[^"]++|"")*+"'
ALL_QUOTED = re.compile(rf"(?:\s*+{QUOTED} *+(?=[\t\n]|\Z))++\s*+")
# A spreadsheet quotes only the fields that hold a quote, and doubles the quotes inside them.
QUOTED_AS_NEEDED = re.compile(rf'(?:(?:{QUOTED}|[^"\t\n]*+)(?:[\t\n]|\Z))*+')
DOUBLED_QUOTE = re.compile(r'[^\t\n]""|""[^\t\n]')
LINE_BREAK = re.compile(r"[\r\n]+")
SURROGATE = re.compile("[\ud800-\udfff]")
# A word, then two spaces and any phonemes, or one space and ARPAbet.
DICTIONARY_ENTRY = re.compile(r"\S+(?: {2,}\S.*|(?: [A-Z]{1,2}[012]?)+)")


class Row(NamedTuple):
    line: int
    cells: list[str]


class Table(NamedTuple):
    """The rows that are not blank. If `keyed`, the first is certain to hold column names."""

    path: Path
    rows: list[Row]
    keyed: bool


def read_table(path: Path, encoding: str) -> Table:
    """Read a file in the format that its suffix names or, failing that, its first lines show."""
    text = read_text(path, encoding)
    suffix = path.suffix.lower()
    sample = [line for _, line in islice(_numbered_lines(text), SAMPLE_ROWS)]
    keyed = suffix in (".jsonl", ".ndjson", ".json") or (
        suffix not in (".csv", ".tsv") and all(re.fullmatch(r'\s*\{\s*".*\}\s*', s) for s in sample)
    )
    if keyed:
        rows = _json_rows(path, text)
    elif suffix == ".csv":
        rows = _csv_rows(path, text, _delimiter(path, text))
    elif suffix == ".tsv" or 2 * sum("\t" in line.strip() for line in sample) >= len(sample):
        rows = _tsv_rows(path, text)
    else:
        rows = _dictionary_rows(path, text)
    stripped = (Row(line, [cell.strip() for cell in cells]) for line, cells in rows)
    filled = [row for row in stripped if any(row.cells)]
    if not filled:
        raise InputError(f"{path} holds no pairs")
    return Table(path, filled, keyed)


def _numbered_lines(text: str) -> Iterator[tuple[int, str]]:
    return ((number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip())


def _tsv_rows(path: Path, text: str) -> Iterator[Row]:
    """Quotes are text, unless every field is quoted or a spreadsheet has escaped them all."""
    escaped = '""' in text and DOUBLED_QUOTE.search(text) and QUOTED_AS_NEEDED.fullmatch(text)
    if escaped or ALL_QUOTED.fullmatch(text):
        return _csv_rows(path, text, "\t")
    return (Row(number, line.split("\t")) for number, line in _numbered_lines(text))


def _csv_rows(path: Path, text: str, delimiter: str) -> Iterator[Row]:
    # A strict reader catches unbalanced quotes, but would also refuse a space after a closing one.
    quoted_field = rf"(?m)(?:^|(?<={delimiter})) *+({QUOTED}) *"
    text = re.sub(quoted_field, r"\1", text.replace("\r", " "))
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, strict=True)
    line = 1
    try:
        for cells in reader:
            yield Row(line, [LINE_BREAK.sub(" ", cell) for cell in cells])
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, line {line}: not valid CSV ({error}); "
            'close each quoted field, and write a quote inside one as ""'
        ) from None


def _delimiter(path: Path, text: str) -> str:
    """The separator that cuts the most rows into the same number of cells."""
    head = "\n".join(text.split("\n", SAMPLE_ROWS)[:SAMPLE_ROWS])
    agreeing = {}
    for delimiter in "\t,;":
        widths: Counter[int] = Counter()
        with suppress(InputError):  # the rows above a fault still count
            for row in _csv_rows(path, head, delimiter):
                widths[len(row.cells)] += len(row.cells) > 1
        agreeing[delimiter] = max(widths.values(), default=0)
    most = max(agreeing.values())
    if most == 0:
        return ","
    if agreeing[","] == agreeing[";"] > agreeing["\t"]:
        raise InputError(
            f"{path}: both commas and semicolons could separate the columns; "
            "add a header row, or quote the fields"
        )
    return max(agreeing, key=agreeing.__getitem__)


def _json_rows(path: Path, text: str) -> Iterator[Row]:
    """A row of all the keys that hold text in the first object, then a row for each object."""
    keys: list[str] = []
    for number, line in _numbered_lines(text):
        try:
            record = json.loads(line, parse_int=str, parse_float=str)
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise InputError(f"{path}, line {number}: not a JSON object; write one object a line")
        values = _json_values(record)
        if not keys:
            keys = list(values)
            yield Row(number, keys)
        cells = [values.get(key, "") for key in keys]
        if not "".join(cells).strip():
            raise InputError(f"{path}, line {number}: no text under the keys {keys}")
        if SURROGATE.search("".join(cells)):
            raise InputError(f"{path}, line {number}: a \\u escape is half of a character")
        yield Row(number, cells)


def _json_values(record: dict[str, object]) -> dict[str, str]:
    """An object's text by key, looking one level into `{"translation": {"en": ...}}`."""
    values = {}
    for outer_key, outer in record.items():
        for key, value in outer.items() if isinstance(outer, dict) else [(outer_key, outer)]:
            name = (
                f"{outer_key}.{key}" if key in values or key in record.keys() - {outer_key} else key
            )
            text = json.dumps(value) if isinstance(value, bool) else value
            values[name] = LINE_BREAK.sub(" ", text) if isinstance(text, str) else ""
    return values


def _dictionary_rows(path: Path, text: str) -> Iterator[Row]:
    """Word and phonemes, without CMUdict's comments and the (2) of a second pronunciation."""
    entries = [
        (number, line.partition(" # ")[0].strip())
        for number, line in _numbered_lines(text)
        if not line.startswith((";;;", "# "))
    ]
    sample = [entry for _, entry in entries[:SAMPLE_ROWS]]
    matching = sum(bool(DICTIONARY_ENTRY.fullmatch(entry)) for entry in sample)
    if 2 * matching < len(sample) and path.suffix.lower() not in (".dict", ".lex"):
        raise InputError(
            f"{path}: found no columns; separate the sides with a tab, name the file .csv or "
            ".dict if it is one, give two aligned files, or use --task lm for plain text"
        )
    for number, entry in entries:
        word, *phonemes = entry.split() or [""]
        yield Row(number, [re.sub(r"(?<=.)\(\d+\)$", "", word), " ".join(phonemes)])
