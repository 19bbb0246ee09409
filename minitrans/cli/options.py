"""Arguments that several commands share, and their printing."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import minitrans

from ..errors import InputError

RunPath = Annotated[Path, Argument(metavar="RUN", help="A run folder.")]
Files = Annotated[
    list[Path],
    Argument(
        metavar="DATA...", help="Tables of pairs, two aligned files, or text; - is standard input."
    ),
]
Out = Annotated[Path, Option(metavar="RUN", help="The run folder to write.")]
Device = Annotated[str, Option(metavar="cpu|cuda", help="Where to compute.")]
Threads = Annotated[int | None, Option(help="Default: the available cores, up to 8.")]
Columns = Annotated[
    str | None,
    Option(
        metavar="A,B", help="The source and target columns, by name or number. 1+3,2 joins two."
    ),
]
Encoding = Annotated[str | None, Option(help="Of the input files. Default: the run's, or UTF-8.")]
Header = Annotated[
    bool | None,
    Option("--header/--no-header", help="Whether a table's first row names its columns."),
]
OwnModel = Annotated[
    str | None, Option("--model", metavar="FILE.py:Class", help="A class of model of your own.")
]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Beam = Annotated[int | None, Option(help="The beam width; 1 is greedy.")]
BatchSize = Annotated[int | None, Option(help="Sentences to decode at once.")]
Seed = Annotated[int | None, Option(help="Decides every random choice.")]
Set = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Any setting; may be repeated.")
]


def own_model(name: str | None) -> Any:
    """The class that --model names, if it was given."""
    if name is None:
        return None
    from ..runs.own import find_model

    return find_model(name)


def load_run(run: Path, model: str | None, device: str, threads: int | None) -> "minitrans.Trained":
    return minitrans.load(run, device, threads, model=own_model(model))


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
