"""Packed batches: sequences laid end to end in one (tokens, width) array, with no padding."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .backend import Ids
from .errors import InputError


def _whole_numbers(values: Any, name: str) -> Ids:
    array = np.asarray(values)
    whole = array.ndim == 1 and (array.dtype.kind in "iu" or not array.size)
    array = array.astype(np.int64) if whole else array
    if not whole or np.bitwise_or.reduce(array) >> 31:  # one pass finds the negative and the huge
        raise InputError(f"{name} must be a list of whole numbers, from 0 to 2^31 - 1")
    array.flags.writeable = False  # kernels rely on what was checked here
    return array


class Packing:
    """Where each sequence lies among the rows of a packed array.

    `Packing([3, 2])` says that rows 0-2 are one sequence and rows 3-4 another.

    `starts` is for attention's keys, which may lie apart (a cache) or be shared (a beam).
    `first_position` is how many tokens of each sequence came before, in decoding.
    `before` holds the lengths that come before this shard in its batch.
    """

    def __init__(
        self, lengths: Any, *, starts: Any = None, first_position: int = 0, before: Any = ()
    ) -> None:
        self.lengths = _whole_numbers(lengths, "lengths")
        self.offsets = np.zeros(len(self.lengths) + 1, np.int64)
        np.add.accumulate(self.lengths, out=self.offsets[1:])
        self.offsets.flags.writeable = False
        self.end_to_end = starts is None
        self.starts = self.offsets[:-1] if starts is None else _whole_numbers(starts, "starts")
        if len(self.starts) != len(self.lengths) or first_position < 0:
            raise InputError("a packing needs one start for each length, and no negative position")
        self.first_position, self.before = first_position, before
        self.tokens = int(self.offsets[-1])
        self._remembered: dict[Hashable, Any] = {}

    def __len__(self) -> int:
        return len(self.lengths)

    def __repr__(self) -> str:
        return f"Packing({self.lengths.tolist()})"

    @cached_property
    def longest(self) -> int:
        return int(self.lengths[self.lengths.argmax()]) if len(self) else 0

    @cached_property
    def extent(self) -> int:
        """How many rows an array must have."""
        return self.tokens if self.end_to_end else int((self.starts + self.lengths).max(initial=0))

    @cached_property
    def first_row(self) -> int:
        """The place of row 0 in the whole batch, which makes dropout blind to sharding."""
        return int(np.sum(self.before)) if len(self.before) else 0

    @cached_property
    def owners(self) -> Ids:
        """(tokens,) the sequence of each token."""
        return np.arange(len(self)).repeat(self.lengths)

    @cached_property
    def places(self) -> Ids:
        """(tokens,) 0, 1, 2, ... within each sequence."""
        return np.arange(self.tokens) - self.offsets[:-1].repeat(self.lengths)

    @cached_property
    def positions(self) -> Ids:
        """(tokens,) the places, counted from the start of decoding."""
        return self.places + self.first_position if self.first_position else self.places

    @cached_property
    def grid(self) -> Ids:
        """(sequences, longest) the row of each token, and -1 past a sequence's end."""
        places = np.arange(max(self.longest, 1))
        return np.where(places < self.lengths[:, None], self.starts[:, None] + places, -1)

    def positions_below(self, size: int) -> Ids:
        """The positions, for a table that has this many."""
        length = self.first_position + self.longest
        if length > size:
            raise InputError(f"a sequence of {length} tokens is past the {size} learned positions")
        return self.positions

    def aligned_rows(self, source: "Packing") -> Ids:
        """(tokens,) the source's row at each token's position, and -1 past the source's end."""
        inside = self.positions < source.lengths[self.owners]
        return np.where(inside, source.starts[self.owners] + self.positions, -1)

    def stretched_rows(self, source: "Packing") -> Ids:
        """(tokens,) the source's row round(t (S - 1) / (N - 1)), for token t of N and S rows."""
        s = source.lengths[self.owners]
        n = self.lengths[self.owners]
        places = np.rint(self.places * (s - 1) / np.maximum(n - 1, 1)).astype(np.int64)
        return np.where(s > 0, source.starts[self.owners] + places, -1)

    def remember(self, key: Hashable, compute: Callable[[], Any]) -> Any:
        """Work out an index or table once for all the layers that see this packing."""
        if key not in self._remembered:
            self._remembered[key] = compute()
        return self._remembered[key]

    def select(self, sequences: Ids) -> "Packing":
        """The chosen sequences, left where they lie."""
        return Packing(self.lengths[sequences], starts=self.starts[sequences])

    def resized(self, resize: Callable[[Ids], Ids]) -> "Packing":
        """The same batch with other lengths."""
        return Packing(resize(self.lengths), before=resize(np.asarray(self.before, np.int64)))

    def lowest(self, values: Any, counts: Ids) -> Ids:
        """(tokens,) true at the `counts[i]` lowest values of each sequence i"""
        ranks = np.empty(self.tokens, np.int64)
        ranks[np.lexsort((values, self.owners))] = self.places
        return ranks < counts[self.owners]

    def take(self, x: Any, sequences: Ids) -> tuple[Any, "Packing"]:
        """A copy of the chosen sequences' rows of x, and their packing."""
        packing = Packing(self.lengths[sequences])
        return x[self.starts[sequences][packing.owners] + packing.places], packing

    def shard(self, x: Any, first: int, stop: int) -> tuple[Any, "Packing"]:
        """A view of those sequences' rows of x, and a packing that knows their place."""
        packing = Packing(self.lengths[first:stop], before=self.lengths[:first])
        return x[self.offsets[first] : self.offsets[stop]], packing

    def split(self, x: Any) -> list[Any]:
        """The rows of x, a sequence at a time."""
        return [
            x[s : s + n] for s, n in zip(self.starts.tolist(), self.lengths.tolist(), strict=True)
        ]


@dataclass(frozen=True)
class Sequences:
    """Token ids, packed."""

    ids: Ids  # (tokens,)
    packing: Packing
    unfolded: bool = False  # already as the encoder reads them

    @classmethod
    def of(cls, sequences: Iterable[Any]) -> "Sequences":
        """`Sequences.of([[5, 6, 7], [8, 9]])`"""
        rows = [_whole_numbers(row, "ids") for row in sequences]
        ids = np.concatenate([np.zeros(0, np.int64), *rows])
        return cls(ids, Packing([len(row) for row in rows]))

    def __len__(self) -> int:
        return len(self.packing)

    def tolist(self) -> list[list[int]]:
        return self.packing.split(self.ids.tolist())

    def take(self, sequences: Ids) -> "Sequences":
        """A copy of the chosen sequences."""
        ids, packing = self.packing.take(self.ids, sequences)
        return Sequences(ids.astype(np.int64), packing)

    def shard(self, first: int, stop: int) -> "Sequences":
        return Sequences(*self.packing.shard(self.ids, first, stop))

    def ended(self, end: int) -> "Sequences":
        """With `end` after each sequence."""
        ids = np.insert(self.ids, self.packing.offsets[1:], end)
        return Sequences(ids, self.packing.resized(lambda lengths: lengths + 1))

    def unended(self) -> "Sequences":
        """Without the last token of each sequence."""
        ids = np.delete(self.ids, self.packing.offsets[1:] - 1)
        return Sequences(ids, Packing(self.packing.lengths - 1))

    def shifted(self, start: int) -> "Sequences":
        """Each sequence moved one place to the right: `start` enters and the last token leaves."""
        ids = np.roll(self.ids, 1)
        ids[self.packing.starts[self.packing.lengths > 0]] = start
        return Sequences(ids, self.packing)


@dataclass(frozen=True)
class Batch:
    """What a model sees, and what it should answer at each position."""

    source: Sequences | None  # None for a language model
    inputs: Sequences
    targets: Ids  # (tokens,) packed like the inputs
    weights: Any = None  # (tokens,) on the host: how much each counts in the loss; None is 1

    @classmethod
    def of_pairs(cls, source: Sequences, target: Sequences, start: int = 0) -> "Batch":
        """Teacher forcing: each target token is predicted from the true ones before it."""
        return cls(source, target.shifted(start), target.ids)

    @classmethod
    def of_text(cls, windows: Sequences) -> "Batch":
        """Each token of a window but the first is predicted from the ones before it."""
        return cls(None, windows.unended(), np.delete(windows.ids, windows.packing.starts))

    def __len__(self) -> int:
        return len(self.inputs)

    def pair(self) -> tuple[Sequences, Sequences]:
        """The source and the target."""
        if self.source is None:
            raise InputError("this needs pairs, and the batch has no source")
        return self.source, Sequences(self.targets, self.inputs.packing)

    @property
    def tokens(self) -> int:
        return len(self.targets)

    @property
    def scored(self) -> float:
        """How many tokens count in the loss."""
        return len(self.targets) if self.weights is None else float(self.weights.sum())

    @property
    def sizes(self) -> Ids:
        """(sequences,) tokens on both sides, as a measure of work."""
        lengths = self.inputs.packing.lengths
        return lengths if self.source is None else lengths + self.source.packing.lengths

    def shard(self, first: int, stop: int) -> "Batch":
        offsets = self.inputs.packing.offsets
        source = None if self.source is None else self.source.shard(first, stop)
        rows = slice(offsets[first], offsets[stop])
        weights = None if self.weights is None else self.weights[rows]
        return Batch(source, self.inputs.shard(first, stop), self.targets[rows], weights)
