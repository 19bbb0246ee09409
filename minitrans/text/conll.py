"""CoNLL files: one word and its tag per line, and a blank line after each sentence."""

import re
from itertools import groupby

from ..errors import InputError
from .lines import split_lines
from .objects import Row, Table

SUFFIXES = ".conllu", ".conll", ".iob", ".bio"
COLUMNS = "words", "tags"
_SAMPLE = 50_000  # characters that show whether a file is one
_UNIVERSAL = re.compile(r"(?m)^\d+(?:\t[^\t\n]+){9}$")  # a word's line in CoNLL-U
_COMMENT = re.compile(r"# .*=|-DOCSTART-")  # without the =, it is the word # and its tag

type Sentence = list[tuple[int, list[str]]]  # each word's line, and its cells


def _sentences(text: str) -> list[Sentence]:
    """From CoNLL-U, take each word's form and universal tag, and skip ranges such as 3-4."""
    universal = _UNIVERSAL.search(text[:_SAMPLE])
    sentences = []
    for _, lines in groupby(enumerate(split_lines(text), 1), lambda line: not line[1].strip()):
        rows = [(n, line.strip()) for n, line in lines if not _COMMENT.match(line)]
        cut = [(n, line.split("\t" if "\t" in line else None)) for n, line in rows if line]
        if universal:
            cut = [(n, cells[1:4:2]) for n, cells in cut if cells[0].isdigit()]
        sentences += [cut] if cut else []
    return sentences


def is_conll(text: str) -> bool:
    """Whether blank lines separate short runs of words, whose tags repeat and vary in a run."""
    sample = text[:_SAMPLE]
    if not (re.search(r"\n\s*\n", sample) or sample.startswith("# ")):
        return False
    sentences = _sentences(sample)
    rows = [cells for sentence in sentences for _, cells in sentence][:-1]  # the last may be cut
    if _UNIVERSAL.search(sample):
        return len(rows) > sample.count("\n") / 4
    varied = sum(len({cells[-1] for _, cells in sentence}) > 1 for sentence in sentences)
    plain = sum(len(cells) == len(" ".join(cells).split()) in (2, 4) for cells in rows)
    closed = 3 * len({cells[-1] for cells in rows}) <= len(rows)
    runs = 3 <= len(sentences) <= 4 * varied and len(rows) <= 100 * len(sentences)
    return plain >= 0.9 * len(rows) and closed and runs


def conll_table(name: str, text: str) -> Table:
    """A row for each sentence, from its first and last columns. A space in a word becomes _."""
    rows = [Row(0, list(COLUMNS))]
    for sentence in _sentences(text):
        for line, cells in sentence:
            if len(cells) < 2:
                raise InputError(f"{name}, line {line}: a word needs a tag after it")
        sides = ([re.sub(r"\s+", "_", cells[i].strip()) for _, cells in sentence] for i in (0, -1))
        rows.append(Row(sentence[0][0], [" ".join(side) for side in sides]))
    return Table(name, rows, "keyed")
