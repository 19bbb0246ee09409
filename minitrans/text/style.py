"""What a tokeniser does to text besides looking it up, saved with its vocabulary.

To a model a combining mark may be a token like any other, so one that has learnt to put a hyphen
after z writes it between the z and the caron of ž. A joint is a mark with the character before it.
The joints of the training targets and of the source show where a mark belongs.
"""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Set
from typing import Any, NamedTuple

from .fields import Fields

# Python counts no mark as a word character. Hangul's vowels and finals act as marks too.
_MAYBE_JOINT = re.compile(r"(?s)[^\0-\u02ff](?<=\W|[\u1160-\u11ff])(?<=(..))")


class Style(NamedTuple):
    multiline: bool = False  # whether output may hold line breaks
    normalize: str = "nfc"
    fields: Fields = Fields()
    case: str | None = None  # "upper" or "lower", if the model has read only that
    joints: frozenset[str] | None = None  # with None, marks stay as they are written

    def normalized(self, text: str) -> str:
        form: Any = self.normalize.upper()
        return text if form == "NONE" else unicodedata.normalize(form, text)

    def composed(self, text: str) -> str:
        """Convert the model's decomposed (NFD) output back to the usual composed form."""
        return unicodedata.normalize("NFC", text) if self.normalize == "nfd" else text

    def mended(self, output: str, source: str) -> str:
        """Output with each combining mark on its letter."""
        if self.joints is None:
            return output
        output, source = self.normalized(output), self.normalized(source)
        return self.composed(_with_marks_in_place(output, source, self.joints))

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


def joints_of(texts: Iterable[str]) -> set[str]:
    """A mark that opens a text counts as following a space."""
    found = {pair for x in texts if not x.isascii() for pair in _MAYBE_JOINT.findall(f" {x}")}
    return {pair for pair in found if _is_letter_or_mark(pair[1])}


def _with_marks_in_place(text: str, source: str, learnt: Set[str]) -> str:
    """Put back each mark whose joint is neither learnt nor in the source.

    One that has nothing before it to sit on is left out.
    """
    written = joints_of([text])
    if written <= learnt:
        return text
    given, marks, done = joints_of([source]), {joint[1] for joint in written}, " "
    for character in text:
        place, joint = len(done) - 1, done[-1] + character
        if character in marks and joint not in learnt and joint not in given:
            owners = [lost[0] for lost in given - written if lost[1] == character]
            place = _place(done, owners, {known[0] for known in learnt})
        if place >= 0:
            done = done[: place + 1] + character + done[place + 1 :]
    return done[1:]


def _place(before: str, owners: list[str], carriers: Set[str]) -> int:
    """The last letter that has lost this mark or, failing that, the last that can take one."""
    able = (i for i, x in enumerate(before) if x in carriers or _is_letter_or_mark(x))
    owned = max(map(before.rfind, owners), default=-1)
    return owned if owned >= 0 else max(able, default=-1)


def _is_letter_or_mark(character: str) -> bool:
    return unicodedata.category(character)[0] in "LM"
