"""Writing a model's programs takes longer than translating a sentence, so they are kept."""

from collections.abc import Iterable
from itertools import chain
from operator import is_
from typing import Any
from weakref import WeakKeyDictionary

from ..models import Model
from .program import Program, write_programs


class _Entry:
    """A model's programs, and every attribute of the layers that they were written from."""

    def __init__(self, model: Model) -> None:
        self.programs = write_programs(model)
        self.views: list[Iterable[Any]] = []  # these follow later changes
        for part in chain(model.layers().values(), model.parameters().values()):
            members = vars(part).values()
            self.views += [members, *(m for m in members if isinstance(m, list))]
            self.views += [m.values() for m in members if isinstance(m, dict)]
        self.then = list(chain.from_iterable(self.views))

    def is_current(self) -> bool:
        now = list(chain.from_iterable(self.views))
        return len(now) == len(self.then) and all(map(is_, now, self.then))


_entries: WeakKeyDictionary[Model, _Entry] = WeakKeyDictionary()


def programs(model: Model) -> tuple[Program | None, Program] | None:
    """They read the weights in place, and are written again if a part of the model is replaced."""
    entry = _entries.get(model)
    if entry is None or not entry.is_current():
        entry = _entries[model] = _Entry(model)
    return entry.programs
