"""Bytes to lines.

A line ends at LF or CRLF. CR alone ends lines only in a file that has no LF, and no other
character ever does: `str.splitlines` would also cut at U+0085 and U+2028, which occur inside
sentences, and so shift one side of a corpus against the other.
"""

import codecs
import io
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import BinaryIO

from ..errors import InputError

BLOCK_BYTES = 1 << 16
LOOKAHEAD = 1 << 20  # characters without an LF after which a file is taken to have none


def read_text(path: str | Path, encoding: str = "utf-8") -> str:
    """The whole file, with LF line ends and no byte-order mark."""
    try:
        with open(path, "rb") as file:
            text = "".join(_with_lf_ends(_decoded(file, str(path), encoding)))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if not text or text.isspace():
        raise InputError(f"{path} is empty")
    return text


def read_lines(path: str | Path, encoding: str = "utf-8") -> list[str]:
    """Every line of the file, blank ones included, without its line end."""
    return read_text(path, encoding).removesuffix("\n").split("\n")


def stream_lines(
    binary_file: BinaryIO | io.BufferedIOBase, name: str, encoding: str = "utf-8"
) -> Iterator[list[str]]:
    """Yield the lines that have arrived so far: one as it is typed, or a block of a file."""
    unfinished: list[str] = []
    for text in _with_lf_ends(_decoded(binary_file, name, encoding)):
        *lines, rest = text.split("\n")
        if lines:
            lines[0] = "".join(unfinished) + lines[0]
            unfinished.clear()
            yield lines
        unfinished.append(rest)
    if last := "".join(unfinished):
        yield [last]


def _decoded(file: BinaryIO | io.BufferedIOBase, name: str, encoding: str) -> Iterator[str]:
    """The file's text, block by block, without waiting for a block to fill."""
    try:
        "".encode(encoding)
    except (LookupError, UnicodeError):
        raise InputError(f"--encoding {encoding} is not a known text encoding") from None
    decoder = codecs.getincrementaldecoder(encoding)()
    read = getattr(file, "read1", file.read)
    fix = "name its encoding with --encoding, such as utf-16, cp1252 or gb18030"
    line, at_start, at_end = 1, True, False
    while not at_end:
        block = read(BLOCK_BYTES)
        at_end = not block
        try:
            text = decoder.decode(block, final=at_end)
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):
                line += error.object[: error.start].count(b"\n")
            raise InputError(f"{name}, line {line}: not {encoding} text; {fix}") from None
        if "\0" in text:
            line += text.count("\n", 0, text.index("\0"))
            raise InputError(f"{name}, line {line}: a NUL, so not {encoding} text; {fix}")
        line += text.count("\n")
        if text:
            yield text.removeprefix("\ufeff") if at_start else text
            at_start = False


def _with_lf_ends(blocks: Iterator[str]) -> Iterator[str]:
    """The same text with every line end written as LF."""
    head = ""
    for block in blocks:
        head += block
        if "\n" in block or len(head) >= LOOKAHEAD:
            break
    cr_ends_lines = "\n" not in head[:LOOKAHEAD] and "\r" in head[:LOOKAHEAD].removesuffix("\r")
    held = ""  # a CR at the end of a block may be the first half of a CRLF
    for block in chain([head], blocks):
        text = (held + block).replace("\r\n", "\n")
        held = "\r" if text.endswith("\r") else ""
        text = text.removesuffix("\r")
        yield text.replace("\r", "\n") if cr_ends_lines else text
    if held:
        yield "\n"
