"""Fused float32 stand-ins for the hot ops of minitrans.

A kernel has the name and the arguments of its op. It trusts them: the op has checked shapes and
ids, and passes only C-contiguous float32 arrays.
"""

from collections.abc import Callable
from contextvars import ContextVar
from inspect import isfunction
from types import ModuleType
from typing import Any

cpu_tf32 = ContextVar("cpu_tf32", default=False)  # whether the CPU's products may round to 16 bits


def public_functions(*modules: ModuleType) -> dict[str, Callable[..., Any]]:
    return {
        name: function
        for module in modules
        for name, function in vars(module).items()
        if isfunction(function) and function.__module__ == module.__name__ and name[0] != "_"
    }
