"""The true gradient entry by entry, and what its difference from the claimed one suggests."""

import math
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from ...backend import Array
from ..differences import Errors, Probe, alike
from .verdict import TOLERANCES, Mistake, TensorRow

_MOST_PASSES, _MOST_WORK = 1500, 2e7  # each entry costs a forward pass; work is passes x numbers


def table(probe: Probe, method: str, errors: Errors) -> tuple[TensorRow, ...]:
    """A row for each tensor. A wrong one is measured whole if it is small, or else sampled."""
    errors = probe.errors(method) if "" in errors else errors
    wrong = [name for name, error in errors.items() if error > TOLERANCES[method]]
    numbers = probe.y.size + sum(x.size for x in probe.tensors.values())
    share = max(6, int(min(_MOST_PASSES, _MOST_WORK / numbers) / max(len(wrong), 1)))
    rows = []
    for name, error in errors.items():
        if probe.tensors[name].size:
            found = Evidence(probe, name, method, share if name in wrong else 1)
            cause = next(found.causes(), "") if name in wrong else ""
            rows.append(found.row(error, name not in wrong, cause))
    return tuple(rows)


class Evidence:
    """One tensor's true gradient at `count` of its entries."""

    def __init__(self, probe: Probe, name: str, method: str, count: int) -> None:
        self.probe, self.name, self.x = probe, name, probe.tensors[name]
        self.claimed, self.count = probe.grads[name], count
        self.tolerance = {"complex": 1e-9, "central": 1e-6, "float32": 1e-2}[method]
        self.whole = self.x.size <= count
        self.places = np.arange(self.x.size) if self.whole else self._sample(min(count, 60))
        units = ((np.arange(self.x.size) == i).reshape(self.x.shape) for i in self.places)
        changes = [probe.change({name: unit}, method).ravel() for unit in units]
        self.jacobian = np.stack(changes)  # (places, y's entries)
        self.true = self.jacobian @ probe.dy.ravel()
        if self._fits(self.claimed) and self.true.any():  # a cause must explain most of the gap
            gap = np.abs(self.claimed.ravel()[self.places] - self.true).max()
            self.tolerance = min(self.tolerance, 0.01 * gap / np.abs(self.true).max())

    def _sample(self, count: int) -> Array:
        """The largest claims, and as many entries at random."""
        claimed = np.abs(self.claimed).ravel() if self._fits(self.claimed) else self.x.ravel()
        largest = np.argsort(-np.nan_to_num(claimed, nan=np.inf))[: (count + 1) // 2]
        others = np.random.default_rng(0).choice(self.x.size, count // 2, replace=False)
        return np.union1d(largest, others)

    def _fits(self, grad: Array) -> bool:
        return grad is not None and grad.shape == self.x.shape

    def _claim(self, dy: Array) -> Array:
        """What the backward pass gives for another dy."""
        subject = self.probe.subject
        return self.probe.backward(subject(self.probe.tensors), subject.xp.asarray(dy))[self.name]

    def is_true(self, grad: Array) -> bool:
        return self._fits(grad) and alike(grad.ravel()[self.places], self.true, self.tolerance)

    def row(self, error: float, passed: bool, cause: str) -> TensorRow:
        claimed = self.claimed.ravel()[self.places] if self._fits(self.claimed) else None
        gaps = np.abs(self.true if claimed is None else self.true - claimed)
        order = np.argsort(-np.nan_to_num(gaps, nan=np.inf), kind="stable")
        places = [tuple(map(int, np.unravel_index(i, self.x.shape))) for i in self.places[order]]
        claimed = None if claimed is None else claimed[order]
        return TensorRow(self.name, error, passed, places, claimed, self.true[order], cause)

    def causes(self) -> Iterator[str]:
        """The explanations that fit, the surest first."""
        for other, grad in self.probe.grads.items():
            if other != self.name and self.true.any() and self.is_true(grad):
                if self.claimed is None:
                    yield f"its gradient is in the place of {other}'s: one is left out before it"
                elif other not in self.probe.usable or not alike(grad, self.probe.dy):
                    yield f"the order: its gradient is in the place of {other}'s"
        if self.claimed is None:
            yield "a missing return: the backward pass gives None, or nothing, for it"
        elif not self._fits(self.claimed):
            yield from self._shapes()
        elif not np.isfinite(self.claimed).all():
            yield "NaN or infinity: a division by 0, an overflow, or 0 times infinity"
        elif not self.claimed.any():
            yield "it is all zeros: " + (
                "nothing was added to it, or it was rounded to integers"
                if self.name in self.probe.subject.inputs
                else "nothing was added to it. Write `run.grad(p)[...] += ...`, or freeze it"
            )
        elif not self.true.any():
            yield "y does not depend on it, so its gradient is 0"
        elif self.tolerance:  # or else no entry of the sample is wrong
            yield from self._whole_array()
            yield from self._entries()
            if self.whole and self.x.ndim > 1:
                yield from self._rows_and_columns()
            if self.whole and self.probe.y.size <= self.count:
                with suppress(Mistake):
                    yield self._paths()

    def _shapes(self) -> Iterator[str]:
        claimed, shape = self.claimed, self.x.shape
        said = f"a shape: it is {claimed.shape}, and must be {shape}"
        if claimed.ndim > 1 and self.is_true(claimed.swapaxes(-1, -2)):
            yield f"a transpose: it is {claimed.shape}, and must be {shape}"
        if claimed.size == self.x.size and self.is_true(claimed.reshape(shape)):
            yield f"{said}. The values are right: see `keepdims` and `reshape`"
        for axis in [*range(claimed.ndim), None]:
            summed = claimed.sum(axis=axis)
            if summed.size == self.x.size and self.is_true(summed.reshape(shape)):
                over = "every axis" if axis is None else f"axis {axis}"
                yield f"{said}. It was broadcast, so sum its gradient over {over}"
        yield said

    def _whole_array(self) -> Iterator[str]:
        claimed, dy = self.claimed, self.probe.dy
        with suppress(Mistake):
            scaled = self._claim(-2 * dy)
            if alike(scaled, claimed):
                yield "it ignores dy: the chain rule multiplies the local derivative by dy"
            if not alike(scaled, -2 * claimed, self.tolerance):
                yield (
                    "it is not proportional to dy: dy is used where x or y belongs, a term lacks "
                    "dy, or the backward pass draws random numbers of its own"
                )
        if self.is_true(-claimed):
            yield "a sign: it is minus the true gradient"
        factor = float(claimed.ravel()[self.places] @ self.true / (self.true @ self.true))
        if factor and self.x.size > 1 and self.is_true(claimed / factor):
            shown = f"{factor:.{1 - int(math.log10(self.tolerance))}g}"  # the digits that are sure
            yield f"a constant factor: it is {shown} times the truth{self._named(factor)}"
        if claimed.ndim > 1 and self.is_true(claimed.swapaxes(-1, -2)):
            yield "a transpose: the true gradient is the transpose of this one"
        if claimed.ndim and self.is_true(claimed[::-1]):
            yield "the order: its first axis is reversed"
        if self._fits(dy):
            if alike(claimed, dy):
                yield "dy is passed on unchanged: the local derivative, or a branch, is missing"
            if self.is_true(claimed + dy):
                yield "dy itself is missing: in y = x + f(x), both paths carry a gradient"
            if self.is_true(claimed - dy):
                yield "dy is added once too often"
            diagonal = self.jacobian[np.arange(len(self.places)), self.places]
            if alike(claimed.flat[self.places], diagonal * dy.flat[self.places], self.tolerance):
                yield "only the Jacobian's diagonal is used, but an input moves other outputs too"

    def _named(self, factor: float) -> str:
        """A size of the problem that the factor is a power of."""
        shapes = {"y": self.probe.y.shape, **{n: x.shape for n, x in self.probe.tensors.items()}}
        powers = {-1: "1 / {}", 1: "{}", -0.5: "1 / sqrt({})", 0.5: "sqrt({})"}
        for power, form in powers.items():
            for size in sorted({size for shape in shapes.values() for size in shape if size > 2}):
                if math.isclose(abs(factor), size**power, rel_tol=self.tolerance):
                    mean = ". A mean in place of a sum?" if power == -1 else ""
                    return f", or {form.format(size)}, and an axis has {size} entries{mean}"
        return ""

    def _entries(self) -> Iterator[str]:
        claimed = self.claimed.ravel()[self.places]
        gaps = np.abs(claimed - self.true) / np.abs(self.true).max()
        wrong = gaps > self.tolerance
        rows = np.unravel_index(self.places, self.x.shape or (1,))[0][wrong]
        for ids in self.probe.subject.ids:
            values, counts = np.unique(ids, return_counts=True)
            if wrong.any() and not wrong.all() and np.isin(rows, values[counts > 1]).all():
                yield "repeated ids: `grad[ids] += d` keeps one term of each. Use np.add.at"
        if wrong.any() and not self.true[wrong].any():
            yield "a missing mask: it is right, except where the true gradient is 0"
        if 0 < gaps.max() < 1e-2:
            yield (
                f"it is right to {int(-math.log10(gaps.max()))} digits: an epsilon, a constant or "
                "an approximation differs between the passes, a step is in float32, or digits are "
                "lost to a subtraction, as in log(1 - p) for p near 1"
            )

    def _rows_and_columns(self) -> Iterator[str]:
        width = self.x.shape[-1]
        claimed, true, x = (a.reshape(-1, width) for a in (self.claimed, self.true, self.x))
        limit = self.tolerance * np.abs(true).max()

        def spanned(target: Array, *bases: Array) -> bool:
            """Whether each row of the target is a combination of the same rows of the bases."""
            basis = np.stack(bases, axis=-1)  # (rows, width, bases)
            fitted = basis @ np.linalg.pinv(basis) @ target[..., None]
            fits = bool(np.abs(fitted[..., 0] - target).max() <= limit)
            return fits and int(target.shape[1]) > len(bases)

        if spanned(true, claimed):
            yield "each row is off by its own factor, such as a norm's 1 / deviation"
        if spanned(true.T, claimed.T):
            yield "each column is off by its own factor, such as a gain"
        if spanned(true - claimed, np.ones_like(x)):
            yield "each row is off by a constant: the path through a mean or a sum is missing"
        if spanned(true - claimed, np.ones_like(x), x):
            yield "each row is off by a multiple of x: the path through a variance is wrong"
        y = self.probe.y
        if self._fits(y) and np.isfinite(y).all() and spanned(true - claimed, y.reshape(x.shape)):
            yield "each row is off by a multiple of y: the path through a denominator is wrong"

    def _paths(self) -> str:
        """Compare the Jacobian with the one that the backward pass uses, an output at a time."""
        y, true = self.probe.y, self.jacobian
        units = np.eye(y.size).reshape(y.size, *y.shape)
        used = np.stack([np.ravel(self._claim(unit)) for unit in units], axis=1)
        limit = self.tolerance * np.abs(true).max()
        wrong = np.abs(used - true) > limit
        if not wrong.any():
            return ""
        if alike(used.T, true, self.tolerance):
            return "a transpose: it multiplies dy by a matrix, and should by its transpose"
        stray = wrong & (np.abs(true) <= limit)
        if stray.any():
            wrong, cause = stray, "an axis, a shift or a mask: it reads the wrong entries of dy"
        elif (np.abs(used[wrong]) <= limit).all():
            cause = "a term is missing from a sum: it leaves out some entries of dy"
        else:
            cause = "the local derivative: it multiplies dy by the wrong numbers"
        i, j = np.unravel_index((np.abs(used - true) * wrong).argmax(), true.shape)
        entry, output = np.unravel_index(i, self.x.shape), np.unravel_index(j, y.shape)
        slope = f"The slope of y{list(map(int, output))} by entry {list(map(int, entry))}"
        return f"{cause}. {slope} is {true[i, j]:.4g}, but it uses {used[i, j]:.4g}"
