"""Recording a model takes longer than translating a sentence, so what was found is kept."""

from collections.abc import Iterable, Iterator
from inspect import isclass, isfunction
from itertools import chain
from operator import is_
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from .. import ops
from ..layers import Layer
from ..models import Model

_PACKAGE = str(Path(__file__).parents[1] / "_")[:-1]


class Snapshot:
    """Every attribute of a model's layers, of their classes and of `ops`, and what follows."""

    def __init__(self, model: Model) -> None:
        layers = model.layers().values()
        kinds = {kind for layer in layers for kind in type(layer).__mro__[:-1]}
        parts = chain(layers, model.parameters().values())
        self._views = [view for part in parts for view in _views(vars(part).values())]
        self._views += [vars(owner).values() for owner in (*kinds, ops)]
        self._then = list(chain.from_iterable(self._views))
        self.foreign = any(map(_is_foreign, self._then))  # such code may read anything
        self.program: Any = None
        self.settled = False  # the program, or the lack of one, holds for as long as this does
        self.steps_differ: bool | None = None  # from the whole pass, in a trial

    def is_current(self) -> bool:
        now = list(chain.from_iterable(self._views))
        return len(now) == len(self._then) and all(map(is_, now, self._then))


def _views(members: Iterable[Any]) -> Iterator[Iterable[Any]]:
    """Views that follow later changes: of the members, and of the lists and dicts among them."""
    yield members
    for member in members:
        if isinstance(member, list | tuple | dict):
            yield from _views(member.values() if isinstance(member, dict) else member)


def _is_foreign(member: Any) -> bool:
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
