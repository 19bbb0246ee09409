"""Random shapes and values for the built-in checks."""

import random
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...backend import Array, Ids
from ...layers import Memory
from ...ops import Window
from ...packing import Packing, Sequences


class Draw:
    """Every choice of shape comes from `chooser`, so hypothesis can supply and shrink them."""

    def __init__(self, chooser: random.Random, device: str = "cpu") -> None:
        self.chooser, self.device, self.seed = chooser, device, chooser.randint(0, 2**30)
        self.rng = np.random.default_rng(self.seed)

    def size(self, low: int = 1, high: int = 6) -> int:
        return self.chooser.randint(low, high)

    def choice[Option](self, options: Sequence[Option]) -> Option:
        return options[self.size(0, len(options) - 1)]

    def flag(self) -> bool:
        return self.choice([False, True])

    def normal(self, *shape: int) -> Array:
        return self.rng.standard_normal(shape)

    def arrays(self, *shapes: str, **sizes: int) -> list[Array]:
        """As in `arrays("n i", "i o")`. A letter's size is drawn once, unless it is given."""
        known = defaultdict(self.size, sizes)
        return [self.normal(*(known[letter] for letter in shape.split())) for shape in shapes]

    def ids(self, count: int, size: int, lowest: int = 0) -> Ids:
        return self.rng.integers(lowest, size, count)

    def packing(self, count: int | None = None, shortest: int = 1, longest: int = 5) -> Packing:
        """At least two sequences: a batch of one hides mistakes."""
        return Packing([self.size(shortest, longest) for _ in range(count or self.size(2, 3))])

    def sentences(self, size: int, count: int | None = None) -> Sequences:
        packing = self.packing(count, 1, 4)
        return Sequences(self.ids(packing.tokens, size, 3), packing).ended(1)

    def memory(self, count: int, width: int) -> Memory:
        packing = self.packing(count)
        return Memory(self.normal(packing.tokens, width), packing)

    def window(self) -> Window:
        padding: Any = self.choice(["causal", "centred", "none"])
        return Window(
            self.size(1, 4), self.size(1, 3), padding, self.size(1, 3) if padding == "none" else 1
        )
