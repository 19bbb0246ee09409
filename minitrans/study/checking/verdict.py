"""What a check found, and how it is printed."""

from dataclasses import dataclass

import numpy as np

from ...backend import Array

TOLERANCES = {"complex": 1e-11, "central": 1e-6, "float32": 1e-2, "kernel": 3e-5}


@dataclass(frozen=True, eq=False)
class TensorRow:
    """One tensor's gradient: the backward pass's claim beside the truth, at some of its entries."""

    tensor: str
    relative_error: float
    passed: bool
    places: list[tuple[int, ...]]  # the entries that differ most come first
    claimed: Array  # (places,), or None if the gradient is missing or has another shape
    true: Array  # (places,)
    cause: str = ""


@dataclass(frozen=True, repr=False)
class Check:
    """True if it passed. Print it to see what is wrong, and the likely cause."""

    name: str
    relative_error: float
    method: str
    tensor: str = ""  # after a failure, the tensor that is most wrong
    layer: str = ""  # and the innermost layer that fails on its own
    fault: str = ""  # what is wrong, if it is not a gradient's values
    cause: str = ""
    setting: str = ""  # such as "outside training", if it fails only there
    rows: tuple[TensorRow, ...] = ()  # after a failure, one for each tensor
    note: str = ""  # something to know that is no failure
    slopes: tuple[float, float] = (np.nan, np.nan)  # along one direction: claimed, and measured

    @property
    def passed(self) -> bool:
        return not self.fault and self.relative_error <= TOLERANCES[self.method]

    def __bool__(self) -> bool:
        return self.passed

    @property
    def summary(self) -> str:
        """The verdict in one line."""
        measured = f"(relative error {self.relative_error:.1e}, {self.method})"
        if self.passed:
            return f"{self.name} passed {measured}"
        where = " ".join(filter(None, [self.layer and f"in {self.layer}", self.setting]))
        what = self.fault or f"the gradient of {self.tensor} is wrong {measured}"
        return f"{self.name} FAILED{where and ' '}{where}: {what}"

    def __repr__(self) -> str:
        lines = [self.summary]
        if self.cause:
            lines.append(f"Likely cause: {self.cause}")
        if self.note:
            lines.append(f"Note: {self.note}")
        if self.rows:
            lines += _table(self.rows)
            lines += [
                f"  {row.tensor}: {row.cause}"
                for row in self.rows
                if row.cause not in ("", self.cause)
            ]
            lines.append(f"(a gradient passes at {TOLERANCES[self.method]:.0e}, {self.method})")
        return "\n".join(lines)


def _table(rows: tuple[TensorRow, ...]) -> list[str]:
    """A line for a tensor that is right, and three for one that is wrong."""
    cells = [("tensor", "error", "", "entry", "claimed", "true")]
    for row in rows:
        head = row.tensor, f"{row.relative_error:.1e}", "ok" if row.passed else "WRONG"
        digits = 6 if row.passed or row.relative_error > 1e-4 else 13
        for i, place in enumerate(row.places[: 1 if row.passed else 3]):
            claimed = "-" if row.claimed is None else f"{row.claimed[i]: .{digits}g}"
            cells.append((*head, str(list(place)), claimed, f"{row.true[i]: .{digits}g}"))
            head = "", "", ""
    widths = np.vectorize(len)(cells).max(axis=0)
    return [("  " + "  ".join(map(str.ljust, line, widths))).rstrip() for line in cells]


class Mistake(Exception):
    """Ends a check with something other than a wrong value."""

    def __init__(self, fault: str, cause: str = "", tensor: str = "") -> None:
        self.fault, self.cause, self.tensor = fault, cause, tensor
