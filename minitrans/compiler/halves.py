"""A large model whose weights are bfloat16 numbers decodes from a copy with two bytes for each."""

from typing import Any

import numpy as np

from minitrans_kernels.cpu.program_halves import halve, halves_shape
from minitrans_kernels.cpu.program_steps import Arena, Opcode

from ..backend import Array, aligned_empty
from ..limits import MAX_THREADS

LEAST_WEIGHTS = 1 << 22  # fewer stay in the processor's cache


class Halves:
    """The copies of a listing's matrices, by the number of the step that reads each."""

    def __init__(self, steps: Any, matrices: dict[int, Array]) -> None:
        self._steps = steps
        self._matrices = matrices
        self.large = sum(x.size for x in matrices.values()) >= LEAST_WEIGHTS
        self._copies: dict[int, Array] = {}

    def steps(self) -> Any:
        """Steps that read the copies. Weights may be edited in place, so this checks them all."""
        steps = self._steps.copy()
        for i, matrix in self._matrices.items():
            if (matrix.ravel()[:64].view(np.uint32) << 16).any():
                continue
            in_panels = steps["opcode"][i] == Opcode.LINEAR
            if i not in self._copies:
                zeros = aligned_empty(halves_shape(len(matrix), matrix.shape[1], in_panels))
                zeros.fill(0)
                self._copies.setdefault(i, zeros)  # another thread may have been first
            copy, failed = self._copies[i], np.zeros((1, 1), np.int64)
            halve(MAX_THREADS, matrix, in_panels, copy, failed)
            if not failed.any():
                steps["halves"][i] = Arena.FIXED, copy.ctypes.data, *copy.shape
        return steps
