"""The CPU kernels, in Numba. Importing this package compiles them or loads them from the cache."""

from .. import public_functions
from . import (
    attention,
    blas,
    convolution,
    ctc,
    elementwise,
    gru,
    lattice,
    linear,
    logits,
    monotonic,
    muon,
    norm,
    optimizer,
    program,
)

__all__ = ["KERNELS", "program"]

KERNELS = elementwise.ACTIVATION_KERNELS | public_functions(
    attention,
    convolution,
    ctc,
    elementwise,
    gru,
    lattice,
    linear,
    logits,
    monotonic,
    norm,
    optimizer,
)
if not blas.TAKES_LARGE:  # otherwise the op's own products are faster
    KERNELS |= public_functions(muon)
