"""Low-rank adaptation (Hu et al. 2021, "LoRA"): train a thin detour round each frozen matrix."""

from .. import ops
from ..backend import Array
from ..layers import Backward, Layer, Linear, Parameter, Run
from ..ops.contract import require


class LoraLinear(Linear):
    """y = x W + b + (x A) B. B starts at zero, so tuning starts from the model as it was."""

    def __init__(self, base: Linear, rank: int) -> None:
        inputs, outputs = base.weight.shape
        self.weight = base.weight
        self.bias = base.bias
        self.lora_a = Parameter((inputs, rank), "matrix", std=inputs**-0.5)
        self.lora_b = Parameter((rank, outputs), "matrix")

    def forward(self, x: Array, run: Run) -> tuple[Array, Backward]:
        a, b = self.lora_a, self.lora_b
        y, base_backward = super().forward(x, run)  # (tokens, outputs)
        narrow = ops.linear(x, a.value, None)  # (tokens, rank)

        def backward(dy: Array) -> Array:
            dnarrow = ops.linear_backward(dy, narrow, b.value, run.wanted(b), None)
            return base_backward(dy) + ops.linear_backward(dnarrow, x, a.value, run.wanted(a), None)

        return y + ops.linear(narrow, b.value, None), backward

    def merged(self) -> Linear:
        """The same map as a plain layer: W becomes W + A B."""
        self.weight.value += ops.linear(self.lora_a.value, self.lora_b.value, None)
        inputs, outputs = self.weight.shape
        plain = Linear(inputs, outputs)
        plain.weight = self.weight
        plain.bias = self.bias
        return plain


def add_lora(model: Layer, rank: int, seed: int = 0) -> None:
    """Freeze the model, and give each of its linear maps an adapter."""
    linears = [layer for layer in model.layers().values() if type(layer) is Linear]
    require(rank > 0 and linears, "lora needs a rank above 0, and a model with linear maps")
    for parameter in model.parameters().values():
        parameter.frozen = True
    model.replace({layer: LoraLinear(layer, rank) for layer in linears})
    if hasattr(model, "weights"):
        model.repack(seed)


def merge_lora(model: Layer) -> None:
    """Fold the adapters into their matrices, and thaw the model."""
    adapted = [layer for layer in model.layers().values() if isinstance(layer, LoraLinear)]
    model.replace({layer: layer.merged() for layer in adapted})
    only_adapters = all(parameter.frozen for parameter in model.parameters().values())
    for parameter in model.parameters().values():
        parameter.frozen = False
        parameter.fixed = []
    if only_adapters:  # they lay before the rest, which need not be copied
        model.bind(model.weights.flat[-model.parameter_count() :])
    else:
        model.repack()
