"""The CPU kernels, in Numba. Importing this package compiles them or loads them from the cache."""

from inspect import isfunction

from . import attention, ctc, elementwise, gru, linear, logits, norm, optimizer

KERNELS = {
    name: function
    for module in (attention, ctc, elementwise, gru, linear, logits, norm, optimizer)
    for name, function in vars(module).items()
    if isfunction(function) and function.__module__ == module.__name__ and name[0] != "_"
}
