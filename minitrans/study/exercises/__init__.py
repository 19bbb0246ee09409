"""A short course of backward passes to fill in. Its files are in `course/`."""

import os
from importlib.resources import files
from pathlib import Path

from ...errors import InputError, notice


def exercises(folder: str | os.PathLike[str]) -> Path:
    """Write the course into a folder. A file that is there already is left as it is."""
    folder = Path(folder).expanduser()
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file: give a folder for the exercises")
    folder.mkdir(parents=True, exist_ok=True)
    kept = []
    for source in files(__name__).joinpath("course").iterdir():
        if source.is_file():
            try:
                with open(folder / source.name, "xb") as target:
                    target.write(source.read_bytes())
            except FileExistsError:
                kept.append(source.name)
    if kept:
        notice(f"kept as they are: {', '.join(sorted(kept))}. Delete one to get it afresh")
    return folder
