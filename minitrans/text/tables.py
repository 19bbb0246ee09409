"""A text as a table: which format it has, and the reader of each.

To add a format, write a function from its text to a `Table`, and enter it in `FORMATS`.
"""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import groupby, islice
from typing import Any

from ..errors import InputError, notice
from .conversations import as_pair
from .lines import split_lines
from .objects import Row, Table, ToText, cell_text, object_table
from .reading import FASTTEXT_COLUMNS, FASTTEXT_LABEL

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
DICTIONARY_SUFFIXES = (".dict", ".lex")
CONLL_SUFFIXES = (".conllu", ".conll", ".iob", ".bio")
CONLL_COLUMNS = ("words", "tags")
SAMPLE_ROWS = 200  # rows that decide a file's format
SAMPLE_CHARACTERS = 50_000  # that show whether it is CoNLL, whose rows are only a word each
MOST_KEYS = 8  # of a lone JSON object that is one row; a larger one maps sources to targets
_JSON = json.JSONDecoder(parse_int=str, parse_float=str)
QUOTED = r'"(?:[^"]++|"")*+"'
ALL_QUOTED = re.compile(rf"(?:\s*+{QUOTED} *+(?=[\t\n]|\Z))++\s*+")
# A spreadsheet quotes only the fields that hold a quote, which it doubles, or a line break.
QUOTED_AS_NEEDED = re.compile(rf'(?:(?:{QUOTED}|[^"\t\n]*+)(?:[\t\n]|\Z))*+')
DOUBLED_QUOTE = re.compile(r'[^\t\n]""|""[^\t\n]')
QUOTED_BREAK = re.compile(r'"(?<![^\t\n]")[^"\t\n]++\n[^"\t]*+"')
# A word, then two spaces and any phonemes, or one space and ARPAbet.
DICTIONARY_ENTRY = re.compile(r"\S+(?: {2,}\S.*|(?: [A-Z]{1,2}[012]?)+)")
# Kaldi's lexiconp.txt has a probability between them, or several. With two tabs it is a TSV.
WEIGHTED_ENTRY = re.compile(r"(?m)^(?!.*\t.*\t) *(\S+)(?:[ \t]+(?:0\.\d+|1\.0+))+[ \t]+(\S.*)")
UNIVERSAL_WORD = re.compile(r"(?m)^\d+(?:\t[^\t\n]+){9}$")  # a word's line in CoNLL-U
CONLL_COMMENT = re.compile(r"# .*=|-DOCSTART-")  # without the =, it is the word # and its tag
FASTTEXT_LINE = re.compile(rf"(?!.*\t).*?{FASTTEXT_LABEL.pattern}")


def text_table(name: str, text: str, suffix: str, revision: int) -> Table:
    """Read text in the format that a file's suffix names or, failing that, its first lines show."""
    sample = first_lines(text)
    if suffix in JSON_SUFFIXES or (suffix not in (".csv", ".tsv") and _is_json(sample)):
        return _json_table(name, text, partial(_json_text, lists=revision > 1))
    if suffix in CONLL_SUFFIXES and revision > 1:
        return _conll_table(name, text)
    if suffix != ".csv" and revision > 1 and is_conll(text):
        notice(f"{name} is read as CoNLL: one word per line, and a blank line after each sentence")
        return _conll_table(name, text)
    if suffix == ".csv":
        return Table(name, _csv_rows(name, text, _delimiter(name, text)))
    if suffix != ".tsv" and revision > 1 and (read := find_format(sample)):
        return read(name, text)
    if suffix == ".tsv" or has_tabs(sample):
        return Table(name, _tsv_rows(name, text, revision))
    if suffix in DICTIONARY_SUFFIXES or _is_dictionary(text):
        return _dictionary_table(name, text)
    if not suffix:  # a pipe has no name to say that it is CSV
        with suppress(InputError):
            if has_columns(table := text_table(name, text, ".csv", revision)):
                return table
    raise InputError(
        f"{name}: found no columns; separate the sides with a tab, name the file .csv or .dict if "
        "it is one, give two aligned files, or use --task lm or --task lines for plain text"
    )


def first_lines(text: str) -> list[str]:
    return [found[0] for found in islice(re.finditer(r"\S.*", text), SAMPLE_ROWS)]


def has_tabs(lines: list[str]) -> bool:
    return 2 * sum("\t" in line.strip() for line in lines) >= len(lines)


def has_columns(table: Table) -> bool:
    """Whether nearly all rows have the same number of cells, which is more than one."""
    rows = table.rows[:SAMPLE_ROWS]
    ((width, count),) = Counter(len(row.cells) for row in rows).most_common(1)
    return width > 1 and count >= 0.8 * len(rows)


def _is_json(lines: list[str]) -> bool:
    """An object on each line, or the start of an array of objects."""
    objects = all(re.fullmatch(r'\s*\{\s*".*\}\s*', line) for line in lines)
    return objects or bool(re.match(r'\[\s*\{\s*"', "".join(lines[:3])))


def _tsv_rows(name: str, text: str, revision: int) -> Iterator[Row]:
    """Quotes are text, unless every field is quoted or a spreadsheet has escaped them all."""
    doubled = '""' in text and DOUBLED_QUOTE.search(text)
    broken = revision > 1 and QUOTED_BREAK.search(text)
    if ((doubled or broken) and QUOTED_AS_NEEDED.fullmatch(text)) or ALL_QUOTED.fullmatch(text):
        return _csv_rows(name, text, "\t")
    return (Row(number, line.split("\t")) for number, line in enumerate(split_lines(text), 1))


def _csv_rows(name: str, text: str, delimiter: str) -> Iterator[Row]:
    # A strict reader catches unbalanced quotes, but would also refuse a space after a closing one.
    quoted_field = rf"(?m)(?:^|(?<={delimiter})) *+({QUOTED}) *"
    text = re.sub(quoted_field, r"\1", text.replace("\r", " "))
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, strict=True)
    line = 1
    try:
        for cells in reader:
            yield Row(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{name}, line {line}: not valid CSV ({error}); "
            'close each quoted field, and write a quote inside one as ""'
        ) from None


def _delimiter(name: str, text: str) -> str:
    """The separator that cuts the most rows into the same number of cells."""
    head = "\n".join(text.split("\n", SAMPLE_ROWS)[:SAMPLE_ROWS])
    agreeing = {}
    for delimiter in "\t,;":
        widths: Counter[int] = Counter()
        with suppress(InputError):  # the rows above a fault still count
            for row in _csv_rows(name, head, delimiter):
                widths[len(row.cells)] += len(row.cells) > 1
        agreeing[delimiter] = max(widths.values(), default=0)
    if not any(agreeing.values()):
        return ","
    if agreeing[","] == agreeing[";"] > agreeing["\t"]:
        raise InputError(
            f"{name}: both commas and semicolons could separate the columns; "
            "add a header row, or quote the fields"
        )
    return max(agreeing, key=agreeing.__getitem__)


def _json_table(name: str, text: str, to_text: ToText) -> Table:
    """One value on each line, or one value in all, such as an array of objects."""
    lines = first_lines(text)
    if len(lines) > 1 and _parses(lines[0]):
        numbered = enumerate(split_lines(text), 1)
        values = [_parsed(name, line, n) if line.strip() else None for n, line in numbered]
        return object_table(values, name, to_text, "table", "line")
    whole = _parsed(name, text, 1)
    if as_pair(whole) is not whole:  # one conversation
        whole = [whole]
    if not isinstance(whole, dict | list):
        raise InputError(f"{name} holds neither a JSON array nor an object")
    if isinstance(whole, dict):
        arrays = [value for value in whole.values() if isinstance(value, list)]
        of_columns = len(whole) > 1 and all(isinstance(v, dict | list) for v in whole.values())
        if len(arrays) == 1 and all(isinstance(row, dict | list) for row in arrays[0]):
            whole = arrays[0]  # as in {"version": 1, "data": [...]}
        elif not of_columns and len(lines) == 1 and len(whole) <= MOST_KEYS:
            whole = [whole]
    return object_table(whole, name, to_text, "table")


def _parses(line: str) -> bool:
    with suppress(InputError):
        return isinstance(_parsed("", line, 1), dict | list)
    return False


def _parsed(name: str, text: str, first_line: int) -> Any:
    """Numbers stay as they are written."""
    try:
        return _JSON.decode(text)
    except (ValueError, RecursionError) as error:
        line = first_line + getattr(error, "lineno", 1) - 1
        cause = getattr(error, "msg", "nested too deeply")
        raise InputError(f"{name}, line {line}: not valid JSON ({cause})") from None


def _json_text(value: Any, lists: bool) -> str:
    if isinstance(value, str):
        return value
    return json.dumps(value) if isinstance(value, bool) else cell_text(value, lists)


def _is_dictionary(text: str) -> bool:
    sample = [entry for _, entry in islice(_entries(text), SAMPLE_ROWS) if entry]
    return 2 * sum(bool(DICTIONARY_ENTRY.fullmatch(entry)) for entry in sample) >= len(sample)


def _dictionary_table(name: str, text: str) -> Table:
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
    return _dictionary_table(name, WEIGHTED_ENTRY.sub(r"\1 \2", text))


def _fasttext_table(name: str, text: str) -> Table:
    """Each line's text, and its labels without their `__label__`."""
    rows = [Row(0, list(FASTTEXT_COLUMNS))]
    for number, line in enumerate(split_lines(text), 1):
        labels = " ".join(FASTTEXT_LABEL.findall(line))
        rows.append(Row(number, [FASTTEXT_LABEL.sub("", line), labels]))
    return Table(name, rows, "keyed")


def _sentences(text: str) -> list[list[Row]]:
    """From CoNLL-U, take each word's form and universal tag, and skip ranges such as 3-4."""
    universal = UNIVERSAL_WORD.search(text[:SAMPLE_CHARACTERS])
    sentences = []
    for _, lines in groupby(enumerate(split_lines(text), 1), lambda line: not line[1].strip()):
        rows = [(n, line.strip()) for n, line in lines if not CONLL_COMMENT.match(line)]
        cut = [Row(n, line.split("\t" if "\t" in line else None)) for n, line in rows if line]
        if universal:
            cut = [Row(n, cells[1:4:2]) for n, cells in cut if cells[0].isdigit()]
        sentences += [cut] if cut else []
    return sentences


def is_conll(text: str) -> bool:
    """Whether blank lines separate short runs of words, whose tags repeat and vary in a run."""
    sample = text[:SAMPLE_CHARACTERS]
    if not (re.search(r"\n\s*\n", sample) or sample.startswith("# ")):
        return False
    sentences = _sentences(sample)
    rows = [cells for sentence in sentences for _, cells in sentence][:-1]  # the last may be cut
    if UNIVERSAL_WORD.search(sample):
        return len(rows) > sample.count("\n") / 4
    varied = sum(len({cells[-1] for _, cells in sentence}) > 1 for sentence in sentences)
    plain = sum(len(cells) == len(" ".join(cells).split()) in (2, 4) for cells in rows)
    closed = 3 * len({cells[-1] for cells in rows}) <= len(rows)
    runs = 3 <= len(sentences) <= 4 * varied and len(rows) <= 100 * len(sentences)
    return plain >= 0.9 * len(rows) and closed and runs


def _conll_table(name: str, text: str) -> Table:
    """A row for each sentence, from its first and last columns. A space in a word becomes _."""
    rows = [Row(0, list(CONLL_COLUMNS))]
    for sentence in _sentences(text):
        for line, cells in sentence:
            if len(cells) < 2:
                raise InputError(f"{name}, line {line}: a word needs a tag after it")
        sides = ([re.sub(r"\s+", "_", cells[i].strip()) for _, cells in sentence] for i in (0, -1))
        rows.append(Row(sentence[0][0], [" ".join(side) for side in sides]))
    return Table(name, rows, "keyed")


FORMATS = {FASTTEXT_LINE: _fasttext_table, WEIGHTED_ENTRY: _weighted_dictionary_table}


def find_format(lines: list[str]) -> Callable[[str, str], Table] | None:
    """The reader whose pattern nine lines in ten match: the others may be comments or faults."""
    for pattern, read in FORMATS.items():
        if sum(bool(pattern.match(line)) for line in lines) >= 0.9 * len(lines):
            return read
    return None
