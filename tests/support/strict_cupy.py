"""A stand-in for CuPy on NumPy that is at least as strict.

It never mixes with host arrays or turns into one silently, it has only the listed functions and
methods, reductions give 0-d arrays, and it counts the calls that would wait for a GPU.
"""

import numpy as np

from .cuda_shim import RawModule as RawModule

waits = 0


def _wait():
    global waits
    waits += 1


def _unwrap(value):
    if isinstance(value, ndarray):
        return value._values
    if isinstance(value, np.ndarray):
        raise TypeError("a host array was mixed with device arrays")
    if isinstance(value, tuple | list):
        return type(value)(map(_unwrap, value))
    return value


def _wrap(value):
    if isinstance(value, np.ndarray | np.generic):
        return ndarray(np.asarray(value))
    return type(value)(map(_wrap, value)) if isinstance(value, tuple | list) else value


def _on_device(function):
    def call(*arguments, **named):
        return _wrap(function(*_unwrap(arguments), **{k: _unwrap(v) for k, v in named.items()}))

    return call


def _index(key):
    for part in key if isinstance(key, tuple) else [key]:
        if isinstance(part, list):
            raise TypeError("a host list was used as an index")
        if isinstance(part, ndarray) and part.dtype == bool:
            _wait()
    return _unwrap(key)


class ndarray:
    __array_ufunc__ = None
    __hash__ = None

    def __init__(self, values):
        self._values = values

    def __array__(self, *_, **__):
        raise TypeError("implicit conversion to a NumPy array is not allowed")

    def __len__(self):
        return len(self._values)

    def __getitem__(self, key):
        return _wrap(self._values[_index(key)])

    def __setitem__(self, key, value):
        self._values[_index(key)] = _unwrap(value)

    def __iter__(self):
        return (self[i] for i in range(len(self)))


def _waiting(method):
    return lambda self: (_wait(), method(self._values))[1]


def _in_place(name):
    return lambda self, other: (getattr(self._values, name)(_unwrap(other)), self)[1]


for _name in ["shape", "dtype", "size", "ndim", "flags", "nbytes", "real", "imag", "T"]:
    setattr(ndarray, _name, property(lambda self, name=_name: _wrap(getattr(self._values, name))))
for _name in [
    "all",
    "any",
    "argmax",
    "astype",
    "copy",
    "cumsum",
    "fill",
    "max",
    "mean",
    "ravel",
    "repeat",
    "reshape",
    "sum",
    "swapaxes",
    "transpose",
    "__neg__",
    "__invert__",
    "__eq__",
    "__ne__",
    "__lt__",
    "__le__",
    "__gt__",
    "__ge__",
]:
    setattr(ndarray, _name, _on_device(getattr(np.ndarray, _name)))
for _name in [
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "matmul",
    "pow",
    "and",
    "or",
    "xor",
    "rshift",
]:
    for _form in (f"__{_name}__", f"__r{_name}__"):
        setattr(ndarray, _form, _on_device(getattr(np.ndarray, _form)))
    setattr(ndarray, f"__i{_name}__", _in_place(f"__i{_name}__"))
for _name, _method in {"get": np.array, "item": np.ndarray.item, "__bool__": bool}.items():
    setattr(ndarray, _name, _waiting(_method))
ndarray.__float__ = _waiting(float)

for _name in [
    "arange",
    "argsort",
    "ascontiguousarray",
    "broadcast_to",
    "concatenate",
    "empty",
    "empty_like",
    "exp",
    "eye",
    "full",
    "isfinite",
    "log",
    "maximum",
    "ones_like",
    "roll",
    "sqrt",
    "stack",
    "take_along_axis",
    "tanh",
    "where",
    "zeros",
    "zeros_like",
]:
    globals()[_name] = _on_device(getattr(np, _name))


class add:
    @staticmethod
    def at(into, index, values):
        if into.dtype.kind == "c":
            raise TypeError("add.at takes no complex numbers")
        np.add.at(*_unwrap((into, index, values)))


def asarray(values, dtype=None):
    if isinstance(values, ndarray):
        return ndarray(np.asarray(values._values, dtype))
    return ndarray(np.array(values, dtype, order="C"))


def is_available():
    return True


__name__ = "cupy"
