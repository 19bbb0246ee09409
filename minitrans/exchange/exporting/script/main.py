"""run.py: its command line."""

import argparse
import codecs
import signal
import sys
from collections.abc import Iterator
from typing import Any

from .tokens import read_json


def load() -> Any:
    """The model, as a function from a list of lines to a list of outputs."""
    settings, named = read_json("settings.json"), globals()
    saved = (name and read_json(name) for name in (settings["source"], settings["target"]))
    source, target = (vocabulary and named[vocabulary["class"]](vocabulary) for vocabulary in saved)
    return named[settings["task"]](settings, source, target, named[settings["search"]])


def arriving() -> Iterator[list[str]]:
    """The lines that have come so far: one as it is typed, or a block of a file."""
    decoder, rest, has_lf = codecs.getincrementaldecoder("utf-8-sig")(), "", False
    stream: Any = sys.stdin.buffer
    while block := stream.read1(1 << 18):
        *lines, rest = (rest + decoder.decode(block)).split("\n")
        if lines:
            has_lf = True
            yield [line.removesuffix("\r") for line in lines]
    if rest := rest + decoder.decode(b"", True):
        yield rest.removesuffix("\r").split("\n" if has_lf else "\r")


def sources(table: dict[str, Any]) -> Iterator[list[str]]:
    """A line with all the columns of the table that the model learnt from gives its source's."""
    columns, width, names = table["columns"], table["width"], table["names"]
    for number, lines in enumerate(arriving()):
        top = [cell.strip().casefold() for cell in lines[0].split("\t")]
        if number == 0 and names and set(names) <= set(top):  # a header
            columns, width, lines = [top.index(name) for name in names[:-1]], len(top), lines[1:]
        rows = (line.split("\t") for line in lines)
        yield [
            "\t".join([row[i] for i in columns] if columns and len(row) == width else row)
            for row in rows
        ]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--max-tokens", type=int, help="the most tokens to write for a line")
    most = parser.parse_args().max_tokens
    model, number, refused = load(), 0, False
    if most is not None:
        model.settings["max_tokens"] = (
            min(most, model.settings["max_tokens"]) if model.source else most
        )
    if hasattr(signal, "SIGPIPE"):  # end quietly when the output's reader does
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        for lines in sources(model.settings["table"]):
            for result in model(lines):
                number += 1
                if isinstance(result, ValueError):
                    print(f"error: line {number} {result}", file=sys.stderr)
                    result, refused = "", True
                sys.stdout.buffer.write(f"{result}\n".encode("utf-8", "replace"))
            sys.stdout.buffer.flush()
    except UnicodeDecodeError:
        sys.exit("error: standard input is not UTF-8")
    sys.exit(int(refused))
