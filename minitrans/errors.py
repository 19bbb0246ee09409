"""The errors that minitrans raises on purpose. The command line prints each as one line."""


class MinitransError(Exception):
    """A failure whose message names the cause."""


class InputError(MinitransError, ValueError):
    """A file, setting or argument that cannot be used."""


class DivergenceError(MinitransError, ArithmeticError):
    """Training met a loss or gradient that is not finite."""
