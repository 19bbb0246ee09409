"""A command overwrites only a file of the kind that it writes, recognised by its first bytes."""

import os
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..errors import InputError

_STARTS = {
    "page": rb"<!doctype html>(<[^<>]*>)*<title>([^<>]* \xc2\xb7 )?minitrans</title>",
    "table of predictions": rb"\xef\xbb\xbfsource\treference\toutput\tscore(\tprobability)?\n",
}


def check_output(path: str | Path | None, kind: str, data: Any = None) -> None:
    """Refuse a path that holds anything but a `kind` that minitrans wrote, or holds `data`."""
    if path is not None and os.path.isdir(path):
        raise InputError(f"{path} is a folder: name a file for the {kind}")
    if path is None or not os.path.isfile(path) or not os.path.getsize(path):
        return
    if any(_reads(part, path) for part in (data if isinstance(data, list | tuple) else [data])):
        raise InputError(f"{path} holds the data: name another file for the {kind}")
    with open(path, "rb") as file:
        if not re.match(_STARTS[kind], file.read(4096)):
            raise InputError(f"{path} is no {kind} that minitrans wrote: name another file")


def _reads(data: Any, path: str | Path) -> bool:
    """`data` may be a file's name, a folder's, "-" for standard input, or an open file."""
    is_name = isinstance(data, str | os.PathLike)
    with suppress(AttributeError, OSError, ValueError):  # data in memory has no file
        if is_name and str(data) != "-":
            files = [Path(data), *Path(data).rglob("*")]
            return any(file.is_file() and file.samefile(path) for file in files)
        return os.path.samestat(os.fstat((sys.stdin if is_name else data).fileno()), os.stat(path))
    return False
