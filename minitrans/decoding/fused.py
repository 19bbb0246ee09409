"""A stepper that makes one kernel call per token, where the layers would make dozens."""

import numpy as np

from minitrans_kernels.cpu.attention import TILE
from minitrans_kernels.cpu.program import MOST_HALVED_ROWS, run
from minitrans_kernels.cpu.program_steps import Arena
from minitrans_kernels.cpu.sharing import own

from ..backend import Array, Ids, aligned_empty
from ..compiler.program import Program
from ..ops.contract import check_ids, require
from ..packing import Packing, Sequences
from .feeder import Feeder

GRAIN = 1 << 17  # multiply-adds that repay a thread which is spinning already
LEAST_HALVED_WEIGHTS = 1 << 22  # fewer stay in the processor's cache
_ALONE = np.zeros((1, 1), np.int64)  # the board of a team of one
_NO_LOGITS = np.empty((0, 0), np.float32)
_NO_ROWS: Ids = np.empty((0, 0), np.int64)


class FusedStepper(Feeder):
    """Each token's keys and values stay where they were written. A beam reorders only `history`,
    the list of each sequence's rows. The source is unfolded already."""

    def __init__(
        self, program: Program, source: Sequences | None = None, window: int | None = None
    ) -> None:
        # Beside what attention keeps, a whole prompt's activations are small.
        super().__init__(window, 2**62 if program.reach == np.inf else 512)
        self.program = program
        self.steps = program.decoder.array
        self.may_halve = program.decoder.weights >= LEAST_HALVED_WEIGHTS
        self.rows = len(source) if source else None
        self.spans = _NO_ROWS  # (rows, 2) where each one's source lies
        self.longest = 0  # of the sources
        self.arenas = np.zeros((len(Arena), 3), np.int64)
        self.arrays: dict[Arena, Array] = {}  # `arenas` holds only their addresses
        self.most_positions = program.record.most_positions.get("target", 2**62)
        self._restart()
        if source:
            self._encode(source)

    def _bind(self, arena: Arena, array: Array, space: int, rows: int | None = None) -> None:
        self.arrays[arena] = array
        self.arenas[arena] = array.ctypes.data, space, space if rows is None else rows

    def _cover(self, positions: int, keys: int) -> None:
        rows, tables = self.program.tables.covering(positions)
        self._bind(Arena.TABLE, tables, rows)
        size = keys * TILE * -(-self.program.heads // TILE)  # for a tile of queries, or all heads
        self.scratch = np.empty((own.threads, size), np.float32)

    def _encode(self, source: Sequences) -> None:
        packing, encoder = source.packing, self.program.encoder
        check_ids(source.ids, 2**31, packing.tokens)
        require(packing.end_to_end, "the source must be packed end to end")
        self.longest = packing.longest
        if "source" in self.program.record.most_positions:
            packing.positions_below(self.program.record.most_positions["source"])
        self.spans = np.empty((len(packing), 2), np.int64)
        self.spans[:, 0] = packing.starts
        self.spans[:, 1] = packing.offsets[1:]
        work = aligned_empty((encoder.columns * packing.tokens,))
        self._bind(Arena.SOURCE, work, packing.tokens)
        self.arenas[Arena.WORK] = self.arenas[Arena.SOURCE]
        self._cover(self.longest, self.longest)
        ids = np.ascontiguousarray(source.ids, np.int64)
        board = own.board if encoder.largest * packing.tokens >= 8 * GRAIN else _ALONE
        size = run(
            encoder.array, self.arenas, board, GRAIN, ids, packing.offsets, 0,
            0, _NO_ROWS, 0, _NO_ROWS, self.scratch, _NO_LOGITS,
        )  # fmt: skip
        if size:
            check_ids(ids, size)

    def _restart(self) -> None:
        self.used = 0  # rows that are kept
        self.capacity = 0
        self.remembered = 0  # columns of `history`
        self.history = _NO_ROWS
        self.shape = 0, 0

    def _advance(self, tokens: Ids) -> Array:
        program, (rows, count) = self.program, tokens.shape
        if tokens.shape != self.shape or self._is_full(rows, count):
            self._allocate(rows, count)
        if self.position + count > self.most_positions:
            Packing([self.position + count]).positions_below(self.most_positions)
        if self.may_halve and self.position and tokens.size <= MOST_HALVED_ROWS:
            self.steps = program.decoder.halved()  # it takes as long as a token or two
            self.may_halve = False
        ids = np.ascontiguousarray(tokens, np.int64).ravel()
        logits = np.empty((self.outputs, program.logits), np.float32)
        board = own.board if self.worth_a_team else _ALONE  # asking for it starts the helpers
        size = run(
            self.steps, self.arenas, board, GRAIN, ids, self.offsets, self.position,
            self.used, self.history, self.remembered, self.spans, self.scratch, logits,
        )  # fmt: skip
        if size:
            check_ids(ids, size)
        self.used += tokens.size
        self.remembered += count
        return logits

    def _is_full(self, rows: int, count: int) -> bool:
        too_many = self.used + rows * count > self.capacity
        return bool(too_many or self.remembered + count > self.history.shape[1])

    def _allocate(self, rows: int, count: int) -> None:
        going = rows if self.rows is None else self.rows
        require(
            rows == going, f"there are tokens for {rows} sequences, but {going} are being decoded"
        )
        if self._is_full(rows, count):
            self._move(rows, count)
        columns = self.history.shape[1]
        self._cover(self.position + columns - self.remembered, max(columns, self.longest))
        work = aligned_empty((self.program.decoder.columns * rows * count,))
        self._bind(Arena.WORK, work, rows * count)
        self.arenas[Arena.LAST] = self.arenas[Arena.WORK, 0], rows * count, rows
        self.outputs = rows * count if self.program.of_layer else rows
        self.arenas[Arena.OUT] = 0, self.outputs, self.outputs
        self.offsets = np.arange(0, (rows + 1) * count, count)
        self.worth_a_team = self.program.decoder.largest * max(rows * count, 4) >= 8 * GRAIN
        self.shape = rows, count
        self.rows = rows

    def _move(self, rows: int, count: int) -> None:
        """Copy the cache rows that can still be read into a larger buffer."""
        buffers, keep = self.program.kept.values(), int(min(self.remembered, self.program.reach))
        columns = keep + count + max(24, keep // 2)
        capacity = rows * columns
        kept = aligned_empty((sum(buffer.width for buffer in buffers), capacity))
        history = np.empty((rows, columns), np.int64)
        if keep:
            live = self.history[:, self.remembered - keep : self.remembered].ravel()
            for buffer in buffers:
                own = slice(buffer.column, buffer.column + buffer.width)
                old = self.arrays[Arena.KEPT][own].reshape(-1, buffer.width)
                new = kept[own].reshape(-1, buffer.width)
                old.take(live, axis=0, out=new[: len(live)], mode="clip")  # "raise" would buffer
            history[:, :keep] = np.arange(len(live)).reshape(rows, keep)
        self._bind(Arena.KEPT, kept, capacity)
        self.capacity = capacity
        self.used = rows * keep
        self.history = history
        self.remembered = keep

    def select(self, rows: Ids) -> None:
        super().select(rows)
        if len(rows) != self.rows:
            self.rows = len(rows)
            self.shape = 0, 0
        if len(self.history):
            self.history = self.history.take(rows, axis=0)
        if len(self.spans):
            self.spans = self.spans.take(rows, axis=0)


class FusedLayer(FusedStepper):
    """One recorded layer of a model that otherwise runs as layers."""

    def __call__(self, x: Array, packing: Packing) -> Array:
        self.position = packing.first_position
        self._bind(Arena.SOURCE, np.ascontiguousarray(x), len(x))
        return self._advance(np.arange(len(x)).reshape(len(packing), -1))
