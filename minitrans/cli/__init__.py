"""The command line: argument parsing and printing. Each command imports what it needs."""

import io
import os
import sys
from typing import Any

import typer

from ..errors import MinitransError
from .studying import bench, compare, exercises, explain, gradcheck, inspect
from .training import demo, export, importers, train
from .using import evaluate, generate, score, translate

app = typer.Typer(
    help="Train, run and study tiny sequence models whose gradients are written by hand.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
_USING: list[Any] = [demo, train, translate, generate, evaluate, score]
_STUDYING: list[Any] = [gradcheck, exercises, explain, inspect, compare]
for command in *_USING, *_STUDYING, export, bench:
    app.command()(command)
app.add_typer(importers, name="import")


def main(arguments: list[str] | None = None) -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="replace")
    try:
        app(arguments, prog_name="minitrans")
    except MinitransError as error:
        sys.exit(f"error: {error}")
    except MemoryError:
        sys.exit("error: out of memory; use a smaller model, batch or beam")
    except OSError as error:
        place = f"{os.fsdecode(error.filename)}: " if error.filename else ""
        sys.exit(f"error: {place}{error.strerror or error}")
