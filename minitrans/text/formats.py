"""Formats with a syntax of their own: pronunciation dictionaries, and fastText's labelled lines.

To add one, write a function from its text to a `Table`, and enter it in `FORMATS`.
"""

import re
from collections.abc import Callable, Iterator
from itertools import islice

from ..errors import notice
from .lines import split_lines
from .objects import Row, Table
from .reading import FASTTEXT_COLUMNS, FASTTEXT_LABEL

DICTIONARY_SUFFIXES = (".dict", ".lex")
# A word, then two spaces and any phonemes, or one space and ARPAbet.
DICTIONARY_ENTRY = re.compile(r"\S+(?: {2,}\S.*|(?: [A-Z]{1,2}[012]?)+)")
# Kaldi's lexiconp.txt has a probability between them, or several. With two tabs it is a TSV.
WEIGHTED_ENTRY = re.compile(r"(?m)^(?!.*\t.*\t) *(\S+)(?:[ \t]+(?:0\.\d+|1\.0+))+[ \t]+(\S.*)")
FASTTEXT_LINE = re.compile(rf"(?!.*\t).*?{FASTTEXT_LABEL.pattern}")


def is_dictionary(text: str) -> bool:
    sample = [entry for _, entry in islice(_entries(text), 200) if entry]
    return 2 * sum(bool(DICTIONARY_ENTRY.fullmatch(entry)) for entry in sample) >= len(sample)


def dictionary_table(name: str, text: str) -> Table:
    """Word and phonemes, without the (2) of a second pronunciation."""
    rows = []
    for number, entry in _entries(text):
        word, *phonemes = entry.split() or [""]
        rows.append(Row(number, [re.sub(r"(?<=.)\(\d+\)$", "", word), " ".join(phonemes)]))
    return Table(name, rows, "dictionary")


def _entries(text: str) -> Iterator[tuple[int, str]]:
    """The numbered lines without CMUdict's comments."""
    for number, line in enumerate(split_lines(text), 1):
        if not line.startswith((";;;", "# ")):
            yield number, line.partition(" # ")[0].strip()


def _weighted_dictionary_table(name: str, text: str) -> Table:
    notice(f"{name} is read as a dictionary, without the probability after each word")
    return dictionary_table(name, WEIGHTED_ENTRY.sub(r"\1 \2", text))


def _fasttext_table(name: str, text: str) -> Table:
    """Each line's text, and its labels without their `__label__`."""
    rows = [Row(0, list(FASTTEXT_COLUMNS))]
    for number, line in enumerate(split_lines(text), 1):
        labels = " ".join(FASTTEXT_LABEL.findall(line))
        rows.append(Row(number, [FASTTEXT_LABEL.sub("", line), labels]))
    return Table(name, rows, "keyed")


FORMATS = {FASTTEXT_LINE: _fasttext_table, WEIGHTED_ENTRY: _weighted_dictionary_table}


def find_format(lines: list[str]) -> Callable[[str, str], Table] | None:
    """The reader whose pattern nine lines in ten match: the others may be comments or faults."""
    for pattern, read in FORMATS.items():
        if sum(bool(pattern.match(line)) for line in lines) >= 0.9 * len(lines):
            return read
    return None
