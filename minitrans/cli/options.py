"""Arguments that several commands share, and their printing."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from ..errors import InputError

RunPath = Annotated[Path, Argument(metavar="RUN", help="A run folder.")]
Files = Annotated[
    list[Path],
    Argument(metavar="DATA...", help="A table of pairs, two aligned files, or one text file."),
]
Out = Annotated[Path, Option(metavar="RUN", help="The run folder to write.")]
Device = Annotated[str, Option(metavar="cpu|cuda", help="Where to compute.")]
Threads = Annotated[int | None, Option(help="Default: the available cores, up to 8.")]
Columns = Annotated[
    str | None, Option(metavar="A,B", help="The source and target columns, by name or number.")
]
Encoding = Annotated[str, Option(help="Of the input files.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Beam = Annotated[int | None, Option(help="The beam width; 1 is greedy.")]
BatchSize = Annotated[int, Option(help="Sentences to decode at once.")]
Seed = Annotated[int | None, Option(help="Decides every random choice.")]
Set = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Any setting; may be repeated.")
]


def gather(assignments: list[str] | None, **options: Any) -> dict[str, Any]:
    """The `--set` values, and then the options that were given."""
    values: dict[str, Any] = {}
    for assignment in assignments or []:
        name, equals, value = assignment.partition("=")
        if not equals:
            raise InputError(f"--set takes KEY=VALUE, not {assignment}")
        values[name.strip().replace("-", "_")] = value.strip()
    return values | {name: value for name, value in options.items() if value is not None}


def print_json(value: Any) -> None:
    print(json.dumps(value, ensure_ascii=False))


def print_fields(fields: Mapping[str, Any]) -> None:
    for name, value in fields.items():
        if value is not None:
            print(f"{name:16}{value:.4f}" if isinstance(value, float) else f"{name:16}{value}")
