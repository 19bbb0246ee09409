"""Arguments that several commands share, and their printing."""

import importlib.util
import json
import sys
import zlib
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
    """The class in "FILE.py:Class". The file is run as a module, and may import its neighbours."""
    if name is None:
        return None
    file, _, class_name = name.rpartition(":")
    path = Path(file).resolve()
    if path.suffix != ".py" or not class_name.isidentifier():
        raise InputError(f"--model takes FILE.py:Class, not {name}")
    if not path.is_file():
        raise InputError(f"--model names {file}, which is no file")
    module_name = f"own_{path.stem}_{zlib.crc32(path.read_bytes()):08x}".replace(".", "_")
    if module_name not in sys.modules:  # pickle finds a class through its module
        spec: Any = importlib.util.spec_from_file_location(module_name, path)
        module = sys.modules[module_name] = importlib.util.module_from_spec(spec)
        sys.path.append(str(path.parent))
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[module_name]
            raise
    if not hasattr(sys.modules[module_name], class_name):
        raise InputError(f"{file} has no class {class_name}")
    return getattr(sys.modules[module_name], class_name)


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
