"""Going on from a prompt: its ids, and the new tokens as pieces of text that will not change."""

from collections.abc import Sequence

import numpy as np

from ..backend import Ids
from ..text.codec import Codec
from ..text.tokenizers import Tokenizer

_CONTEXT = 8  # tokens before, which decide spaces and complete characters
_BROKEN = "\ufffd"


def opening(tokenizer: Tokenizer, prompt: str, is_item: bool) -> tuple[Ids, str]:
    """The ids that a language model goes on from, and any last space that they leave out.

    A word's token starts with the space before it, so that space is the model's to write.
    """
    codec = Codec(tokenizer)
    space = " " if prompt.endswith(" ") and codec.in_words else ""
    prompt = prompt.removesuffix(space)
    ids = tokenizer.encode(prompt)
    if is_item:
        ids = np.append(codec.bounds[0], tokenizer.encode_all([prompt])[0])
    return (ids if len(ids) else tokenizer.encode("\n")).astype(np.int64), space


class Pieces:
    """The text after `prompt`, in whole characters, up to the first of the `stops`.

    `skip` is left out if the text starts with it.
    """

    def __init__(
        self, tokenizer: Tokenizer, prompt: list[int], stops: Sequence[str] = (), skip: str = ""
    ) -> None:
        self.tokenizer = tokenizer
        self.stops = stops
        self.skip = skip
        self.context = prompt[-_CONTEXT:]
        self.pending: list[int] = []  # the writer adds tokens here
        self.held = ""  # it may be the beginning of a stop
        self.stopped = False

    def take(self) -> str:
        """The new text. The last token waits, as the next may be an accent on it."""
        if len(self.pending) < 2:
            return ""
        text, longer = self._after_context(self.pending[:-1]), self._after_context(self.pending)
        whole = not (text.endswith(_BROKEN) or longer.endswith(_BROKEN)) and longer.startswith(text)
        if not whole:
            if not longer.endswith(_BROKEN * _CONTEXT):  # so many will never be a character
                return ""
            text = self._after_context(self.pending[:-_CONTEXT])
        waiting = 1 if whole else _CONTEXT
        self.context = (self.context + self.pending[:-waiting])[-_CONTEXT:]
        del self.pending[:-waiting]
        return self._until_stop(text)

    def finish(self, more: Sequence[int] = ()) -> str:
        """The rest, without a character that was left unfinished."""
        self.pending += more
        text = self._until_stop(self._after_context(self.pending).rstrip(_BROKEN))
        return text + self.held

    def _after_context(self, ids: list[int]) -> str:
        before = self.tokenizer.decode(self.context)
        both = self.tokenizer.decode(self.context + ids)
        return both[len(before) :] if both.startswith(before) else self.tokenizer.decode(ids)

    def _until_stop(self, text: str) -> str:
        if self.stopped or not text:
            return ""
        text = self.held + text.removeprefix(self.skip)
        self.skip = ""
        found = [(text.index(s) + len(s), text.index(s)) for s in self.stops if s in text]
        if found:  # the one that is complete first, however the text was cut into pieces
            self.stopped = True
            self.held = ""
            return text[: min(found)[1]]
        begun = (n for stop in self.stops for n in range(1, len(stop)) if text.endswith(stop[:n]))
        sure = len(text) - max(begun, default=0)
        self.held = text[sure:]
        return text[:sure]
