"""PowerNorm: normalise each feature over the batch's tokens, not each token over its features."""

from typing import Any, Literal

from .. import ops
from ..backend import Array, array_module
from ..layers import Attention, Backward, Layer, LayerNorm, Parameter, Run
from ..layers.norm import EPS
from ..models.transformer import TransformerSettings
from ..ops.contract import require


class PowerNormSettings(TransformerSettings):
    norm: Literal["layer", "rms", "none", "power", "power_v"] = TransformerSettings.norm  # type: ignore[assignment]

    def finish(self, model: Any) -> None:
        """As its authors do (Shen et al. 2020), use it in the encoder alone, if there is one."""
        super().finish(model)
        if not self.norm.startswith("power"):
            return
        stack = model.encoder or model.decoder
        layers = stack.layers().values()
        if any(isinstance(layer, Attention) for layer in layers):
            running = self.norm == "power"
            require(
                running or model.encoder, "norm=power_v would let a language model see the future"
            )
            norms = [layer for layer in layers if isinstance(layer, LayerNorm)]
            stack.replace({old: PowerNorm(self.width, running, eps=old.eps) for old in norms})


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
        eps: float = EPS,
        decay: float = 0.9,
    ) -> None:
        self.running = running
        self.layer_scale = layer_scale
        self.eps = eps
        self.decay = decay
        self.gain, self.bias = Parameter((width,), mean=1), Parameter((width,))
        self.power = Parameter((width,), "statistic", mean=1)
        self.nu = Parameter((width,), "statistic")

    def forward(self, raw: Array, run: Run) -> tuple[Array, Backward]:
        gain = self.gain.value
        ones = array_module(gain).ones_like(gain)
        eps = self.eps
        new = 1 - self.decay  # the share of a running value that each batch replaces
        learning = run.training and run.grads is not None
        x = ops.rms_norm(raw, ones, eps) if self.layer_scale else raw
        batch_power: Array = (x * x).sum(axis=0) / max(len(x), 1) if learning else None
        power = batch_power if learning and not self.running else self.power.value.copy()

        def backward(dy: Array) -> Array:
            pull = 0 * ones if not learning else self.nu.value if self.running else None
            grads = run.grad(self.gain), run.grad(self.bias)
            dx, mean_gz = ops.power_norm_backward(dy, x, gain, *grads, power, pull, eps)
            if learning and not self.power.frozen:
                self.power.value += new * (batch_power - self.power.value)
                self.nu.value += new * (mean_gz - self.nu.value * batch_power / (power + eps))
            return ops.rms_norm_backward(dx, raw, ones, 0 * ones, eps) if self.layer_scale else dx

        return ops.power_norm(x, gain, self.bias.value, power, eps), backward
