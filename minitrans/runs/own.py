"""A class of model from the user's own file. Only the user ever names one: no run folder does."""

import importlib.util
import sys
import zlib
from pathlib import Path
from typing import Any

from ..errors import InputError


def find_model(name: str) -> Any:
    """The class in "FILE.py:Class". The file is run as a module, and may import its neighbours."""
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
