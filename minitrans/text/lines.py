"""Bytes to lines.

A line ends at LF or CRLF. CR alone ends lines only in a file that has no LF, and no other
character ever does: `str.splitlines` would also cut at U+0085 and U+2028, which occur inside
sentences, and so shift one side of a corpus against the other.
"""

import codecs
import io
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

from ..errors import InputError

BLOCK_BYTES = 1 << 16
LOOKAHEAD = 1 << 20  # characters without an LF after which a file is taken to have none
STANDARD_INPUT = "-"


def name_of(path: str | Path) -> str:
    return "standard input" if str(path) == STANDARD_INPUT else str(path)


def read_blocks(path: str | Path, encoding: str = "utf-8") -> Iterator[str]:
    """A file's text as it arrives, decompressed, with LF line ends and no byte-order mark."""
    from xopen import xopen

    piped, name = str(path) == STANDARD_INPUT, name_of(path)
    source: Any = sys.stdin.buffer if piped else path
    with failing_to_read(name):
        file = xopen(source, "rb", threads=0)
        with nullcontext() if piped else file:
            yield from with_lf_ends(_decoded(file, name, encoding))


@contextmanager
def failing_to_read(name: str) -> Iterator[None]:
    """Turn any library's error in reading a file into an `InputError`."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        cause = getattr(error, "strerror", None) or " ".join(str(error).split())
        raise InputError(f"cannot read {name}: {cause}") from None


def split_lines(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n")


def as_if_read(text: str) -> str:
    """Text in memory, as it would come from a file."""
    return "".join(with_lf_ends(iter([text])))


def lines_of_blocks(blocks: Iterable[str]) -> Iterator[list[str]]:
    """Yield the lines that have arrived so far: one as it is typed, or a block of a file."""
    unfinished: list[str] = []
    for text in blocks:
        *lines, rest = text.split("\n")
        if lines:
            lines[0] = "".join(unfinished) + lines[0]
            unfinished.clear()
            yield lines
        unfinished.append(rest)
    if last := "".join(unfinished):
        yield [last]


def _decoder(encoding: str) -> Any:
    """A byte-order mark overrules `encoding`, which may be any that Python knows."""
    import webencodings

    try:
        "".encode(encoding)
    except (LookupError, UnicodeError):
        raise InputError(f"--encoding {encoding} is not a known text encoding") from None
    codec = codecs.lookup(encoding)
    if codec.name.startswith("utf-32"):  # its mark starts like that of UTF-16
        return codec.incrementaldecoder()
    return webencodings.IncrementalDecoder(webencodings.Encoding(encoding, codec), "strict")


def _decoded(file: BinaryIO | io.BufferedIOBase, name: str, encoding: str) -> Iterator[str]:
    """The file's text, block by block, without waiting for a block to fill."""
    decoder, read, line = _decoder(encoding), getattr(file, "read1", file.read), 1
    fix = "name its encoding with --encoding, such as utf-16, cp1252 or gb18030"
    for number, block in enumerate(chain(iter(lambda: read(BLOCK_BYTES), b""), [b""])):
        # The decoder would hold back a typed first line that is shorter than a byte-order mark.
        typed = number == 0 and block[-1:] == b"\n" and len(block) < 3 and encoding == "utf-8"
        try:
            text = decoder.decode(block, final=typed or not block)
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):
                line += error.object[: error.start].count(b"\n")
            raise InputError(f"{name}, line {line}: not {encoding} text; {fix}") from None
        if "\0" in text:
            line += text.count("\n", 0, text.index("\0"))
            raise InputError(f"{name}, line {line}: a NUL, so not {encoding} text; {fix}")
        line += text.count("\n")
        yield text


def with_lf_ends(blocks: Iterator[str]) -> Iterator[str]:
    """The same text with every line end written as LF, and without a byte-order mark."""
    head = ""
    for block in blocks:
        head += block
        if "\n" in block or len(head) >= LOOKAHEAD:
            break
    cr_ends_lines = "\n" not in head[:LOOKAHEAD] and "\r" in head[:LOOKAHEAD].removesuffix("\r")
    held = ""  # a CR at the end of a block may be the first half of a CRLF
    for block in chain([head.removeprefix("\ufeff")], blocks):
        text = (held + block).replace("\r\n", "\n")
        held = "\r" if text.endswith("\r") else ""
        text = text.removesuffix("\r")
        yield text.replace("\r", "\n") if cr_ends_lines else text
    if held:
        yield "\n"
