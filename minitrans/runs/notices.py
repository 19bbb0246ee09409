"""What the user must hear of: text that a model does not know, and outputs that were cut."""

from collections.abc import Sequence
from dataclasses import replace

from ..errors import notice
from ..text.codec import Codec
from ..text.unknown import Unknown


def unknown_in_sources(codec: Codec, sources: Sequence[str]) -> Unknown:
    """To a model that copies words, new ones are what it is for."""
    return codec.unknown_sources([] if codec.copy and codec.in_words else sources)


def report(unknown: Unknown, where: str) -> Unknown:
    if unknown:
        notice(unknown.message(where))
    return unknown


def report_capped(count: int, remedy: str = "--set max_length=TOKENS") -> None:
    if count:
        outputs = "1 output was" if count == 1 else f"{count:,} outputs were"
        notice(f"{outputs} cut at the length cap; {remedy} raises it")


class Tally:
    """For input that streams: each is reported when it first comes, and in all if more follows."""

    def __init__(self) -> None:
        self.unknown = Unknown.of([])
        self.capped = 0
        self.told_unknown = 0
        self.told_capped = 0

    def add(self, unknown: Unknown, capped: int) -> None:
        self.unknown = replace(self.unknown + unknown, nats=unknown.nats[:0])  # it must not grow
        self.capped += capped
        if not self.told_unknown:
            self.told_unknown = report(self.unknown, "the input").count
        if not self.told_capped:
            report_capped(self.capped)
            self.told_capped = self.capped

    def finish(self) -> None:
        if self.unknown.count > self.told_unknown:
            report(self.unknown, "in all, the input")
        if self.capped > self.told_capped:
            report_capped(self.capped)
