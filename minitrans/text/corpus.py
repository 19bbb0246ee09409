"""Passes over text of any size, in bounded memory."""

import math
import random
import re
import sys
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

CHUNK = 1 << 16  # characters
HAN = re.compile("[\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff]")


def chunks(text: str) -> Iterator[str]:
    """Cut a long text after line breaks or, where it has none, before spaces."""
    start = 0
    while len(text) - start > CHUNK:
        limit = start + CHUNK
        end = text.rfind("\n", start, limit) + 1 or text.rfind(" ", start + 1, limit)
        end = end if end > 0 else limit
        yield text[start:end]
        start = end
    yield text[start:]


def sample(texts: Sequence[str], characters: int = 16_000_000) -> Iterator[str]:
    """About `characters` of the texts, in chunks from all over them, the same every time."""
    total = sum(map(len, texts))
    share = characters / total if total else math.inf
    draw = random.Random(0).random
    return (chunk for text in texts for chunk in chunks(text) if draw() < share)


def code_points(text: str) -> NDArray[np.uint32]:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.dtype("<u4"))


def alphabet(texts: Sequence[str]) -> list[str]:
    """Every character that occurs, in order of code point."""
    occurs = np.zeros(sys.maxunicode + 1, bool)
    for first in range(0, len(texts), 1000):
        for chunk in chunks("".join(texts[first : first + 1000])):
            occurs[code_points(chunk)] = True
    return [chr(point) for point in np.flatnonzero(occurs)]


def han_share(text: str) -> float:
    """The share of a text's letters that are Chinese characters."""
    return len(HAN.findall(text)) / max(1, sum(map(str.isalpha, text)))
