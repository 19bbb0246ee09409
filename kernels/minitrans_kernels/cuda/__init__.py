"""The GPU kernels: CUDA C, compiled on first use and launched through CuPy."""

from .. import public_functions
from . import attention, elementwise, linear, loss, norm, rows, updates

KERNELS = public_functions(attention, elementwise, linear, loss, norm, rows, updates)
KERNELS |= elementwise.ACTIVATION_KERNELS
