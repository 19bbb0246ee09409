"""Text that a vocabulary lacks: how much, which, and what it costs in a score."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

SHOWN = 8  # units in a message


@dataclass(frozen=True)
class Unknown:
    """The unknown characters, words or tags of some texts. It is false if there are none.

    A model that predicts the unknown symbol has not predicted the text behind it. `nats` is the
    cost of spelling that text out at 8 bits per byte, which a score adds to the model's loss.
    """

    units: Counter[str]  # the unknown characters, words or tags
    characters: int  # of all the texts
    nats: NDArray[np.float64]  # (texts,)

    @classmethod
    def of(cls, texts: Iterable[tuple[int, Sequence[str]]], words: bool = False) -> "Unknown":
        """From each text's length and unknown units. A word takes one more byte, for its end."""
        units: Counter[str] = Counter()
        characters, sizes = 0, []
        for length, unknown in texts:
            characters += length
            if unknown:
                units.update(unknown)
            sizes.append(len("".join(unknown).encode("utf-8", "replace")) + words * len(unknown))
        return cls(units, characters, np.array(sizes, np.float64) * math.log(256))

    @property
    def count(self) -> int:
        return self.units.total()

    @property
    def share(self) -> float:
        """The part of the characters that is unknown, from 0 to 1."""
        unknown = sum(len(unit) * count for unit, count in self.units.items())
        return min(1.0, unknown / max(self.characters, 1))

    def __bool__(self) -> bool:
        return bool(self.units)

    def __add__(self, other: "Unknown") -> "Unknown":
        """As of one text, so that a running total does not grow."""
        nats = np.array([self.nats.sum() + other.nats.sum()])
        return Unknown(self.units + other.units, self.characters + other.characters, nats)

    def message(self, where: str) -> str:
        noun = "character" if all(len(unit) == 1 for unit in self.units) else "token"
        noun += "" if self.count == 1 else "s"
        shown = ", ".join(_shown(unit) for unit, _ in self.units.most_common(SHOWN))
        others = len(self.units) - SHOWN
        return (
            f"{where} has {self.count:,} {noun} that the model does not "
            f"know ({100 * self.share:.3g}% of the text): {shown}"
            + (f" and {others:,} more" if others > 0 else "")
        )


def _shown(unit: str) -> str:
    """A lone character comes with its code point, as it may be invisible or look like another."""
    if len(unit) == 1 and not unit.isascii():
        return f"{unit!r} (U+{ord(unit):04X})"
    return repr((unit.strip() or unit)[:30])
