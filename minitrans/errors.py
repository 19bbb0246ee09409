"""The errors that minitrans raises on purpose, and its notices. Each is printed as one line."""

import sys


class MinitransError(Exception):
    """A failure whose message names the cause."""


class InputError(MinitransError, ValueError):
    """A file, setting or argument that cannot be used."""


class DivergenceError(MinitransError, ArithmeticError):
    """Training met a loss or gradient that is not finite."""


def notice(text: str) -> None:
    """Tell the user something that is no error, on standard error."""
    print(f"notice: {text}", file=sys.stderr, flush=True)
