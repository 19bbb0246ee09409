"""The Python values that a graph takes for constants, so that a change to one is seen at once."""

import gc
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from ...layers import Layer, Tensors

_LIBRARIES = {"minitrans", "minitrans_kernels", "numpy", "cupy", *sys.stdlib_module_names}
_OPAQUE = int | float | str | ModuleType  # values that cannot change, and whole libraries


class Constants:
    """All that the roots lead to: attributes, items, and the variables that a user's code names.

    A graph reads device arrays as they are when it runs, so their contents are left out.
    """

    def __init__(self, *roots: object, device_array: type) -> None:
        self.has_user_code = False
        self._holders: list[object] = []
        self._arrays: list[np.ndarray] = []
        self._variables: list[tuple[dict[str, Any], str]] = []  # a module's namespace, and a name
        seen: dict[int, object] = {}
        waiting = list(roots)
        while waiting:
            x = waiting.pop()
            if id(x) not in seen and not isinstance(x, device_array | _OPAQUE):
                seen[id(x)] = x
                waiting += self._follow(x)
        self._then = self._now()

    def unchanged(self) -> bool:
        try:
            return self._now() == self._then
        except (TypeError, ValueError):  # an array was replaced, and has no single truth value
            return False

    def _now(self) -> list[object]:
        variables = [namespace.get(name) for namespace, name in self._variables]
        return [gc.get_referents(*self._holders), variables, [x.tobytes() for x in self._arrays]]

    def _follow(self, x: Any) -> list[object]:
        """Watch x, and return what it leads to."""
        if isinstance(x, np.ndarray):
            self._arrays.append(x)
            return []
        if isinstance(x, Tensors):  # views of a device array, which their parameters hold too
            return []
        if isinstance(x, FunctionType):
            return self._follow_function(x)
        if isinstance(x, type) and not (issubclass(x, Layer) or _is_users(x.__module__)):
            return []
        # Python makes this dict at its first use, which must not count as a change.
        getattr(x, "__annotations__" if isinstance(x, type) else "__dict__", None)
        if not isinstance(x, tuple | slice | frozenset):
            self._holders.append(x)
        return gc.get_referents(x)

    def _follow_function(self, function: FunctionType) -> list[object]:
        if not _is_users(function.__globals__.get("__name__", "")):
            return [getattr(function, "__wrapped__", None)]
        self.has_user_code = True
        names, values = set(_names(function.__code__)), []
        namespaces = [function.__globals__]
        for namespace in namespaces:  # it grows by the user's modules, for `settings.temperature`
            for name in names & namespace.keys():
                self._variables.append((namespace, name))
                values.append(value := namespace[name])
                is_module = isinstance(value, ModuleType) and _is_users(value.__name__)
                if is_module and all(vars(value) is not known for known in namespaces):
                    namespaces.append(vars(value))
        return [*values, function.__closure__, function.__defaults__, function.__kwdefaults__]


def _is_users(module: str) -> bool:
    return module.partition(".")[0] not in _LIBRARIES


def _names(code: CodeType) -> Iterator[str]:
    """The globals and attributes that the code names, with those of functions inside it."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
