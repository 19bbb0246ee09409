"""What a step computes on the host, recorded so that it can be done again for the next batch.

While a graph is captured, the layers get `Varying` stand-ins for the batch, key and progress. A
stand-in notes each NumPy call, operator and attribute that it meets, and gives a stand-in for the
result. Wherever Python needs a real answer, as for `if`, `len` or `int`, the answer is pinned: the
record then fits only those batches that give the same one. Any other use is an error. So nothing
that comes from the batch can be frozen into a graph unseen.
"""

import operator
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, NoReturn

import numpy as np

from ...packing import Packing

_CONSTANTS = int, float, str, type, type(None), type(...), np.generic, np.dtype, np.ndarray
_PINNED = bool, np.bool_, str, type(None), np.dtype
_SIZES = (
    "shape",
    "tokens",
    "extent",
)  # attributes that give device arrays their shapes


class HostWork:
    """Calls over numbered slots, of which the first hold the inputs."""

    def __init__(self, *inputs: Any) -> None:
        self.values = list(inputs)
        self.inputs = [Varying(self, slot) for slot in range(len(inputs))]
        self.calls: list[tuple[int, Callable[..., Any], tuple[int, ...]]] = []
        self.pinned: set[int] = set()
        self.remembered: dict[Hashable, Any] = {}
        self._slots: dict[Hashable, int] = {}  # so that no call is made twice
        self._callers: dict[Hashable, Callable[..., Any]] = {}
        self._stand_ins: dict[int, Varying] = {}

    def again(self, *inputs: Any) -> Callable[[Any], Any] | None:
        """What each stand-in is for these inputs, or None if they do not fit the record."""
        values = [*inputs, *self.values[len(inputs) :]]
        changed = set(range(len(inputs)))
        for slot, function, arguments in self.calls:
            if changed.isdisjoint(arguments):
                continue
            value = function(*[values[i] for i in arguments])
            if slot in self.pinned:
                if type(value) is not type(values[slot]) or value != values[slot]:
                    return None
            elif not (type(value) is Packing and _alike(value, values[slot])):
                values[slot] = value
                changed.add(slot)
        self.values = values
        return lambda x: values[x._slot] if type(x) is Varying else x

    def call(self, function: Callable[..., Any], *arguments: Any, pin: bool = False) -> Any:
        slot = self._result(function, *arguments)
        value = self.values[slot]
        if pin or isinstance(value, _PINNED):
            self.pinned.add(slot)
            return value
        stand_in = self._stand_ins.setdefault(slot, Varying(self, slot))
        return tuple(stand_in) if isinstance(value, tuple) else stand_in

    def call_named(self, function: Any, arguments: Any, named: dict[str, Any]) -> Any:
        if "out" in named:
            raise TypeError("an array is written in place from the batch")
        if not named:
            return self.call(function, *arguments)
        caller = self._callers.setdefault((function, *named), partial(_named, function, [*named]))
        return self.call(caller, *arguments, *named.values())

    def _result(self, function: Callable[..., Any], *arguments: Any) -> int:
        slots = tuple(map(self._slot, arguments))
        if (function, slots) not in self._slots:
            self.values.append(function(*(self.values[i] for i in slots)))
            self._slots[function, slots] = len(self.values) - 1
            self.calls.append((len(self.values) - 1, function, slots))
        return self._slots[function, slots]

    def _slot(self, x: Any) -> int:
        if type(x) is Varying and x._record is self:
            return x._slot
        if type(x) in (tuple, list):
            return self._result(_tuple if type(x) is tuple else _list, *x)
        if type(x) is slice:
            return self._result(slice, x.start, x.stop, x.step)
        if not issubclass(type(x), _CONSTANTS):
            raise TypeError(f"a {type(x).__name__} is combined with a host value from the batch")
        key: Any = type(x), id(x) if isinstance(x, np.ndarray) else repr(x)
        if key not in self._slots:
            self._slots[key] = len(self.values)
            self.values.append(x)
        return self._slots[key]


def _alike(a: Packing, b: Packing) -> bool:
    """Windows of text mostly lie as the last batch's did, and then their indexes still hold."""

    def parts(x: Packing) -> tuple[Any, ...]:
        return x.lengths.tobytes(), x.starts.tobytes(), [*x.before], x.first_position, x.end_to_end

    return parts(a) == parts(b)


def _tuple(*items: Any) -> tuple[Any, ...]:
    return items


def _list(*items: Any) -> list[Any]:
    return list(items)


def _named(function: Callable[..., Any], names: list[str], *values: Any) -> Any:
    count = len(values) - len(names)
    return function(*values[:count], **dict(zip(names, values[count:], strict=True)))


class Varying:
    """Stands in for a batch, a packing, a host array or a number. `isinstance` takes it for one."""

    def __init__(self, record: HostWork, slot: int) -> None:
        self._record = record
        self._slot = slot

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._record.values[self._slot])

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self._record.call(getattr, self, name, pin=name in _SIZES)

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        return self._record.call_named(operator.call, (self, *arguments), named)

    def __array_ufunc__(self, ufunc: Any, method: str, *arguments: Any, **named: Any) -> Any:
        return self._record.call_named(getattr(ufunc, method), arguments, named)

    def __array_function__(self, function: Any, _: Any, arguments: Any, named: Any) -> Any:
        return self._record.call_named(function, arguments, named)

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("a host array is made from the batch in a way that cannot be recorded")

    def __iter__(self) -> Any:
        return (self[i] for i in range(self._record.call(len, self, pin=True)))

    def __getitem__(self, index: Any) -> Any:
        return self._record.call(operator.getitem, self, index)

    def record_call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Record a whole function of host values, which is quicker to repeat than its steps."""
        return self._record.call(function, *arguments)

    def remember(self, key: Hashable, compute: Callable[[], Any]) -> Any:
        """As `Packing.remember`. The calls inside `compute` are recorded."""
        remembered = self._record.remembered
        if (self._slot, key) not in remembered:
            remembered[self._slot, key] = compute()
        return remembered[self._slot, key]


def _recorded(function: Callable[..., Any], pin: bool = False, swap: bool = False) -> Any:
    def method(self: Varying, *others: Any) -> Any:
        arguments = (*others, self) if swap else (self, *others)
        return self._record.call(function, *arguments, pin=pin)

    return method


_BINARY = "add sub mul truediv floordiv mod pow and or xor lshift rshift"
_OTHERS = "eq ne lt le gt ge neg abs invert"
for _name in _BINARY.split():
    setattr(Varying, f"__r{_name}__", _recorded(getattr(operator, f"__{_name}__"), swap=True))
for _name in f"{_BINARY} {_OTHERS}".split():
    setattr(Varying, f"__{_name}__", _recorded(getattr(operator, f"__{_name}__")))
for _function in (bool, int, float, len, operator.index):
    setattr(Varying, f"__{_function.__name__}__", _recorded(_function, pin=True))
