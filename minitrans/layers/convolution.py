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

    symbols = {"weight": "W", "bias": "b"}  # noqa: RUF012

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

    def equations(self) -> str:
        """For the pages: the passes tap by tap, if it is padded and has few taps."""
        if self.window.padding == "none" or self.window.kernel > 7:
            return Convolution.__doc__ or ""
        taps = list(enumerate(self.window.offsets.tolist()))
        y = " + ".join(f"x[t{d:+}] @ W_{j}" for j, d in taps)
        dx = " + ".join(f"dy[t{-d:+}] @ W_{j}.T" for j, d in taps)
        lines = [
            f"y[t] = {y} + b. A tap of `ops.convolve` maps one neighbour. Past the ends, x is 0.",
            f"dx[t] = {dx}. An input collects from each output that read it, so the taps turn.",
            *(f"dW_{j} += x[t{d:+}].T @ dy" for j, d in taps),
            "db += sum(t, dy)",
        ]
        return "\n".join(lines).replace("+0]", "]")


@lru_cache(maxsize=64)
def _unpadded(window: Window, sequences: int, length: int) -> tuple[Packing, Window]:
    """Every step of decoding has the same taps, so they are worked out once."""
    return Packing([length] * sequences), Window(window.kernel, window.dilation, "none")
