"""The CPU kernels, in Numba. Importing this package compiles them or loads them from the cache."""

from . import attention, ctc, elementwise, linear, logits, norm, optimizer

KERNELS = {
    name: function
    for module in (attention, ctc, elementwise, linear, logits, norm, optimizer)
    for name, function in vars(module).items()
    if getattr(function, "__module__", None) == module.__name__ and not name.startswith("_")
}
