"""One-dimensional dilated convolution: y[t] = b + sum_j x[t stride + j dilation - left] W[j].

Setting a position's taps side by side turns the sum into one matrix product. So a convolution is
a lookup followed by a linear map, and its backward pass is theirs in reverse.
"""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ..backend import Array, Ids
from ..packing import Packing
from .contract import op, require
from .linear import linear, linear_backward
from .rows import gather_rows, scatter_rows

Padding = Literal["causal", "centred", "none"]


@dataclass(frozen=True)
class Window:
    """Which inputs an output reads. "causal" is the masked form: none lies in the future."""

    kernel: int
    dilation: int = 1
    padding: Padding = "causal"
    stride: int = 1

    def __post_init__(self) -> None:
        sizes = self.kernel, self.dilation, self.stride
        whole = all(isinstance(size, int | np.integer) and size >= 1 for size in sizes)
        require(whole, "kernel, dilation and stride must be whole numbers from 1")
        require(self.padding in ("causal", "centred", "none"), "padding is causal, centred or none")
        require(self.stride == 1 or self.padding == "none", "a stride needs padding='none'")

    @property
    def reach(self) -> int:
        """The distance from the first tap to the last."""
        return (self.kernel - 1) * self.dilation

    @property
    def offsets(self) -> Ids:
        """Of each tap from t * stride. An even centred kernel leans to the right."""
        left = {"causal": self.reach, "centred": self.reach // 2, "none": 0}[self.padding]
        return np.arange(self.kernel) * self.dilation - left

    def output_lengths(self, lengths: Ids) -> Ids:
        if self.padding != "none":
            return lengths
        return np.maximum((lengths - self.reach - 1) // self.stride + 1, 0)

    def taps(self, packing: Packing) -> Ids:
        """(outputs * kernel,) the row that each tap reads, and -1 outside its own sequence."""

        def index() -> Ids:
            out = packing.resized(self.output_lengths) if self.padding == "none" else packing
            places = out.places[:, None] * self.stride + self.offsets  # (outputs, kernel)
            inside = (places >= 0) & (places < packing.lengths[out.owners, None])
            return np.where(inside, packing.starts[out.owners, None] + places, -1).ravel()

        return packing.remember(self, index)


def _check(x: Array, weight: Array, _: Array, packing: Packing, window: Window) -> None:
    require(packing.extent == len(x), "the packing does not fit the convolution's input")
    require(window.kernel == len(weight), "the weight needs one matrix for each tap")


def _check_gradients(dy: Array, x: Array, weight: Array, dweight: Array, *rest: Any) -> None:
    _check(x, weight, *rest)
    packing, window = rest[1:]
    require(len(dy) * window.kernel == len(window.taps(packing)), "dy needs a row for each output")
    contiguous = dweight is None or dweight.flags.c_contiguous
    require(contiguous, "convolve_backward: dweight must be contiguous")


def _side_by_side(x: Array, packing: Packing, window: Window) -> Array:
    return gather_rows(x, window.taps(packing)).reshape(-1, window.kernel * x.shape[1])


@op(_check, x="n i", weight="k i o", bias="o?")
def convolve(
    x: Array, weight: Array, bias: Array | None, packing: Packing, window: Window
) -> Array:
    """y = [tap 0, tap 1, ...] [W[0]; W[1]; ...] + b"""
    taps = _side_by_side(x, packing, window)  # (outputs, kernel * inputs)
    return linear(taps, weight.reshape(-1, weight.shape[2]), bias)


@op(_check_gradients, dy="m o", x="n i", weight="k i o", dweight="k i o?", dbias="o?")
def convolve_backward(
    dy: Array,
    x: Array,
    weight: Array,
    dweight: Array | None,
    dbias: Array | None,
    packing: Packing,
    window: Window,
) -> Array:
    """dW[j] += tap_j^T dy, and each input collects dy W[j]^T from every output that read it."""
    taps = _side_by_side(x, packing, window)  # (outputs, kernel * inputs)
    stacked = weight.reshape(-1, weight.shape[2])
    dstacked = None if dweight is None else dweight.reshape(stacked.shape)
    dtaps = linear_backward(dy, taps, stacked, dstacked, dbias)
    return scatter_rows(dtaps.reshape(-1, x.shape[1]), window.taps(packing), len(x))
