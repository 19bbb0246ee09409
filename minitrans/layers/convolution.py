"""The dilated convolution layer."""

from functools import lru_cache

from .. import ops
from ..backend import Array
from ..ops.contract import require
from ..ops.convolution import Padding, Window
from ..packing import Packing
from .base import Backward, Layer
from .cache import incremental
from .parameters import Parameter
from .run import Run


class Convolution(Layer):
    """y[t] = b + sum_j x[t stride + j dilation - left] W[j], never across two sequences.

    Unpadded, it shortens them.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int,
        dilation: int = 1,
        padding: Padding = "causal",
        stride: int = 1,
    ) -> None:
        require(inputs > 0 and outputs > 0, "a convolution needs at least one input and output")
        self.window = Window(kernel, dilation, padding, stride)
        self.weight = Parameter((kernel, inputs, outputs), "matrix", std=(kernel * inputs) ** -0.5)
        self.bias = Parameter((outputs,))

    def packing_after(self, packing: Packing) -> Packing:
        padded = self.window.padding != "none"
        return packing if padded else packing.resized(self.window.output_lengths)

    @incremental
    def forward(self, x: Array, run: Run) -> tuple[Array, Backward]:
        weight, bias = self.weight, self.bias
        window = self.window
        packing = run.packing_of(x)
        if run.cache is not None and window.reach:
            # The queue of recent inputs takes the place of the zeros on the left.
            require(window.padding == "causal", "only a causal convolution can use a cache")
            joined = run.cache.enqueue(self, x, packing, window.reach)
            x = joined.reshape(-1, x.shape[1])
            packing, window = _unpadded(window, *joined.shape[:2])

        def backward(dy: Array) -> Array:
            dweight, dbias = run.wanted(weight), run.wanted(bias)
            return ops.convolve_backward(dy, x, weight.value, dweight, dbias, packing, window)

        return ops.convolve(x, weight.value, bias.value, packing, window), backward


@lru_cache(maxsize=64)
def _unpadded(window: Window, sequences: int, length: int) -> tuple[Packing, Window]:
    """Every step of decoding has the same taps, so they are worked out once."""
    return Packing([length] * sequences), Window(window.kernel, window.dilation, "none")
