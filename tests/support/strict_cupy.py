"""A stand-in for CuPy on NumPy that is at least as strict.

It never mixes with host arrays or turns into one silently, it has only the listed functions and
methods, reductions give 0-d arrays, and it counts the calls that would wait for a GPU. During a
capture it refuses those, uploads and its own matrix products, and only records the rest.
"""

from types import SimpleNamespace

import numpy as np

from . import strict_streams as cuda
from .cuda_shim import RawModule as RawModule


def _unwrap(value):
    if isinstance(value, ndarray):
        return cuda.used(value)
    if isinstance(value, np.ndarray):
        raise TypeError("a host array was mixed with device arrays")
    if isinstance(value, tuple | list):
        return type(value)(map(_unwrap, value))
    return value


def _arrays(values):
    for value in values:
        if isinstance(value, ndarray):
            yield value
        elif isinstance(value, tuple | list):
            yield from _arrays(value)


def _result(compute, inputs, name):
    """A view of the first input, a new array, or no array at all."""
    with np.errstate(**({"all": "ignore"} if cuda.state.graph else {})):
        found = compute()
    if isinstance(found, list):  # of views
        return [ndarray(part, inputs[0]._owner) for part in found]
    if not isinstance(found, np.ndarray | np.generic):
        return found
    found = np.asarray(found)
    if inputs and np.may_share_memory(found, inputs[0]._values):
        return ndarray(found, inputs[0]._owner)
    if cuda.state.graph is None:
        return ndarray(found)
    if name in ("__matmul__", "__rmatmul__", "argsort") or len(inputs) > 8:
        cuda.refuse_in_capture(f"CuPy's {name}")
    values, owner = cuda.allocate(found.shape, found.dtype)
    if not name.startswith("empty"):
        cuda.submit(
            name, lambda: np.copyto(values, compute()), [x._values for x in inputs], [values]
        )
    return ndarray(values, owner)


def _on_device(function, name=None):
    def call(*arguments, **named):
        values, options = _unwrap(arguments), {k: _unwrap(v) for k, v in named.items()}
        inputs = list(_arrays(arguments))
        return _result(lambda: function(*values, **options), inputs, name or function.__name__)

    return call


def _in_place(function):
    def call(self, *arguments):
        values = _unwrap((self, *arguments))
        reads = [x._values for x in _arrays(arguments)]
        cuda.submit(function.__name__, lambda: function(*values), reads, values[:1])
        return self

    return call


def _index(key):
    for part in key if isinstance(key, tuple) else [key]:
        if isinstance(part, list):
            raise TypeError("a host list was used as an index")
        if isinstance(part, ndarray) and part.dtype == bool:
            cuda.wait()
    return key


class ndarray:
    __array_ufunc__ = None
    __hash__ = None

    def __init__(self, values, owner=None):
        self._values, self._owner = values, owner or cuda.Owner()

    @property
    def data(self):
        cuda.used(self)
        return cuda.MemoryPointer(
            SimpleNamespace(ptr=self._values.ctypes.data, size=self.nbytes), 0
        )

    def __array__(self, *_, **__):
        raise TypeError("implicit conversion to a NumPy array is not allowed")

    def __len__(self):
        return len(self._values)

    def __getitem__(self, key):
        key = _index(key) if isinstance(key, tuple) else (_index(key),)
        if not any(part is ... for part in key):
            key = (*key, ...)  # so that one number is a view too
        return _on_device(np.ndarray.__getitem__)(self, key)

    def __setitem__(self, key, value):
        _in_place(np.ndarray.__setitem__)(self, _index(key), value)

    def __iter__(self):
        return (self[i] for i in range(len(self)))


def _waiting(method):
    return lambda self: (cuda.wait(), method(self._values))[1]


for _name in ["shape", "dtype", "size", "ndim", "flags", "nbytes"]:
    setattr(ndarray, _name, property(lambda self, name=_name: getattr(self._values, name)))
for _name in ["real", "imag", "T"]:
    setattr(ndarray, _name, property(_on_device(getattr(np.ndarray, _name).__get__)))
ndarray.fill = _in_place(np.ndarray.fill)
for _name in [
    "all",
    "any",
    "argmax",
    "astype",
    "copy",
    "cumsum",
    "max",
    "mean",
    "ravel",
    "repeat",
    "reshape",
    "sum",
    "swapaxes",
    "transpose",
    "view",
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
    setattr(ndarray, f"__i{_name}__", _in_place(getattr(np.ndarray, f"__i{_name}__")))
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
    "split",
    "sqrt",
    "stack",
    "take_along_axis",
    "tanh",
    "where",
    "zeros",
    "zeros_like",
]:
    globals()[_name] = _on_device(getattr(np, _name))


maximum.at = _in_place(np.maximum.at)  # noqa: F821


class add:
    def __new__(cls, a, b, out):
        return _in_place(np.copyto)(out, a + b)

    @staticmethod
    def at(into, index, values):
        if into.dtype.kind == "c":
            raise TypeError("add.at takes no complex numbers")
        _in_place(np.add.at)(into, index, values)


def asarray(values, dtype=None):
    if isinstance(values, ndarray):
        return _on_device(np.asarray)(values, dtype)
    cuda.refuse_in_capture("an upload")
    return ndarray(np.array(values, dtype, order="C"))


def get_default_memory_pool():
    return cuda.MemoryPool()


def is_available():
    return True


__name__ = "cupy"
