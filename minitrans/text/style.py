"""What a tokeniser does to text besides looking it up, saved with its vocabulary."""

import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from ..errors import InputError
from .fields import Fields


class Style(NamedTuple):
    multiline: bool = False  # whether output may hold line breaks
    normalize: str = "nfc"
    fields: Fields = Fields()
    case: str | None = None  # "upper" or "lower", if the model has read only that

    def normalized(self, text: str) -> str:
        if self.normalize == "nfc":
            return unicodedata.normalize("NFC", text)
        if self.normalize == "nfd":
            return unicodedata.normalize("NFD", text)
        if self.normalize == "none":
            return text
        raise InputError(f"normalize is nfc, nfd or none, not {self.normalize!r}")

    def composed(self, text: str) -> str:
        """Output as people type it, though the model wrote it decomposed."""
        return unicodedata.normalize("NFC", text) if self.normalize == "nfd" else text

    def to_json(self) -> dict[str, Any]:
        return self._asdict() | {"fields": self.fields._asdict()}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> "Style":
        """Format 1 has only `multiline`."""
        fields = saved.get("fields", Fields()._asdict())
        columns = Fields(int(fields["columns"]), tuple(fields["tags"]))
        return cls(saved["multiline"], saved.get("normalize", "nfc"), columns, saved["case"])


def case_of(texts: Iterable[str]) -> str | None:
    """The one case that the texts have letters in, if there is just one."""
    letters = "".join(texts)
    return "upper" if letters.isupper() else "lower" if letters.islower() else None
