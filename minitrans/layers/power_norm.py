"""PowerNorm: normalise each feature over the batch's tokens, not each token over its features."""

from .. import ops
from ..backend import Array, array_module
from .base import Backward, Layer
from .parameters import Parameter
from .run import Run


class PowerNorm(Layer):
    """y = gain x / sqrt(P) + bias. Outside training, P is a running mean of x^2.

    With `running=False` this is PN-V: training uses the batch's own P, and the gradient is exact.
    That P holds later tokens, so PN-V must stay out of a causal stack.

    With `running=True` this is PN: training, too, uses the P of earlier batches. **Its dx is an
    approximation by design**: a running estimate nu stands in for PN-V's mean(g z), so dx is the
    true gradient only while nu is 0. The gradients of gain and bias are exact.

    Running values change in the backward pass, so a second forward pass never sees the first.
    `layer_scale` first divides each token by its own root mean square.
    """

    whole_batch = True

    def __init__(
        self,
        width: int,
        running: bool = True,
        layer_scale: bool = True,
        eps: float = 1e-5,
        decay: float = 0.9,
    ) -> None:
        self.running, self.layer_scale, self.eps, self.decay = running, layer_scale, eps, decay
        self.gain, self.bias = Parameter((width,), mean=1), Parameter((width,))
        self.power = Parameter((width,), "statistic", mean=1)
        self.nu = Parameter((width,), "statistic")

    def forward(self, raw: Array, run: Run) -> tuple[Array, Backward]:
        xp, gain, eps, new = array_module(raw), self.gain.value, self.eps, 1 - self.decay
        ones, learning = xp.ones_like(gain), run.training and run.grads is not None
        x = ops.rms_norm(raw, ones, eps) if self.layer_scale else raw
        batch_power: Array = (x * x).sum(axis=0) / max(len(x), 1) if learning else None
        power = batch_power if learning and not self.running else self.power.value.copy()

        def backward(dy: Array) -> Array:
            pull = 0 * ones if not learning else self.nu.value if self.running else None
            grads = run.grad(self.gain), run.grad(self.bias)
            dx, mean_gz = ops.power_norm_backward(dy, x, gain, *grads, power, pull, eps)
            if learning:
                self.power.value += new * (batch_power - self.power.value)
                self.nu.value += new * (mean_gz - self.nu.value * batch_power / (power + eps))
            return ops.rms_norm_backward(dx, raw, ones, 0 * ones, eps) if self.layer_scale else dx

        return ops.power_norm(x, gain, self.bias.value, power, eps), backward
