"""The errors that minitrans raises on purpose, and its notices. Each is printed as one line."""

import importlib
import sys
from typing import Any


class MinitransError(Exception):
    """A failure whose message names the cause."""


class InputError(MinitransError, ValueError):
    """A file, setting or argument that cannot be used."""


class DivergenceError(MinitransError, ArithmeticError):
    """Training met a loss or gradient that is not finite."""


def require_extra(module: str, extra: str, purpose: str = "this") -> Any:
    """Import a module that comes with one of the package's extras."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise InputError(
            f"{purpose} needs {module}: install minitrans with its {extra} extra"
        ) from None


def notice(text: str) -> None:
    """Tell the user something that is no error, on standard error."""
    print(f"notice: {text}", file=sys.stderr, flush=True)
