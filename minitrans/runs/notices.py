"""What the user must hear of: text that a model does not know, and outputs that were cut."""

from collections.abc import Sequence

from ..errors import notice
from ..text.codec import Codec
from ..text.unknown import Unknown


def unknown_in_sources(codec: Codec, sources: Sequence[str]) -> Unknown:
    """To a model that copies words, new ones are what it is for."""
    return codec.unknown_sources([] if codec.copy and codec.in_words else sources)


def unknown_in_pairs(codec: Codec, pairs: Sequence[tuple[str, str]]) -> tuple[Unknown, Unknown]:
    """In the sources and in the targets."""
    sources, targets = [source for source, _ in pairs], [target.strip() for _, target in pairs]
    return unknown_in_sources(codec, sources), codec.unknown_targets(targets, sources)


def report(unknown: Unknown, where: str) -> Unknown:
    if unknown:
        notice(unknown.message(where))
    return unknown


def report_capped(count: int, remedy: str = "--set max_length=TOKENS") -> int:
    if count:
        outputs = "1 output was" if count == 1 else f"{count:,} outputs were"
        notice(f"{outputs} cut at the length cap; {remedy} raises it")
    return count
