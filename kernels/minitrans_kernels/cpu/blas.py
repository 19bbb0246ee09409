"""Which products go to NumPy's BLAS.

The choice follows from the machine and the shapes, never from a timing, so that a resumed run
rounds as the first part did. With AVX2 or AVX-512 our product keeps up with BLAS at every size.
Elsewhere its tiles are not tuned, and Apple's Accelerate has a matrix unit that we cannot reach.
"""

import numpy as np

from .jit import Array
from .sharing import own
from .simd import AVX2

TAKES_LARGE = not AVX2
_LARGE = 1 << 20  # multiply-adds
_THIN = 16  # a product with a shorter side waits for memory, whoever does it
_LIBRARY = np.show_config("dicts").get("Build Dependencies", {}).get("blas", {}).get("name")


def suits(a: Array, b: Array) -> bool:
    """BLAS is held to one thread, so only Accelerate is a match for a team."""
    large = len(a) * b.size >= _LARGE and min(len(a), *b.shape) >= _THIN
    return bool(large and (own.threads == 1 or _LIBRARY == "accelerate"))


def product(a: Array, b: Array, c: Array, start: Array) -> None:
    """As the other `product`."""
    if start is c:
        c += a @ b
        return
    np.matmul(a, b, out=c)
    if len(start):
        c += start
