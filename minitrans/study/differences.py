"""Compare a backward pass with a derivative taken from the forward pass alone.

For a random direction v and a random dy, the backward pass claims that the slope of <dy, f(x)>
along v is <backward(dy), v>. The complex step measures that slope as Im f(x + i h v) / h. Nothing
is subtracted, so h can be tiny and the result is exact up to rounding (Martins et al., 2003).
"""

import copy
import warnings
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal

import numpy as np
from numpy.linalg import norm

from ..backend import Array
from .checking.rounding import EPSILON, NOISE, Coarse
from .checking.subjects import Named, Pass, Subject, raised
from .checking.verdict import TOLERANCES, Mistake
from .tracing import on_host

type Method = Literal["auto", "complex", "central"]
type Errors = Mapping[str, float]

# Rounding spoils a step that is too short, and a bend or a kink one that is too long.
_STEPS = {
    "complex": (1e-30,),
    "central": (1e-6, 1e-7, 1e-5, 1e-8, 1e-9, 1e-4, 1e-3, 1e-2),
    "float32": (1e-3, 1e-2, 3e-4, 3e-3),
}


def alike(a: Array, b: Array, tolerance: float = 1e-9) -> bool:
    """Equal, to that share of the largest entry."""
    if a is None or b is None or a.shape != b.shape:
        return a is b
    scale = np.abs(b[np.isfinite(b)]).max(initial=0)
    return bool(np.allclose(a, b, rtol=0, atol=tolerance * scale, equal_nan=True))


class Probe:
    """One forward and backward pass at a point, and the ways to measure the truth there."""

    def __init__(self, subject: Subject, tensors: Named, seed: int, dy: Array = None) -> None:
        self.subject, self.tensors, self.seed = subject, tensors, seed
        rng = np.random.default_rng([seed, 2])
        self.directions = {name: rng.standard_normal(x.shape) for name, x in tensors.items()}
        self.first = subject(tensors)
        self.y = on_host(self.first.y)
        if np.isnan(self.y).any():
            raise Mistake("the forward pass gives NaN", "an overflow, or a root or log below 0")
        self.finite = np.isfinite(self.y)  # a hidden score is -inf, and has no gradient
        dy = rng.standard_normal(self.y.shape) if dy is None else dy
        self.dy = np.asarray(dy * self.finite, float)
        self.slopes = np.nan, np.nan  # along the joint direction: claimed, and measured
        self.handed = subject.xp.asarray(self.dy.copy())
        self.grads = self.backward(self.first, self.handed)
        self.usable = {
            name: grad
            for name, grad in self.grads.items()
            if grad is not None and grad.shape == tensors[name].shape and np.isfinite(grad).all()
        }
        self.sizes = {name: float(norm(g)) for name, g in self.usable.items()}
        self.rounding = dict.fromkeys(tensors, 0.0)  # it is measured only after a failure

    def backward(self, forward: Pass, dy: Array = None) -> dict[str, Array]:
        """The claimed gradient of each tensor, or None."""
        try:
            grads = forward.backward(self.subject.xp.asarray(self.dy.copy()) if dy is None else dy)
            return {name: _numbers(name, grads.get(name)) for name in self.tensors}
        except Mistake:
            raise
        except Exception as error:
            raise Mistake("the backward pass raises an error", raised(error)) from error

    def moved(self, direction: Named, step: complex) -> Array:
        """y at x + step * direction"""
        tensors = {**self.tensors, **{n: self.tensors[n] + step * v for n, v in direction.items()}}
        with np.errstate(all="ignore"):
            y = on_host(self.subject(tensors, complex if step.imag else float).y)
        return np.where(self.finite, y, 0).astype(type(step))

    def steps(self, direction: Named, method: str) -> list[float]:
        """The steps to try. Those for a huge or a tiny tensor are first scaled to suit it."""
        size = max((float(np.abs(self.tensors[n]).max(initial=0)) for n in direction), default=0)
        usual = method == "complex" or size == 0 or 1e-2 < size < 1e2
        return [unit * step for unit in ([1] if usual else [size, 1]) for step in _STEPS[method]]

    def change(self, direction: Named, method: str, step: float | None = None) -> Array:
        """The rate at which y changes along a direction."""
        step = step or self.steps(direction, method)[0]
        if method == "complex":
            return self.moved(direction, step * 1j).imag / step
        return (self.moved(direction, step) - self.moved(direction, -step)) / (2 * step)

    def scale(self, name: str, method: str) -> float:
        """What an error is relative to. A gradient that is truly 0 is measured by the others."""
        floor = max([*self.sizes.values(), 1e-2]) * (1e-3 if method == "complex" else 0.1)
        return max(self.sizes.get(name, 0.0), floor, self.rounding[name] / TOLERANCES[method])

    def claim(self, direction: Named) -> float:
        return sum(float((self.usable.get(name, 0) * v).sum()) for name, v in direction.items())

    def slope(self, direction: Named, method: str, near: float, within: float) -> float:
        """The slope of <dy, y>. Differences try further steps until one gives about `near`."""
        found: list[float] = []
        for step in self.steps(direction, method):
            found.append(float((self.change(direction, method, step) * self.dy).sum()))
            if abs(found[-1] - near) <= within:
                return found[-1]
        return found[0]

    def joint(self, method: str) -> tuple[Named, float]:
        """A direction in all the tensors at once, and the unit of its slope.

        Each tensor is weighted so that the slope's error is the signed sum of their relative ones.
        """
        scales = {name: self.scale(name, method) for name in self.tensors}
        least = min(scales.values(), default=1.0)
        return {name: v * (least / scales[name]) for name, v in self.directions.items()}, least

    def joint_error(self, method: str) -> float:
        if len(self.usable) < len(self.tensors):
            return np.inf
        direction, unit = self.joint(method)
        claim = self.claim(direction)
        slope = self.slope(direction, method, claim, TOLERANCES[method] * unit)
        self.slopes = claim, slope
        return abs(slope - claim) / unit

    def error(self, name: str, method: str) -> float:
        """A tensor's relative error. A gradient may be missing where it is truly 0."""
        direction, scale = {name: self.directions[name]}, self.scale(name, method)
        claim = self.claim(direction)
        slope = self.slope(direction, method, claim, TOLERANCES[method] * scale)
        error = abs(slope - claim) / max(abs(slope), scale)
        needless = self.grads[name] is None and error <= TOLERANCES[method]
        return error if (name in self.usable or needless) and not np.isnan(error) else np.inf

    def errors(self, method: str) -> Errors:
        """Each tensor's error. A slight one is first held against what rounding explains."""
        errors = {name: self.error(name, method) for name in self.tensors}
        if doubtful := [name for name, e in errors.items() if TOLERANCES[method] < e < 1e-3]:
            self.measure_rounding(doubtful, method)
            errors |= {name: self.error(name, method) for name in doubtful}
        for name, size in self.sizes.items():
            if size and errors[name] > TOLERANCES[method]:
                # A random direction meets a random share of the error, so try the claim's own too.
                slope = self.slope({name: self.usable[name] / size}, method, size, np.inf)
                errors[name] = max(errors[name], abs(slope - size) / max(abs(slope), size))
        return errors

    def measure_rounding(self, names: list[str], method: str) -> None:
        """How far rounding alone moves these gradients, and their complex steps."""
        least = EPSILON * float(norm(self.dy * self.y.clip(-1, 1)))  # from the rounding of y
        self.rounding |= dict.fromkeys(names, least)
        subject = copy.copy(self.subject)
        subject.xp, Coarse.rng = Coarse, np.random.default_rng(self.seed)
        with suppress(Exception), np.errstate(all="ignore"):  # some code refuses such arrays
            for coarse in (Probe(subject, self.tensors, self.seed, self.dy) for _ in range(3)):
                for name in names:
                    gap = norm(coarse.usable.get(name, 0) - self.usable.get(name, 0))
                    if method == "complex":
                        v = {name: self.directions[name]}
                        gap += norm(coarse.change(v, method) - self.change(v, method))
                    self.rounding[name] = max(self.rounding[name], float(gap) * EPSILON / NOISE)

    def doubt(self, direction: Named, step: float) -> float:
        """How far the slope from this step can be off, if the code rounds to float32.

        A parabola has no third differences, so they show what spoils a central difference:
        rounding, a kink, and a bend that changes.
        """
        ys = [self.moved(direction, share * step) for share in (-1.0, -0.5, 0.0, 0.5, 1.0)]
        thirds = np.diff(ys, 3, axis=0) * self.dy  # (2, *y.shape)
        last_places = 4 * np.finfo(np.float32).eps * norm(ys[2] * self.dy)
        return float(2 * norm(thirds) + abs(thirds.sum()) + last_places) / step

    def complex_safe(self) -> bool:
        """Whether differences bear out the complex step. `abs` and `var` hide a path from it."""
        direction, unit = self.joint("central")
        refusal = warnings.catch_warnings(action="error", category=np.exceptions.ComplexWarning)
        with refusal, suppress(Exception):
            exact = self.slope(direction, "complex", 0, np.inf)
            within = TOLERANCES["central"] * max(abs(exact), unit)
            return abs(self.slope(direction, "central", exact, within) - exact) <= within
        return False  # the code has run on real numbers, so it is complex ones that it refuses

    def rough(self) -> bool:
        """Whether y has a kink here, or is rounded to float32: y(+h) + y(-h) is not 2 y."""
        ahead, behind = (self.moved(self.directions, step) for step in (1e-7, -1e-7))
        y = np.where(self.finite, self.y, 0)
        bend = np.abs(ahead + behind - 2 * y).max(initial=0)
        straight = 1e-3 * np.abs(ahead - behind).max(initial=0)
        return bool(bend > straight + 1e-13 * np.abs(y).max(initial=0))

    def rounded(self) -> bool:
        """Whether the code cast y or a gradient to float32, or ignores x's last digits."""
        if any(x.dtype == np.float32 for x in [self.y, *self.usable.values()]):
            return True
        cast = {name: x.astype(np.float32) for name, x in self.tensors.items()}
        changed = any((cast[name] != x).any() for name, x in self.tensors.items())
        ignored = changed and alike(on_host(self.subject(cast).y), self.y, 0)
        return ignored and not self.complex_safe()


def _numbers(name: str, grad: Any) -> Array:
    if isinstance(grad, tuple | dict) or callable(grad):
        raise Mistake(
            f"the gradient of {name} is a {type(grad).__name__}, not an array",
            "a layer's backward pass returns dx alone, and adds the rest to run.grad(parameter)",
            name,
        )
    return None if grad is None else np.asarray(on_host(grad))


def passes(method: str, errors: Errors) -> bool:
    return all(error <= TOLERANCES[method] for error in errors.values())


def measure(probe: Probe, method: Method) -> tuple[str, Errors]:
    """The method that suits the code, and each tensor's error. A joint pass has just one, ""."""
    used = method if method != "auto" else "complex" if probe.complex_safe() else "central"
    joint = {"": probe.joint_error(used)}
    return used, joint if passes(used, joint) else probe.errors(used)


def perturbed(probe: Probe) -> Probe:
    """Nearby, off any kink or tie. Signs stay and zeros rise, so roots and logs stay real."""
    rng, tensors = np.random.default_rng([probe.seed, 3]), dict(probe.tensors)
    for name in probe.subject.inputs:
        noise = rng.uniform(0.01, 0.1, tensors[name].shape)
        tensors[name] = np.where(tensors[name] == 0, noise, tensors[name] * (1 - noise))
    return Probe(probe.subject, tensors, probe.seed + 1)


def _hold_to_rounding(probe: Probe) -> None:
    """Code in float32 may be off by what its rounding explains, and by no more."""
    for name, grad in probe.usable.items():
        own = grad * grad.size**0.5 / (probe.sizes[name] or 1)  # with entries of about 1
        for direction in ({name: own}, {name: probe.directions[name]}):
            claim, scale = probe.claim(direction), probe.scale(name, "float32")
            doubt = min(probe.doubt(direction, step) for step in probe.steps(direction, "float32"))
            unit = max(abs(claim), scale)
            allowed = doubt + TOLERANCES["central"] * unit
            gap = abs(probe.slope(direction, "float32", claim, allowed) - claim)
            if gap > allowed:
                raise Mistake(
                    f"the gradient of {name} is wrong (relative error {gap / unit:.1e}, float32)",
                    f"not its rounding to float32, which explains only {allowed / unit:.1e}. "
                    "An epsilon, a constant or an approximation differs between the passes",
                    name,
                )


def compare(probe: Probe, method: Method) -> tuple[Probe, str, Errors]:
    """`measure`, moved to a nearby point if this one has no derivative or could hide a mistake."""
    used, errors = measure(probe, method)
    if passes(used, errors):
        inputs = [probe.tensors[name] for name in probe.subject.inputs]
        doubtful = any(len(np.unique(x)) < x.size for x in inputs)  # such as np.ones
    else:
        doubtful = np.inf not in errors.values() and (probe.rounded() or probe.rough())
    if doubtful:
        probe = perturbed(probe)
        used, errors = measure(probe, method)
        if not passes(used, errors) and method != "complex" and (probe.rounded() or probe.rough()):
            used, errors = "float32", probe.errors("float32")
    if passes(used, errors) and (used == "float32" or (used == "central" and probe.rounded())):
        _hold_to_rounding(probe)  # among noisy differences, one may agree by chance
    return probe, used, errors
