"""Groups of settings. Each field's type and range are declared once, and checked on creation."""

import difflib
import math
import numbers
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, fields
from functools import cache
from typing import Annotated, Any, Self, dataclass_transform, get_args, get_type_hints

from .errors import InputError

OWN = "own:"  # a setting names a class of the user's as this and the name of the class


@dataclass(frozen=True)
class Range:
    low: float
    high: float = math.inf
    ends: str = "[]"  # a round bracket leaves that end out

    def __contains__(self, value: float) -> bool:
        above = value > self.low if self.ends[0] == "(" else value >= self.low
        return above and (value < self.high if self.ends[1] == ")" else value <= self.high)

    def __str__(self) -> str:
        low = f"{'above' if self.ends[0] == '(' else 'from'} {self.low:,}"
        high = f" {'and below' if self.ends[1] == ')' else 'up to'} {self.high:,}"
        return (low if self.low > -math.inf else "") + (high if self.high < 2**62 else "")


Size = Annotated[int, Range(1, 65_536)]
Count = Annotated[int, Range(0, 2**62)]
Positive = Annotated[int, Range(1, 2**62)]
Rate = Annotated[float, Range(0, 1, "[)")]
Share = Annotated[float, Range(0, 1)]
Weight = Annotated[float, Range(0, 1e30)]


def _convert(name: str, value: Any, kind: Any) -> Any:
    """The value as that kind. It may come as a string, from a command line."""
    if kind in (int, float):
        kind = Annotated[kind, Range(-math.inf)]
    parts = get_args(kind)
    word = value.lower() if isinstance(value, str) else value
    if type(None) in parts:
        return None if word in (None, "none", "null") else _convert(name, value, parts[0])
    if parts and isinstance(parts[-1], Range):
        with suppress(ValueError, OverflowError):
            given = float(value) if isinstance(value, str) and not value.isdigit() else value
            given = int(given) if isinstance(given, str) else given
            real = isinstance(given, numbers.Real) and not isinstance(given, bool)
            if real and parts[0](given) == given and given in parts[-1]:
                return parts[0](given)
        wanted = f"{'a whole number' if parts[0] is int else 'a number'} {parts[-1]}".rstrip()
    elif kind is bool:
        if word in (True, False, "true", "false", "1", "0"):
            return word in (True, "true", "1")
        wanted = "true or false"
    elif isinstance(value, str) and (not parts or value in parts):
        return value
    else:
        wanted = ", ".join(parts) or "a name"
    raise InputError(f"bad setting {name}={value}: choose {wanted}")


@dataclass_transform(frozen_default=True)
class Config:
    """Subclasses are frozen dataclasses. A field is an int, float, bool, str or Literal."""

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True)(cls)

    def __post_init__(self) -> None:
        vars(self).update(self.typed(vars(self)))

    @classmethod
    def kinds(cls) -> dict[str, Any]:
        """The type of each field, inherited ones included."""
        return dict(_kinds(cls))  # type: ignore[arg-type]

    @classmethod
    def names(cls) -> list[str]:
        return list(cls.kinds())

    @classmethod
    def typed(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        """Some of the fields, each checked on its own."""
        refuse_unknown(values, cls.names())
        kinds = cls.kinds()
        return {name: _convert(name, v, kinds[name]) for name, v in values.items()}

    @classmethod
    def read(cls, values: Mapping[str, Any]) -> Self:
        refuse_unknown(values, cls.names())
        return cls(**values)

    def values(self) -> dict[str, Any]:
        return dict(vars(self))

    def changed(self, **changes: Any) -> Self:
        return self.read(self.values() | changes)


@cache
def _kinds(config: Any) -> dict[str, Any]:
    hints = get_type_hints(config, include_extras=True)
    return {field.name: hints[field.name] for field in fields(config)}


def refuse_unknown(names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            raise InputError(f"unknown setting {name}" + "".join(f": is it {c}?" for c in close))


def refuse_changes(saved: Mapping[str, Any], given: Mapping[str, Any], where: str) -> None:
    for name, value in given.items():
        if saved.get(name, value) != value:
            raise InputError(f"{where} has {name}={saved[name]}, which cannot change to {value}")
