"""Compare a backward pass with a derivative taken from the forward pass alone.

For a random direction v and a random dy, the backward pass claims that the slope of <dy, f(x)>
along v is <backward(dy), v>. The complex step measures that slope as Im f(x + i h v) / h. Nothing
is subtracted, so h can be tiny and the result is exact up to rounding.
"""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from ..backend import Array, load_device, to_host
from ..errors import InputError

Named: TypeAlias = Mapping[str, Array]
Function: TypeAlias = Callable[[Named], tuple[Array, Callable[[Array], Named]]]
Method: TypeAlias = Literal["auto", "complex", "central"]

TOLERANCES = {"complex": 1e-11, "central": 1e-6, "kernel": 3e-5}


@dataclass(frozen=True)
class Check:
    name: str
    relative_error: float  # of the worst tensor
    method: str
    tensor: str = ""
    layer: str = ""  # after a failure, the innermost layer that fails on its own

    @property
    def passed(self) -> bool:
        return self.relative_error <= TOLERANCES[self.method]

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        measured = f"relative error {self.relative_error:.1e}, {self.method}"
        if self.passed:
            return f"{self.name} passed ({measured})"
        place = f" in {self.layer}" if self.layer else ""
        return f"{self.name} FAILED{place}: the gradient of {self.tensor} is wrong ({measured})"


def compare(
    name: str, function: Function, tensors: Named, method: Method, seed: int, device: str
) -> Check:
    """Check the gradient of each of the host `tensors`, in float64.

    "auto" uses the complex step, unless central differences show that the code is not safe for it.
    """
    if method not in ("auto", "complex", "central"):
        raise InputError(f"unknown method {method!r}: choose auto, complex or central")
    xp, rng = load_device(device), np.random.default_rng(seed)
    directions = {key: rng.standard_normal(np.shape(x)) for key, x in tensors.items()}

    def at(key: str | None, step: complex) -> tuple[Array, Callable[[Array], Named]]:
        dtype = complex if step.imag else float
        moved = {k: x + step * directions[k] if k == key else x for k, x in tensors.items()}
        return function({k: xp.asarray(np.array(x, dtype)) for k, x in moved.items()})

    y, backward = at(None, 0.0)
    dy = rng.standard_normal(np.shape(y))
    grads = {
        key: np.asarray(to_host(g))
        for key, g in backward(xp.asarray(dy.copy())).items()
        if g is not None
    }
    for key, x in tensors.items():
        if key not in grads or grads[key].shape != np.shape(x):
            return Check(name, np.inf, "complex", key)
    claimed = {key: float((grads[key] * directions[key]).sum()) for key in tensors}
    sizes = {key: float(np.linalg.norm(grads[key].ravel())) for key in tensors}
    # A gradient that is truly 0 is rounding noise: measure it against the others.
    floor = 1e-3 * max([size for size in sizes.values() if np.isfinite(size)] + [1e-2])

    def slope(key: str, how: str) -> float:
        if how == "complex":
            return float((to_host(at(key, 1e-30j)[0]).imag * dy).sum() * 1e30)
        ahead, behind = (to_host(at(key, h)[0]) for h in (1e-6, -1e-6))
        return float(((ahead - behind) * dy).sum() / 2e-6)

    def verdict(found: Mapping[str, float], against: Mapping[str, float], how: str) -> Check:
        least = floor * (100 if how == "central" else 1)
        errors = {
            k: abs(found[k] - against[k]) / max(abs(found[k]), sizes[k], least) for k in tensors
        }
        errors = {k: float(np.inf if np.isnan(error) else error) for k, error in errors.items()}
        worst = max(errors, key=errors.__getitem__, default="")
        return Check(name, errors.get(worst, 0.0), how, worst)

    def slopes(how: str) -> dict[str, float]:
        return {key: slope(key, how) for key in tensors}

    if method != "auto":
        return verdict(slopes(method), claimed, method)
    exact = _attempt(lambda: slopes("complex"))
    if exact is not None and (check := verdict(exact, claimed, "complex")):
        return check
    rough = slopes("central")
    if exact is not None and verdict(rough, exact, "central"):
        return check  # the code is complex-safe, so its failure stands
    return verdict(rough, claimed, "central")


def _attempt(compute: Callable[[], Any]) -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("error", np.exceptions.ComplexWarning)
        try:
            return compute()
        except (TypeError, ValueError, np.exceptions.ComplexWarning):
            return None
