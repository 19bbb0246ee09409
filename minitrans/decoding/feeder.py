"""What a search needs of a model: the logits that follow the tokens so far."""

import numpy as np

from ..backend import Array, Ids


class Feeder:
    """Gives the logits that follow what it has been fed.

    `window` is for a language model that was trained on that many positions: when they are used
    up, it starts again from the latest half, or three quarters of a longer prompt. A prompt goes in
    `part` tokens at a time.
    """

    def __init__(self, window: int | None, part: int = 512) -> None:
        self.window, self.part, self.position = window, part, 0
        self.recent: Ids = None  # (rows, position), kept only with a window

    def feed(self, tokens: Ids) -> Array:
        """(rows, count) ids -> (rows, vocabulary) logits for the token after them"""
        if self.window is not None:
            self.recent = (
                tokens if self.recent is None else np.concatenate([self.recent, tokens], 1)
            )
            if self.recent.shape[1] > self.window:
                keep = max(min(tokens.shape[1], self.window * 3 // 4), self.window // 2, 1)
                tokens = self.recent = self.recent[:, -keep:]
                self.position = 0
                self._restart()
        for first in range(0, tokens.shape[1], self.part):
            part = tokens[:, first : first + self.part]
            logits = self._advance(part)
            self.position += part.shape[1]
        return logits

    def select(self, rows: Ids) -> None:
        """Go on with these rows, in this order. A row may be taken more than once."""
        if self.recent is not None:
            self.recent = self.recent[rows]

    def _restart(self) -> None:
        """Forget the tokens so far."""
        raise NotImplementedError

    def _advance(self, tokens: Ids) -> Array:
        """The logits after these tokens, which start at `position`."""
        raise NotImplementedError
