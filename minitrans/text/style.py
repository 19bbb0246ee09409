"""What a tokeniser does to text besides looking it up, saved with its vocabulary."""

import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from ..errors import InputError
from .fields import Fields
from .marks import with_marks_in_place


class Style(NamedTuple):
    multiline: bool = False  # whether output may hold line breaks
    normalize: str = "nfc"
    fields: Fields = Fields()
    case: str | None = None  # "upper" or "lower", if the model has read only that
    joints: frozenset[str] | None = None  # see marks.py; with None, marks stay as they are written

    def normalized(self, text: str) -> str:
        if self.normalize == "nfc":
            return unicodedata.normalize("NFC", text)
        if self.normalize == "nfd":
            return unicodedata.normalize("NFD", text)
        if self.normalize == "none":
            return text
        raise InputError(f"normalize is nfc, nfd or none, not {self.normalize!r}")

    def composed(self, text: str) -> str:
        """Convert the model's decomposed (NFD) output back to the usual composed form."""
        return unicodedata.normalize("NFC", text) if self.normalize == "nfd" else text

    def mended(self, output: str, source: str) -> str:
        """Output with each combining mark on its letter."""
        if self.joints is None:
            return output
        output, source = self.normalized(output), self.normalized(source)
        return self.composed(with_marks_in_place(output, source, self.joints))

    def to_json(self) -> dict[str, Any]:
        joints = None if self.joints is None else sorted(self.joints)
        return self._asdict() | {"fields": self.fields._asdict(), "joints": joints}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> "Style":
        """Format 1 has only `multiline`."""
        fields = saved.get("fields", Fields()._asdict())
        columns = Fields(int(fields["columns"]), tuple(fields["tags"]))
        normalize, joints = saved.get("normalize", "nfc"), saved.get("joints")
        joints = None if joints is None else frozenset(joints)
        return cls(saved["multiline"], normalize, columns, saved["case"], joints)


def case_of(texts: Iterable[str]) -> str | None:
    """Whether the texts are all "upper" or all "lower" case. None if they are neither."""
    letters = "".join(texts)
    return "upper" if letters.isupper() else "lower" if letters.islower() else None
