"""Groups of settings, whose types and ranges are declared once and checked by msgspec."""

import difflib
from collections.abc import Collection, Iterable, Mapping
from typing import Annotated, Any, Self, get_args

import msgspec
import numpy as np
from msgspec import Meta

from .errors import InputError

Size = Annotated[int, Meta(ge=1, le=65_536)]
Count = Annotated[int, Meta(ge=0, le=2**62)]
Positive = Annotated[int, Meta(ge=1, le=2**62)]
Rate = Annotated[float, Meta(ge=0, lt=1)]
Share = Annotated[float, Meta(ge=0, le=1)]
Weight = Annotated[float, Meta(ge=0, le=1e30)]


class Config(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    @classmethod
    def read(cls, values: Mapping[str, Any]) -> Self:
        """From plain values, or from strings as they are typed on a command line."""
        return cls(**cls.typed(values))

    @classmethod
    def typed(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        """Some of the fields, each checked on its own and converted to its type."""
        fields = cls.__annotations__
        refuse_unknown(values, fields)
        result = {}
        for name, value in values.items():
            try:
                plain = value.item() if isinstance(value, np.generic) else value
                result[name] = msgspec.convert(plain, fields[name], strict=False)
            except msgspec.ValidationError as error:
                choices = [choice for choice in get_args(fields[name]) if isinstance(choice, str)]
                problem = f"choose {', '.join(choices)}" if choices else str(error).replace("`", "")
                raise InputError(f"bad setting {name}={value}: {problem}") from None
        return result

    def values(self) -> dict[str, Any]:
        return msgspec.structs.asdict(self)

    def changed(self, **changes: Any) -> Self:
        """A checked copy. With no changes, this only checks."""
        return self.read(self.values() | changes)


def refuse_unknown(names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            raise InputError(f"unknown setting {name}" + "".join(f": is it {c}?" for c in close))
