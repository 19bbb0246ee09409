"""Groups of settings, whose types and ranges are declared once and checked by msgspec."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Self

import msgspec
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
        try:
            plain = msgspec.to_builtins(dict(values), enc_hook=lambda number: number.item())
            return msgspec.convert(plain, cls, strict=False)
        except (msgspec.ValidationError, AttributeError) as error:
            raise InputError(cls._explain(str(error), values)) from None

    @classmethod
    def _explain(cls, message: str, values: Mapping[str, Any]) -> str:
        if not (found := re.fullmatch(r"(.*) - at `\$\.(\w+)`", message)):
            return message
        problem, name = found.groups()
        choices = getattr(cls.__annotations__.get(name), "__args__", ())
        if choices and all(isinstance(choice, str) for choice in choices):
            problem = f"choose {', '.join(choices)}"
        return f"bad setting {name}={values[name]}: {problem[0].lower()}{problem[1:]}"

    def values(self) -> dict[str, Any]:
        return msgspec.structs.asdict(self)

    def changed(self, **changes: Any) -> Self:
        """A checked copy. With no changes, this only checks."""
        return self.read(self.values() | changes)
