"""`@op`: check an op's arguments in the same way on every back end, then pick its kernel."""

import inspect
from collections.abc import Callable, Iterator
from functools import lru_cache, partial, wraps
from typing import Any, cast

import numpy as np

from ..backend import Ids, kernels_for, kernels_on, load_device
from ..errors import InputError

OPS: dict[str, Callable[..., Any]] = {}
_DTYPES = (np.float32, np.float64, np.complex128)


def op[Function: Callable[..., Any]](
    check: Callable[..., None] | None = None, **shapes: str
) -> Callable[[Function], Function]:
    """Declare the shape of each real array, as in `x="n i", weight="i o", bias="o?"`.

    Equal letters are equal sizes, "..." is any one shape, and "?" allows None. An argument with
    a starred letter is a tuple of arrays, and that size may differ from one to the next. The arrays
    must share a dtype and a device. `check` is given all the arguments, and tests the others.

    If the class of an array or of the `index` has a `record_op`, that is called in the op's place.
    """

    def decorate(function: Function) -> Function:
        name, signature = function.__name__, inspect.signature(function)
        count = len(signature.parameters)
        defaults = function.__defaults__ or ()
        places = [list(signature.parameters).index(argument) for argument in shapes]
        index = list(signature.parameters).index("index") if "index" in signature.parameters else 0
        tuples = any("*" in declared for declared in shapes.values())

        @lru_cache(maxsize=1024)
        def choose(kernels: bool, *arrays: Any) -> Callable[..., Any]:
            found = list(_spelt_out(name, shapes, arrays))
            given = [array for _, _, array in found if array]
            _check_arrays(name, found)
            for _, _, kind, _ in given:
                if hasattr(kind, "record_op"):
                    return partial(kind.record_op, name)
            _, dtype, kind, _ = given[0]
            if kernels and dtype == np.float32 and all(contiguous for *_, contiguous in given):
                xp = load_device("cpu" if issubclass(kind, np.ndarray) else "cuda")
                return kernels_for(xp).get(name, function)
            return function

        @wraps(function)
        def checked(*arguments: Any, **named: Any) -> Any:
            if not named and count - len(defaults) <= len(arguments) < count:
                arguments += defaults[len(arguments) - count :]
            if named or len(arguments) != count:
                bound = signature.bind(*arguments, **named)
                bound.apply_defaults()
                arguments = bound.args
            try:
                arrays: list[Any] = [
                    None if (a := arguments[i]) is None
                    else tuple(map(_describe, a)) if tuples and type(a) is tuple
                    else (a.shape, a.dtype, type(a), a.flags.c_contiguous)
                    for i in places
                ]  # fmt: skip
            except AttributeError:
                raise InputError(f"{name}: {', '.join(shapes)} must be arrays") from None
            chosen = choose(kernels_on.get(), *arrays)
            if check:
                check(*arguments)
            if index and hasattr(arguments[index], "record_op"):
                return arguments[index].record_op(name, *arguments)
            return chosen(*arguments)

        OPS[name] = checked
        return cast(Function, checked)

    return decorate


def _describe(x: Any) -> Any:
    return None if x is None else (x.shape, x.dtype, type(x), x.flags.c_contiguous)


def _spelt_out(
    name: str, shapes: dict[str, str], arrays: tuple[Any, ...]
) -> Iterator[tuple[str, str, Any]]:
    """The name, declared shape and description of each array, with those of a tuple one by one."""
    counts = set()
    for (argument, declared), array in zip(shapes.items(), arrays, strict=True):
        if "*" not in declared:
            yield argument, declared, array
            continue
        is_tuple = array and not any(isinstance(part, bool) for part in array)
        counts.add(len(array or ()))
        require(is_tuple and len(counts) == 1, f"{name}: {argument} must be a tuple, one for each")
        for i, item in enumerate(array):
            yield f"{argument}[{i}]", declared.replace("*", str(i)), item


def _check_arrays(name: str, arrays: list[tuple[str, str, Any]]) -> None:
    sizes: dict[str, Any] = {}
    devices: dict[bool, str] = {}  # the first argument on the host, and the first that is not
    first = None
    for argument, declared, array in arrays:
        if array is None:
            if declared.endswith("?"):
                continue
            raise InputError(f"{name}: {argument} is None; a layer needs initialize() first")
        shape, dtype, kind, _ = array
        first = first or (argument, dtype)
        if dtype not in _DTYPES:
            raise InputError(f"{name}: {argument} is {dtype}, but must be float32 or float64")
        if dtype != first[1]:
            raise InputError(f"{name}: {argument} is {dtype}, but {first[0]} is {first[1]}")
        if not hasattr(kind, "record_op"):  # a symbol belongs to no device
            on_host = issubclass(kind, np.ndarray)
            if other := devices.get(not on_host):
                raise InputError(f"{name}: {argument} and {other} are on different devices")
            devices.setdefault(on_host, argument)
        letters = declared.rstrip("?").split()
        found = (shape,) if letters == ["..."] else shape
        wanted = ", ".join(str(sizes.get(letter, letter)) for letter in letters)
        if len(found) != len(letters) or any(
            sizes.setdefault(letter, size) != size
            for letter, size in zip(letters, found, strict=True)
        ):
            wanted = wanted if letters == ["..."] else f"({wanted})"
            message = f"{name}: {argument} has shape {shape}, but must have {wanted}"
            if argument == "x" and len(found) > len(letters) == 2:
                message += ": give a row for each token, with x.reshape(-1, x.shape[-1])"
            raise InputError(message)


def check_ids(ids: Ids, size: int, count: int | None = None, lowest: int = 0) -> None:
    """`ids` is a host vector of `count` integers from `lowest` to `size` - 1."""
    if hasattr(ids, "record_op"):  # they are checked when the record is run
        return
    if hasattr(ids, "record_call"):  # a GPU's replayed step repeats this as one call
        ids.record_call(check_ids, ids, size, count, lowest)
        return
    if not isinstance(ids, np.ndarray) or ids.dtype.kind not in "iu" or ids.ndim != 1:
        raise InputError("ids must be a one-dimensional NumPy array of integers")
    if count is not None and len(ids) != count:
        raise InputError(f"there are {len(ids)} ids for {count} rows")
    if len(ids):
        for extreme in (ids[ids.argmin()], ids[ids.argmax()]):  # quicker than min and max
            if not lowest <= extreme < size:
                raise InputError(f"id {extreme} is outside the range 0 to {size - 1}")


def require(condition: object, message: str) -> None:
    if not condition:
        raise InputError(message)
