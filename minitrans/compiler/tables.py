"""The values of a record that depend on the position alone, computed once with NumPy."""

from typing import Any

import numpy as np

from .. import ops
from ..backend import Array
from .record import ELEMENTWISE, Call, Record, Value

_OWN: dict[str, Any] = {
    "columns": lambda x, index: x[:, index],
    "concatenate": lambda *parts: np.hstack(parts),
    "cast": lambda x: x,
    "gather_rows": lambda table, index, _: ops.gather_rows(table, index[:, 0]),
    "sinusoids": lambda x, width, _, *base: ops.sinusoids(x[:, 0], width, np.empty(0, "f"), *base),
}


class PositionTables:
    def __init__(self, record: Record) -> None:
        self._calls: dict[Value, Call] = {}
        self._columns: dict[Value, int] = {}  # of those that steps read
        self.forget()
        for call in record.calls:
            follows = call.inputs and all(x in self for x in call.inputs)
            if call.op == "positions" or (follows and self._can_tabulate(call)):
                self._calls[call.result] = call

    def forget(self) -> None:
        """Recompute the tables when they are next needed."""
        self._made = 0, np.empty(0, np.float32)

    def _can_tabulate(self, call: Call) -> bool:
        if call.op == "gather_rows":  # learned positions are a table already
            return bool(call.arguments[2] != "positions")
        return call.op in _OWN or call.op in ELEMENTWISE

    def __contains__(self, x: Value) -> bool:
        return x in self._calls

    def column(self, x: Value) -> int:
        return self._columns.setdefault(x, sum(value.width for value in self._columns))

    def covering(self, positions: int) -> tuple[int, Array]:
        """A number of rows, at least that many, and the tables one after another."""
        made = self._made
        if self._columns and made[0] < positions:
            rows = max(256, 1 << (positions - 1).bit_length())
            found = self._compute(rows)
            tables = [found[x].ravel() for x in self._columns]
            made = self._made = rows, np.concatenate(tables, dtype=np.float32)
        return made

    def _compute(self, rows: int) -> dict[Value, Array]:
        found: dict[Value, Array] = {}
        for op, arguments, result in self._calls.values():
            given: list[Any] = [found[x] if isinstance(x, Value) else x for x in arguments]
            if op == "gather_rows":  # there may be rows here for positions that never come
                given[1] = given[1].clip(-1, len(given[0]) - 1)
            if op == "positions":
                found[result] = np.arange(rows)[:, None]
            else:
                found[result] = (_OWN.get(op) or getattr(np, op))(*given).astype(result.dtype)
        return found
