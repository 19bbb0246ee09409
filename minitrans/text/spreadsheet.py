"""A TSV file whose text stays text when a spreadsheet opens it."""

import csv
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from ..errors import InputError
from .escaping import escaped

# What a spreadsheet would run as a formula, or take for an error value or for its own text mark.
_FORMULA = re.compile(r"[=+\-@'#＝＋－＠]|(?:true|false)$", re.IGNORECASE)
# What it would turn into a number, a date or a time, and so perhaps write otherwise.
_MONTHS = (
    "january february march april may june july august september october november december "
    "jan feb mar apr jun jul aug sept sep oct nov dec"
)
_VALUE = re.compile(
    rf"(?=.*\d)(?:{'|'.join(_MONTHS.split())}|[ap]m?|[\d\Wet年月日])++", re.IGNORECASE
)
_UNCHANGED = re.compile(r"0|[1-9][0-9]{0,10}")
_BREAKS = re.compile(r"[\t\r\n]+")


def write_rows(path: str | Path, rows: Iterable[Sequence[Any]], escape: bool = False) -> None:
    """Numbers stay numbers. The byte-order mark tells a spreadsheet that the file is UTF-8.

    Line breaks and tabs become spaces, unless `escape` writes them as in a Python string.
    """
    try:
        with open(path, "w", encoding="utf-8-sig", errors="replace", newline="") as file:
            writer = csv.writer(file, delimiter="\t", lineterminator="\n")
            for row in rows:
                writer.writerow(_as_text(c, escape) if isinstance(c, str) else c for c in row)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def _as_text(text: str, escape: bool) -> str:
    """The text on one line, after an apostrophe if a spreadsheet would otherwise change it."""
    text = escaped(text).replace("\t", r"\t") if escape else _BREAKS.sub(" ", text)
    bare = text.strip()
    is_value = _VALUE.fullmatch(bare) and not _UNCHANGED.fullmatch(bare)
    return f"'{text}" if is_value or _FORMULA.match(bare) else text
