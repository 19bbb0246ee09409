"""How data was read, which a run saves so that it reads later data the same way."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

FASTTEXT_COLUMNS = ("text", "label")
FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S+) *")


@dataclass(frozen=True)
class Reading:
    """Columns come in order: each of the source's, then the target. Plain text has none."""

    numbers: tuple[int, ...] = ()  # from 1
    names: tuple[str, ...] = ()  # if there was a header
    numbered: bool = False  # whether the user gave the numbers
    width: int = 0  # the table's columns
    tuples: bool = False  # whether the rows came from memory, without names
    header: bool | None = None  # as the user gave it
    encoding: str = "utf-8"
    raw: bool = False  # whether a language model took even a table's file as plain text
    respelled: bool | None = False  # whether targets get `label_spelling`; None: as the data suits
    # 1 is how versions 0.2 and 0.3 read. Their runs keep to it, or they would not know their data.
    revision: int = 2

    def plain(self) -> "Reading":
        """A copy without the options that apply only to tables."""
        return Reading(encoding=self.encoding, respelled=self.respelled, revision=self.revision)

    def without_answers(
        self,
        groups: Iterable[list[str]],
        find_header: bool = True,
        tell: Callable[[str], None] | None = None,
    ) -> Iterator[list[str]]:
        """Keep only the source columns of lines that have as many cells as the run's table."""
        columns, width = [number - 1 for number in self.numbers[:-1]], self.width
        names = [name.casefold() for name in self.names]
        for number, lines in enumerate(groups):
            top = [cell.strip().casefold() for cell in lines[0].split("\t")]
            if number == 0 and find_header and names and set(names) <= set(top):
                columns, width = [top.index(name) for name in names[:-1]], len(top)
                lines = lines[1:]
            for index, line in enumerate(lines if columns else []):
                if len(cells := line.split("\t")) == width:
                    lines[index] = "\t".join(cells[column] for column in columns)
                    if tell:
                        shown = "+".join(str(column + 1) for column in columns)
                        tell(f"the input has the run's columns, so column {shown} is read")
                        tell = None
                elif self.names == FASTTEXT_COLUMNS:
                    lines[index] = FASTTEXT_LABEL.sub("", line)
            yield lines

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> "Reading":
        numbers, names = tuple(map(int, saved["numbers"])), tuple(map(str, saved["names"]))
        return cls(**{"revision": 1, **saved, "numbers": numbers, "names": names})


class Rows[T](list[T]):
    """The rows that are not blank, and how they were read."""

    def __init__(self, rows: Iterable[T | None] = (), reading: Reading | None = None) -> None:
        """A blank row is given as None."""
        rows = list(rows)
        super().__init__(row for row in rows if row is not None)
        self._filled = [row is not None for row in rows]
        self.reading = reading or Reading()

    def spread[V](self, values: Sequence[V], blank: V) -> list[V]:
        """One value for each row of the input: `values` in order, and `blank` at blank rows."""
        remaining = iter(values)
        return [next(remaining) if filled else blank for filled in self._filled]
