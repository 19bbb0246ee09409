"""Our matrix product beside NumPy's BLAS, on one thread: the ground for choosing between them."""

import numpy as np

from minitrans.workers import Workers

from .common import interleaved, print_table

SHAPES = [  # tokens, inputs, outputs
    (5, 128, 512),
    (64, 128, 128),
    (1024, 64, 64),
    (768, 128, 128),
    (768, 128, 512),
    (960, 128, 8000),
    (512, 576, 1536),
    (1024, 2048, 2048),
]


def _rates(a, b):
    """GFLOP/s: ours, and BLAS's."""
    from minitrans_kernels.cpu.linear import _product

    c = np.empty((len(a), b.shape[1]), np.float32)
    jobs = {
        "ours": lambda: _product(1, False, a, b, c, c[:0]),
        "BLAS": lambda: np.matmul(a, b, out=c),
    }
    return [2e-9 * len(a) * b.size / seconds for seconds in interleaved(jobs, 3, 0.05).values()]


def run(options):
    from minitrans_kernels.cpu import blas

    rng, rows = np.random.default_rng(0), []
    with Workers(1):
        for n, i, o in SHAPES:
            x, weight, dy = (rng.random(shape, np.float32) for shape in [(n, i), (i, o), (n, o)])
            row = {"tokens × inputs × outputs": f"{n} × {i} × {o}"}
            for name, pair in {"y": (x, weight), "dx": (dy, weight.T), "dW": (x.T, dy)}.items():
                row[name] = "{:.0f} / {:.0f}".format(*_rates(*pair))
            rows.append(
                row | {"taken by": "BLAS" if blas.TAKES_LARGE and blas.suits(x, weight) else "ours"}
            )
    print_table(rows)
    print("\nGFLOP/s, ours / BLAS's.")
    return rows
