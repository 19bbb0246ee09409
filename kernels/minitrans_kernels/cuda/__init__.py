"""The GPU kernels: CUDA C, compiled on first use and launched through CuPy."""

from .. import public_functions
from . import attention, elementwise, loss, norm, rows

KERNELS = public_functions(attention, elementwise, loss, norm, rows)
