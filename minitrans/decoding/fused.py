"""A stepper that makes one kernel call for a token, where the layers make dozens."""

from itertools import pairwise
from typing import Any

import numpy as np

from minitrans_kernels.cpu.norm import GROUP
from minitrans_kernels.cpu.program import run
from minitrans_kernels.cpu.scratch import scratch_for

from ..backend import Array, Ids, aligned_empty
from ..models import Model
from ..ops.contract import check_ids, require
from ..ops.positions import sinusoid_table
from ..packing import Sequences
from ..workers import Workers
from .program import Program
from .stepper import Feeder

_NO_LAYERS, _NO_LOGITS = np.empty((0, 0, 0), np.float32), np.empty((0, 0), np.float32)
_NO_ROWS: Ids = np.empty((0, 0), np.int64)
_WORTH_SHARING = 1 << 21  # weights in a matrix: a smaller one is read before a thread wakes


class FusedStepper(Feeder):
    """Each token's keys and values stay where they were written. A beam reorders only `history`,
    the list of each sequence's rows."""

    def __init__(
        self,
        model: Model,
        encoder: Program | None,
        decoder: Program,
        source: Sequences | None = None,
        window: int | None = None,
        workers: Workers | None = None,
    ) -> None:
        # Beside what attention keeps, a whole prompt's activations are small.
        super().__init__(window, 2**62 if decoder.reach == np.inf else 512)
        self.program, self.source, self.spans, self.longest = decoder, _NO_LAYERS, _NO_ROWS, 0
        self.workers, self.rows = workers, len(source) if source else None
        self._restart()
        if encoder and source:
            self._encode(encoder, model.unfold(source))

    def _encode(self, encoder: Program, source: Sequences) -> None:
        packing, self.longest = source.packing, source.packing.longest
        check_ids(source.ids, encoder.symbols, packing.tokens)
        require(packing.end_to_end, "the source must be packed end to end")
        require(self.longest <= encoder.most_positions, "a sequence is past the learned positions")
        self.source = aligned_empty((encoder.slots, packing.tokens, encoder.kept_width))
        self.spans = np.empty((len(packing), 2), np.int64)
        self.spans[:, 0], self.spans[:, 1] = packing.starts, packing.offsets[1:]
        sinusoids, work, scratch = _room(encoder, packing.tokens, self.longest, self.longest)
        run(
            encoder.steps, 0, 1, encoder.weights.flat, sinusoids,
            np.ascontiguousarray(source.ids, np.int64), packing.offsets, 0,
            self.source, 0, _NO_ROWS, 0, _NO_LAYERS, _NO_ROWS, work, scratch, _NO_LOGITS,
        )  # fmt: skip

    def _restart(self) -> None:
        self.used = self.remembered = 0
        self.kept, self.history, self.shape = _NO_LAYERS, _NO_ROWS, (0, 0)

    def _advance(self, tokens: Ids) -> Array:
        program, (rows, count) = self.program, tokens.shape
        if tokens.shape != self.shape or self._is_full(rows, count):
            self._make_room(rows, count)
        require(
            self.position + count <= program.most_positions,
            "a sequence is past the learned positions",
        )
        ids = np.ascontiguousarray(tokens, np.int64).ravel()
        logits = np.empty((rows, program.logits), np.float32)
        state = (
            program.weights.flat, self.sinusoids, ids, self.offsets, self.position,
            self.kept, self.used, self.history, self.remembered,
            self.source, self.spans, self.work, self.scratch, logits,
        )  # fmt: skip
        for steps, workers in self.stages:
            if workers:
                _share(workers, steps, state)
            elif not run(steps, 0, 1, *state):
                check_ids(ids, program.symbols)
        self.used, self.remembered = self.used + tokens.size, self.remembered + count
        return logits

    def _is_full(self, rows: int, count: int) -> bool:
        too_many = self.used + rows * count > self.kept.shape[1]
        return bool(too_many or self.remembered + count > self.history.shape[1])

    def _make_room(self, rows: int, count: int) -> None:
        program, going = self.program, rows if self.rows is None else self.rows
        require(rows == going, f"there are tokens for {rows} sequences, but {going} are under way")
        if self._is_full(rows, count):
            self._move(rows, count)
        columns = self.history.shape[1]
        positions = self.position + columns - self.remembered
        room = _room(program, rows * count, positions, max(columns, self.longest))
        self.sinusoids, self.work, self.scratch = room
        self.shape, self.offsets = (rows, count), np.arange(0, (rows + 1) * count, count)
        self.rows, self.stages = rows, self._stages(rows * count)

    def _stages(self, tokens: int) -> list[tuple[Any, Workers | None]]:
        """Runs of steps for one thread, and between them the products that the workers share."""
        steps, workers = self.program.steps, self.workers
        if workers is None or workers.threads == 1:
            return [(steps, None)]
        (large,) = (self.program.products * max(1, tokens // 16) >= _WORTH_SHARING).nonzero()
        cuts = [0, *(i + after for i in large.tolist() for after in (0, 1)), len(steps)]
        runs = enumerate(pairwise(cuts))
        return [(steps[a:b], workers if i % 2 else None) for i, (a, b) in runs if a < b]

    def _move(self, rows: int, count: int) -> None:
        """Copy what can still be read to a new store, with room for more."""
        program, keep = self.program, int(min(self.remembered, self.program.reach))
        columns = keep + count + max(24, keep // 2)
        kept = aligned_empty((program.slots, rows * columns, program.kept_width))
        history = np.empty((rows, columns), np.int64)
        if keep:
            live = self.history[:, self.remembered - keep : self.remembered].ravel()
            for old, new in zip(self.kept, kept, strict=True):
                old.take(live, axis=0, out=new[: len(live)], mode="clip")  # "raise" would buffer
            history[:, :keep] = np.arange(len(live)).reshape(rows, keep)
        self.kept, self.used, self.history, self.remembered = kept, rows * keep, history, keep

    def select(self, rows: Ids) -> None:
        super().select(rows)
        if len(rows) != self.rows:
            self.rows, self.shape = len(rows), (0, 0)
        if len(self.history):
            self.history = self.history.take(rows, axis=0)
        if len(self.spans):
            self.spans = self.spans.take(rows, axis=0)


def _share(workers: Workers, steps: Any, state: tuple[Any, ...]) -> None:
    workers.map(lambda part: run(steps, part, workers.threads, *state), range(workers.threads))


def _room(program: Program, tokens: int, positions: int, keys: int) -> tuple[Array, Array, Array]:
    """The sinusoids, the work space, and scratch for attention's weights or a norm's statistics."""
    work, width = aligned_empty((tokens * program.columns,)), program.sinusoid_width
    scratch = scratch_for(keys, program.heads, least_rows=GROUP)
    return sinusoid_table(positions if width else 0, width, work), work, scratch
