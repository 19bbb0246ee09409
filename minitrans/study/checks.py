"""Gradient checks for a function or a layer, yours or ours."""

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ..backend import Array, array_module, to_host
from ..layers import Backward, Layer, Memory, Run
from ..packing import Packing
from .differences import Check, Method, Named, compare


def check_function(
    function: Callable[..., tuple[Array, Callable[[Array], Any]]],
    *inputs: Array,
    method: Method = "auto",
    seed: int = 0,
    device: str = "cpu",
) -> Check:
    """Check `y, backward = function(*inputs)`, where `backward(dy)` gives each input's gradient."""
    names = [f"input {i + 1}" for i in range(len(inputs))]

    def named(tensors: Named) -> tuple[Array, Callable[[Array], Named]]:
        y, backward = function(*tensors.values())

        def named_backward(dy: Array) -> Named:
            grads = backward(dy)
            return dict(
                zip(names, grads if isinstance(grads, tuple | list) else [grads], strict=False)
            )

        return y, named_backward

    tensors = dict(zip(names, map(to_host, inputs), strict=True))
    return compare(getattr(function, "__name__", "function"), named, tensors, method, seed, device)


def check_layer(
    layer: Layer,
    x: Any,
    packing: Packing | None = None,
    memory: Memory | None = None,
    *,
    training: bool = True,
    method: Method = "auto",
    seed: int = 0,
    device: str = "cpu",
) -> Check:
    """Check the gradients of x, the memory and every parameter. x may also be ids or a `Batch`.

    It works on a float64 copy with noise added to the weights, since gains of 1 and biases of 0
    hide mistakes. After a failure it checks each inner layer alone, to name the one at fault.
    """
    rng = np.random.default_rng([seed, 1])
    ready = all(p.value is not None for p in layer.parameters().values())
    root = (
        layer.copy(np.float64, "cpu")
        if ready
        else copy.deepcopy(layer).initialize(seed, np.float64)
    )
    for p in root.parameters().values():
        spread = (
            {"matrix": 0.5 * (p.size // p.shape[-1]) ** -0.5, "statistic": 0} if p.shape else {}
        )
        p.value += spread.get(p.role, 0.2) * rng.standard_normal(p.shape)
    weights = {name: value.copy() for name, value in root.weights.items()}

    def check(part: Layer, x: Any, run: Run) -> Check:
        tensors = _inputs(x, run.memory)
        tensors |= {
            p.name: weights[p.name] for p in part.parameters().values() if p.role != "statistic"
        }
        function = _as_function(root, part, weights, x, run)
        return compare(type(layer).__name__, function, tensors, method, seed, device)

    run = Run(None, packing, memory, training, key=seed)
    result = check(root, x, run)
    if result.passed:
        return result
    for part, part_x, part_run in _calls(root, weights, x, run):  # innermost first
        if not (inner := check(part, part_x, part_run)).passed:
            return replace(inner, layer=f"{part.path} ({type(part).__name__})" if part.path else "")
    return result


def _is_real(x: Any) -> bool:
    return getattr(x, "dtype", np.dtype(int)).kind == "f"


def _inputs(x: Any, memory: Memory | None) -> dict[str, Array]:
    tensors = {"the input": to_host(x)} if _is_real(x) else {}
    return tensors | ({"the memory": to_host(memory.states)} if memory else {})


def _as_function(root: Layer, part: Layer, weights: Named, x: Any, like: Run) -> Any:
    """`part` as a function of its input, memory and parameters."""

    def function(tensors: Named) -> tuple[Array, Callable[[Array], Named]]:
        sample = next(iter(tensors.values()), np.zeros(0))
        xp = array_module(sample)
        values = (
            tensors[n] if n in tensors else xp.asarray(w.astype(sample.dtype))
            for n, w in weights.items()
        )
        root.bind(xp.concatenate([sample.ravel()[:0], *(value.ravel() for value in values)]))
        memory = like.memory and Memory(tensors["the memory"], like.memory.packing, like.memory.ids)
        run = Run(
            root.weights.zeros_like(),
            like.packing,
            memory,
            like.training,
            like.key,
            trace=like.trace,
        )
        y, backward = part(tensors.get("the input", x), run)

        def named_backward(dy: Array) -> Named:
            dx = backward(dy)
            return {
                "the input": dx,
                "the memory": memory and memory.take_grad(),
                **run.require_grads(),
            }

        return y, named_backward

    return function


def _calls(root: Layer, weights: Named, x: Any, run: Run) -> list[tuple[Layer, Any, Run]]:
    """Each layer's first call, in the order in which they return."""
    calls: dict[Layer, tuple[Layer, Any, Run]] = {}

    def note(layer: Layer, x: Any, run: Run) -> tuple[Array, Backward]:
        result = layer.forward(x, run)
        calls.setdefault(layer, (layer, x, replace(run, trace=None)))
        return result

    tensors = {name: value.astype(float) for name, value in _inputs(x, run.memory).items()}
    _as_function(root, root, weights, x, replace(run, trace=note))(tensors)
    return list(calls.values())
