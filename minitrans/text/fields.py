"""A source made of several columns: one string, with a tab between its fields.

A column holds text, or tags such as `V;IND;PST`, each of which is one symbol.
"""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

SEPARATOR = "\t"
MOST_TAGS = 100  # distinct symbols of a column that only its repetition shows to be tags
_TAG = re.compile(r"[^;,|\s]+")
_TAG_LIST = re.compile(r"[^;|\s]+(?:[;|] ?[^;|\s]+)+")


class Fields(NamedTuple):
    """How many columns a source has, and which of them, counted from 0, hold tags."""

    columns: int = 1
    tags: tuple[int, ...] = ()

    def parts(self, source: str) -> list[str]:
        """The source's stretches of text and its symbols, in order.

        A symbol starts with a tab, so that no text spells it. A tab alone opens a field of text.
        """
        if self.columns == 1 or SEPARATOR not in source:
            return [source]
        parts = []
        for column, field in enumerate(source.split(SEPARATOR)):
            if column in self.tags:
                parts += [SEPARATOR + tag for tag in _TAG.findall(field)]
            else:
                parts += [SEPARATOR, field.strip()] if column else [field.strip()]
        return parts

    def is_symbol(self, part: str) -> bool:
        return self.columns > 1 and part.startswith(SEPARATOR)

    def texts(self, source: str) -> list[str]:
        return [part for part in self.parts(source) if not self.is_symbol(part)]

    def changed(self, source: str, change: Callable[[str], str]) -> str:
        """The source with its text changed and its tags as they are."""
        if not self.tags or SEPARATOR not in source:
            return change(source)
        fields = enumerate(source.split(SEPARATOR))
        return SEPARATOR.join(field if i in self.tags else change(field) for i, field in fields)


def find_fields(sources: Sequence[str]) -> Fields:
    """Sources have columns if they all have the same number of tabs.

    A column holds tags if most of its values are lists such as `N;PL`. Of the other columns the
    most varied is text, and the rest hold tags if they repeat a few symbols.
    """
    tabs = sources[0].count(SEPARATOR) if sources else 0
    if not tabs or any(source.count(SEPARATOR) != tabs for source in sources):
        return Fields()
    rows = [source.split(SEPARATOR) for source in sources[:: 1 + len(sources) // 10_000]]
    lists, repetitive, variety = set(), set(), {}
    for column, values in enumerate(zip(*rows, strict=True)):
        if 2 * sum(bool(_TAG_LIST.fullmatch(value)) for value in values) > len(values):
            lists.add(column)
            continue
        symbols = _TAG.findall(" ".join(values))
        variety[column] = len(set(symbols))
        if variety[column] <= min(MOST_TAGS, len(symbols) / 3):
            repetitive.add(column)
    most_varied = max(variety, key=variety.__getitem__, default=None)
    return Fields(tabs + 1, tuple(sorted(lists | (repetitive - {most_varied}))))
