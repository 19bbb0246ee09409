"""Whether a table has a header.

Row 1 is a header if it holds the column names that were asked for, or two usual names, or bare
words above a column of numbers or of phrases (two words above phrases must include a usual name).
Otherwise it is data. A notice reports the guess unless the user has said which it is.
"""

import re
import unicodedata
from collections.abc import Sequence

from ..errors import InputError
from .objects import Row, Table
from .reading import Reading

HEADER_DEPTH = 20  # a header is among the first rows, under any titles
SOURCE_NAMES = "source src input question prompt mr 原文 源文 输入 问题"
TARGET_NAMES = "target tgt trg output answer response completion ref reference label 译文 输出 答案"
# Neither plurals of other entries nor the names that languages give themselves: a list of words
# would hold those as pairs.
OTHER_NAMES = """
    text sentence phrase word name title translation original summary article document review
    sentiment class category date iso raw normalized graphemes phonemes phones spelling
    pronunciation ipa lemma form tags features noun verb present past singular plural
    column col x y language lang front back id
    english german french spanish italian portuguese dutch russian chinese mandarin japanese korean
    arabic hindi turkish polish swedish thai vietnamese en de fr es it pt nl ru zh ja ko ar
    eng deu ger fra spa ita rus cmn zho jpn 英文 中文 英语 汉语 文本 标签
"""
USUAL_NAMES = frozenset(f"{SOURCE_NAMES} {TARGET_NAMES} {OTHER_NAMES}".split())
LONE_NAMES = f"{SOURCE_NAMES} text sentence sentences word words name names title".split()
NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?")
WORD = re.compile(r"[^\W\d][\w-]{0,29}")


def find_header(
    table: Table, names: list[str], header: bool | None, like: Reading, numbered: bool
) -> tuple[int | None, str]:
    """The header's index, and a notice. `numbered` says that columns were chosen by number."""
    keyed = table.form == "keyed"
    top = table.rows[: 1 if keyed else HEADER_DEPTH]
    first = next((i for i, row in enumerate(top) if row.filled > 1), 0)  # under any titles
    if names:
        if header is False and not keyed:
            raise InputError("with --no-header, --columns takes numbers")
        for index, row in enumerate(top):
            if holds(row, names):
                return index, ""
        raise InputError(
            f"{table.name}: no header holds {' and '.join(names)}; its first row has "
            f"{top[first].shown}; give --columns names from the header, or numbers"
        )
    if keyed or header is not None:
        return first if keyed or header else None, ""
    for index, row in enumerate(top):  # further down, a lone name may be a word of the data
        if holds(row, like.names) and (index == first or len(like.names) > 1):
            return index, ""
    if table.form != "table":
        return None, ""
    row = top[first]
    looks_named = _looks_named(row, table.rows[first + 1 : first + 1000])
    if looks_named and like.header is not False:
        doubt = f"{table.place(row)} is taken as a header ({row.shown}); --no-header keeps it"
        return first, "" if holds(row, ["source", "target"]) else doubt
    if like.header is False and not looks_named:
        return None, ""
    if not numbered and not like.numbers:
        _refuse_header_below(table, top[first + 1 : 5])
    doubt = f"{table.place(top[0])} is taken as data ({top[0].shown})"
    return None, f"{doubt}; give --header if it names the columns, or --no-header if not"


def fold(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def holds(row: Row, names: Sequence[str]) -> bool:
    return bool(names) and set(map(fold, names)) <= set(map(fold, row.cells))


def _looks_named(row: Row, below: list[Row]) -> bool:
    usual = _usual_names(row)
    if len(usual) > 1 or (row.filled == 1 and fold("".join(row.cells)) in LONE_NAMES):
        return True
    columns = [[other.cell(i) for other in below] for i in range(len(row.cells))]
    if row.filled > 1 and row.cells == [str(i) for i in range(len(row.cells))]:
        # These are the usual names of pandas, unless every column has numbers.
        return bool(below) and not all(any(map(NUMBER.fullmatch, cells)) for cells in columns)
    bare = all(WORD.fullmatch(cell) or fold(cell) in usual for cell in row.cells if cell)
    if not bare or len(below) < 2:
        return False
    if any(all(map(NUMBER.fullmatch, cells)) for cells in columns):
        return True
    phrases = any(map(_heads_phrases, row.cells, columns))
    return phrases and row.filled > 1 and (row.filled > 2 or bool(usual))


def _heads_phrases(name: str, cells: list[str]) -> bool:
    """Whether a column has almost no single words, and never contains `name`."""
    bare = sum(bool(WORD.fullmatch(cell)) for cell in cells)
    return bool(name) and bare <= len(cells) // 100 and name not in WORD.findall(" ".join(cells))


def _usual_names(row: Row) -> set[str]:
    """Cells such as `Source (EN)`, `target_text` or `Column 1`."""
    usual = set()
    for cell in map(fold, row.cells):
        words = re.split(r"[ _-]", re.sub(r"\(.*\)$", "", cell).rstrip("0123456789 _"))
        if len(words) <= 3 and USUAL_NAMES.issuperset(words):
            usual.add(cell)
    return usual


def _refuse_header_below(table: Table, rows: list[Row]) -> None:
    """A title with a separator in it looks like data, and would hide the header."""
    for row in rows:
        if len(_usual_names(row)) > 1:
            raise InputError(
                f"{table.place(row)}: {row.shown} may be a header under a title; if so give "
                "--columns its names, and if it is data give --no-header"
            )
