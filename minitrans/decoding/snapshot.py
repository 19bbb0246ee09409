"""Recording a model takes longer than translating a sentence, so what was found is kept."""

import os
from collections.abc import Iterator
from inspect import isclass, isfunction
from itertools import chain
from operator import attrgetter, is_
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from .. import ops
from ..layers import Layer
from ..models import Model

if TYPE_CHECKING:
    from ..compiler.program import Program

_PACKAGE = f"{Path(__file__).parents[1]}{os.sep}"


class Snapshot:
    """Every attribute of a model's layers, of their classes and of `ops`, and what follows."""

    def __init__(self, model: Layer) -> None:
        layers = model.layers().values()
        kinds = {kind for layer in layers for kind in type(layer).__mro__[:-1]}
        held = [x for layer in layers for x in _containers(tuple(vars(layer).values()))]
        self._ordered = [x for x in held if isinstance(x, dict)]  # equality ignores their order
        self._live = held + [vars(owner) for owner in (*layers, *kinds, ops)]
        self._parameters = list(model.parameters().values())
        self._copies = [part.copy() for part in self._live]
        self._orders = list(map(list, self._ordered))
        self._values = [parameter.value for parameter in self._parameters]

        members = chain.from_iterable(map(_members, self._copies))
        self.foreign = any(map(_is_foreign, members))  # such code may read anything
        self.program: Program | None = None
        self.settled = False  # the program, or the lack of one, holds for as long as this does
        self.parts: dict[tuple[Layer, int], Program | None] = {}  # by layer and its input's width
        self.steps_differ: bool | None = None  # from the whole pass, in a trial

    def is_current(self) -> bool:
        try:
            same = self._live == self._copies and list(map(list, self._ordered)) == self._orders
        except Exception:  # an array was replaced, and has no one truth value
            return False
        return same and all(map(is_, map(attrgetter("value"), self._parameters), self._values))


def _members(container: Any) -> Any:
    return container.values() if isinstance(container, dict) else container


def _containers(x: Any) -> Iterator[Any]:
    """The lists and dicts in x, at any depth."""
    if isinstance(x, list | dict):
        yield x
    if isinstance(x, list | dict | tuple):
        for member in _members(x):
            yield from _containers(member)


def _is_foreign(member: Any) -> bool:
    """Whether it is, or holds, something to call that was not written in this package."""
    if isinstance(member, tuple):
        return any(map(_is_foreign, member))
    member = member.fget if isinstance(member, property) else member
    member = member.__func__ if isinstance(member, classmethod | staticmethod) else member
    if isfunction(member):
        return not member.__code__.co_filename.startswith(_PACKAGE)
    return callable(member) and not (isinstance(member, Layer) or isclass(member))


_snapshots: WeakKeyDictionary[Model, Snapshot] = WeakKeyDictionary()


def snapshot(model: Model) -> Snapshot:
    """The same one until a layer, a setting, a parameter or a method is replaced."""
    found = _snapshots.get(model)
    if found is None or not found.is_current():
        found = _snapshots[model] = Snapshot(model)
    return found
