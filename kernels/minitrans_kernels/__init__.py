"""Fused float32 stand-ins for the hot ops of minitrans.

A kernel has the name and the arguments of its op. It trusts them: the op has checked shapes and
ids, and passes only C-contiguous float32 arrays.
"""

from collections.abc import Callable
from inspect import isfunction
from types import ModuleType
from typing import Any


def public_functions(*modules: ModuleType) -> dict[str, Callable[..., Any]]:
    return {
        name: function
        for module in modules
        for name, function in vars(module).items()
        if isfunction(function) and function.__module__ == module.__name__ and name[0] != "_"
    }
