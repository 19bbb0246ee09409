"""How a plain pass is joined to its faster twin. The twins are in `fusions.py`."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any, cast

FUSIONS: dict[Callable[..., Any], Callable[..., Any]] = {}  # the twin of each fusable function


def fusable[Function: Callable[..., Any]](plain: Function) -> Function:
    """A twin may run in this function's place, and gives the same result up to rounding."""

    @wraps(plain)
    def either(*arguments: Any, **named: Any) -> Any:
        twin = FUSIONS.get(either)
        result = twin(*arguments, **named) if twin else None
        return plain(*arguments, **named) if result is None else result

    return cast(Function, either)


def fuses(function: Callable[..., Any]) -> Callable[[Any], Any]:
    """This is the twin of that fusable function. Where it does not apply, it returns None."""
    return partial(FUSIONS.setdefault, function)
