"""Rules that code can break while one pass gives the right numbers. Each raises a `Mistake`."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ...backend import Array, use_kernels
from ...layers import Backward, Layer, Run
from ..differences import Probe, alike
from ..tracing import on_host
from .subjects import INPUT, LayerSubject, kind, raised
from .verdict import Mistake


def repeats_itself(probe: Probe) -> None:
    """Without this there is no function to differentiate."""
    if not alike(on_host(probe.subject(probe.tensors).y), probe.y):
        raise Mistake(
            "the same input gives another output",
            "a random forward pass, or one that remembers earlier calls. Draw from the run's key, "
            "as in np.random.default_rng([run.key, self.site]); in a function, from a fixed seed",
        )


def changes_nothing(probe: Probe) -> None:
    if not np.array_equal(on_host(probe.handed), probe.dy):
        raise Mistake(
            "the backward pass changes dy in place",
            "`dy *= ...`, or `dx = dy` and then `dx += ...`. A residual hands the same dy to two "
            "branches, so write `dx = dy * ...`, or copy it first",
        )
    for name, x in probe.first.given.items():
        if not np.array_equal(on_host(x), probe.tensors[name], equal_nan=True):
            shared = "Others still read it, so write `x = x - ...`, or copy it first"
            learnt = "The optimiser updates weights; what a layer updates has the role 'statistic'"
            cause = shared if name in probe.subject.inputs else learnt
            raise Mistake(f"it changes {name} in place", f"`-=`, `*=` or the like. {cause}", name)


def inner_layers_change_nothing(probe: Probe, subject: LayerSubject) -> None:
    """A parent may hide it, if nothing else there happens to read the array."""

    def guarded(function: Callable[[Any], Any], argument: Any) -> Any:
        before = on_host(argument) if kind(argument) == "f" else None
        result = function(argument)
        if before is not None and not np.array_equal(on_host(argument), before, equal_nan=True):
            raise Mistake("an inner layer changes its x or dy in place")
        return result

    def watch(layer: Layer, x: Any, run: Run) -> tuple[Array, Backward]:
        y, backward = guarded(lambda x: layer.forward(x, run), x)
        return y, lambda dy: guarded(backward, dy)

    if len(subject.part.layers()) > 1:
        probe.backward(replace(subject, options={"trace": watch})(probe.tensors))


def adds_its_gradients(probe: Probe, subject: LayerSubject) -> None:
    start = max([*probe.sizes.values(), 1.0])
    grads = probe.backward(replace(subject, start=start)(probe.tensors))
    for name, grad in probe.usable.items():
        if name != INPUT and not alike(grads[name], start + grad):
            raise Mistake(
                f"the backward pass overwrites the gradient of {name}",
                "`=` or `*=` in place of `+=`. Tied weights and a batch's other shards have "
                "already added to the same array",
                name,
            )


def keeps_passes_apart(probe: Probe, subject: LayerSubject) -> None:
    forward, other = subject(probe.tensors), replace(subject, call=subject.call.another())
    other(other.tensors)
    same_y, grads = alike(on_host(forward.y), probe.y), probe.backward(forward)
    # A gradient of zero is only rounding noise, and a GPU does not repeat that exactly.
    size = max(probe.sizes.values(), default=0.0)
    same = (alike(size + grads[name], size + grad) for name, grad in probe.usable.items())
    if not (same_y and all(same)):
        raise Mistake(
            "a second forward pass spoils the first",
            "state kept on the layer, as in `self.x = x`. Shards of a batch run through one layer "
            "at the same time, so let `backward` read local variables",
        )


def keeps_float32(probe: Probe) -> None:
    cause = (
        "float32 that became float64. `x / np.sqrt(n)` does that, and so do `np.zeros(shape)` and "
        "a table or mask of float64 or integers: use `n ** 0.5`, `np.zeros_like(x)` or "
        "`.astype(x.dtype)`"
    )
    try:
        with use_kernels(False):
            y, backward, _ = probe.subject(probe.tensors, np.float32)
            if y.shape and y.dtype == np.float64:  # a loss may be summed in any precision
                raise Mistake("a float32 input gives a float64 output", cause)
            grads = backward(probe.subject.xp.asarray(probe.dy.astype(np.float32)))
    except Mistake:
        raise
    except Exception as error:
        hint = f"{cause}\n  " if "float64" in str(error) else ""
        raise Mistake("it raises an error in float32", hint + raised(error)) from error
    for name in probe.subject.inputs:
        if np.shape(probe.tensors[name]) and getattr(grads.get(name), "dtype", None) == np.float64:
            raise Mistake(f"in float32, the gradient of {name} is float64", cause, name)


def behaves(probe: Probe) -> None:
    changes_nothing(probe)
    if isinstance(probe.subject, LayerSubject):
        inner_layers_change_nothing(probe, probe.subject)
        keeps_passes_apart(probe, probe.subject)
        adds_its_gradients(probe, probe.subject)
    if probe.subject.single:
        keeps_float32(probe)
