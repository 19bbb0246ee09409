"""Keeping a combining mark on its letter.

To a model a mark may be a token like any other, so one that has learnt to put a hyphen after z
writes it between the z and the caron of ž. A joint is a mark with the character before it. The
joints of the training targets and of the source show where a mark belongs.
"""

import re
import unicodedata
from collections.abc import Iterable, Set

# Python counts no mark as a word character. Hangul's vowels and finals act as marks too.
_MAYBE_JOINT = re.compile(r"(?s)[^\0-\u02ff](?<=\W|[\u1160-\u11ff])(?<=(..))")


def joints_of(texts: Iterable[str]) -> set[str]:
    """A mark that opens a text counts as following a space."""
    found = {pair for x in texts if not x.isascii() for pair in _MAYBE_JOINT.findall(f" {x}")}
    return {pair for pair in found if _is_letter_or_mark(pair[1])}


def with_marks_in_place(text: str, source: str, learnt: Set[str]) -> str:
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
