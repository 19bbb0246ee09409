"""Passes over text of any size, in bounded memory."""

import math
import random
import re
import sys
from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np
from numpy.typing import NDArray

CHUNK = 1 << 16  # characters
HAN = re.compile("[\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff]")
# The other scripts that are written without spaces: Thai, Lao, Tibetan, Burmese, Khmer, the Tai
# scripts, Balinese, kana, Yi and Javanese.
UNSPACED = re.compile(
    "[\u0e00-\u109f\u1780-\u17ff\u1950-\u19ff\u1a20-\u1aaf\u1b00-\u1b7f\u3040-\u30ff"
    "\u31f0-\u31ff\ua000-\ua4cf\ua980-\ua9ff\uaa60-\uaadf\uff66-\uff9f]"
)


def chunks(text: str | Iterable[str]) -> Iterator[str]:
    """Cut a long text after line breaks or, where it has none, before spaces.

    A text that comes in blocks is cut at the same places, and never held whole.
    """
    held, start = "", 0
    for block in [text] if isinstance(text, str) else text:
        held, start = held[start:] + block, 0
        while len(held) - start > CHUNK:
            limit = start + CHUNK
            end = held.rfind("\n", start, limit) + 1 or held.rfind(" ", start + 1, limit)
            end = end if end > 0 else limit
            yield held[start:end]
            start = end
    yield held[start:]


def sample(texts: Iterable[str], characters: int = 16_000_000) -> Iterator[str]:
    """About `characters` of the texts, in chunks from all over them, the same every time.

    It goes over the texts twice.
    """
    total = sum(map(len, texts))
    share = characters / total if total else math.inf
    draw = random.Random(0).random
    parts = (part for text in texts for part in (chunks(text) if len(text) > CHUNK else [text]))
    return (part for part in parts if draw() < share)


def code_points(text: str) -> NDArray[np.uint32]:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.dtype("<u4"))


def alphabet(texts: Iterable[str]) -> list[str]:
    """Every character that occurs, in order of code point."""
    occurs, remaining = np.zeros(sys.maxunicode + 1, bool), iter(texts)
    while some := list(islice(remaining, 100)):
        for chunk in chunks("".join(some)):
            occurs[code_points(chunk)] = True
    return [chr(point) for point in np.flatnonzero(occurs)]


def script_share(script: re.Pattern[str], text: str) -> float:
    """The share of a text's letters that are in a script."""
    letters = "".join(filter(str.isalpha, text))
    return len(script.findall(letters)) / max(1, len(letters))
