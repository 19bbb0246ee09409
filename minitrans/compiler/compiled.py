"""Recording a model takes longer than translating a sentence, so its programs are cached."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from operator import attrgetter, is_
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from .. import ops
from ..backend import Array
from ..layers import Layer
from .plan import DecodingPlan, is_foreign
from .record import UnrecordableError, expect
from .recording import record_layer, record_model


class Compiled:
    """A model's programs and its plan. They are valid until something is replaced in the model."""

    def __init__(self, model: Layer) -> None:
        self.plan: DecodingPlan | None = None
        self._flat = model.weights.flat if hasattr(model, "weights") else None
        self._settled: dict[Any, Any] = {}  # the programs, or Nones, that need no second look
        self._latest: dict[Any, Any] = {}  # any other serves again if its record is the same
        self._views = _attributes(model)
        self._seen = list(chain.from_iterable(self._views))
        self._parameters = list(model.parameters().values())
        self._values = [parameter.value for parameter in self._parameters]
        self._foreign = any(map(is_foreign, self._seen))

    def is_current(self) -> bool:
        with suppress(Exception):  # an array was replaced, and has no one truth value
            values = map(attrgetter("value"), self._parameters)
            same_weights = all(map(is_, values, self._values))
            return same_weights and list(chain.from_iterable(self._views)) == self._seen
        return False

    def program(self, layer: Layer, x: Array = None, needed: bool = True) -> Any:
        """The `Program` of the model or, with its input x, of one layer. None if there is none.

        A program reads the weights in place. Code from outside the package may read anything else
        too, so it is recorded again each time, which is worth it only if the program is `needed`.
        """
        key = None if x is None else (layer, x.shape[1])
        if key in self._settled:
            return self._settled[key]
        from .program import Program  # this loads Numba

        program = self._latest.get(key)
        foreign = self._foreign and (x is None or any(map(is_foreign, chain(*_attributes(layer)))))
        try:
            expect(needed or (not foreign and len(layer.layers()) > 2), "not worth a call")
            known = program.record if program else None
            found = record_model(layer, known) if x is None else record_layer(layer, x, known)
            program = program if program and found is known else Program(found)
        except UnrecordableError:
            self._settled[key] = None
            return None
        program.tables.forget()
        constants = list(found.constants())
        in_place = all(a.flags.c_contiguous and a.dtype == np.float32 for a in constants)
        self._latest[key] = program if in_place else None
        if in_place and not foreign and all(np.may_share_memory(a, self._flat) for a in constants):
            self._settled[key] = program
        return program


def _attributes(model: Layer) -> list[Iterable[Any]]:
    """Live views of all that a pass looks up: in the layers, in their classes and in `ops`."""
    layers = model.layers().values()
    kinds = {kind for layer in layers for kind in type(layer).__mro__[:-1]}
    shared = [vars(owner).values() for owner in (*kinds, ops)]
    return shared + [view for layer in layers for view in _contents(vars(layer))]


def _contents(x: Any) -> Iterator[Iterable[Any]]:
    """A view of what x holds, and the same for each list, tuple and dict within it."""
    if isinstance(x, list | tuple | dict):
        members = x.values() if isinstance(x, dict) else x
        yield members
        for member in members:
            yield from _contents(member)


_kept: WeakKeyDictionary[Layer, Compiled] = WeakKeyDictionary()


def compiled(model: Layer) -> Compiled:
    """The cached programs, rebuilt if a layer, setting, parameter, method or op is replaced."""
    found = _kept.get(model)
    if found is None or not found.is_current():
        found = _kept[model] = Compiled(model)
    return found
