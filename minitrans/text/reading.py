"""How data was read, which a run saves so that it reads later data the same way."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

T = TypeVar("T")
V = TypeVar("V")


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

    def plain(self) -> "Reading":
        """Without what it says of a table."""
        return Reading(encoding=self.encoding)

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> "Reading":
        numbers, names = tuple(map(int, saved["numbers"])), tuple(map(str, saved["names"]))
        return cls(**{**saved, "numbers": numbers, "names": names})


class Rows(list[T]):
    """The rows that are not blank, and how they were read."""

    def __init__(self, rows: Iterable[T | None] = (), reading: Reading | None = None) -> None:
        """A blank row is given as None."""
        rows = list(rows)
        super().__init__(row for row in rows if row is not None)
        self._filled = [row is not None for row in rows]
        self.reading = reading or Reading()

    def spread(self, values: Sequence[V], blank: V) -> list[V]:
        """One value for each row of the input: `values` in order, and `blank` at blank rows."""
        remaining = iter(values)
        return [next(remaining) if filled else blank for filled in self._filled]
