"""The command line: argument parsing and printing. Each command imports what it needs."""

import io
import os
import sys

import typer

from ..errors import MinitransError
from . import bench, checking, exchange, studying, training, using

app = typer.Typer(
    help="Train, run and study tiny sequence models whose gradients are written by hand.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for group in (training, using, checking, studying, exchange, bench):
    for command in group.COMMANDS:
        app.command()(command)
app.add_typer(exchange.importers, name="import")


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
