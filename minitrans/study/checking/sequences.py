"""What a forward pass may read: not the future, not other sequences, and the same with a cache."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from ...backend import Array, Ids, to_host
from ...compiler.plan import is_foreign, is_incremental
from ...decoding.steps import Steps, source_of
from ...errors import InputError
from ...layers import Memory, Run
from ...models import Model
from ...packing import Batch, Packing, Sequences
from ..differences import alike
from ..tracing import on_host
from .subjects import LayerSubject, kind, raised
from .verdict import Mistake


class RowFunction:
    """A layer as a function of packed rows. A model's rows are the ids that its decoder reads."""

    def __init__(self, subject: LayerSubject) -> None:
        self.layer, self.call, self.xp = subject.part, subject.call, subject.xp
        self.rows, self.memory = self.call.x, None
        self.grads = subject.bind({}, float)
        if isinstance(self.rows, Batch) and isinstance(self.layer, Model):
            self.memory = self.layer.encode(self.rows.source, Run())[0]
            self.rows, self.packing = self.rows.inputs.ids, self.rows.inputs.packing
        elif kind(self.rows) in "fiu":
            self.rows = to_host(self.rows)
            self.packing = Run(packing=self.call.packing).packing_of(self.rows)
            if memory := self.call.memory:
                states = self.xp.asarray(to_host(memory.states).astype(float))
                self.memory = Memory(states, memory.packing, memory.ids)
        else:
            raise InputError("causal, separate and cached need an array, or a model and a Batch")

    def read(self, rows: Array, run: Run) -> Array:
        if isinstance(self.layer, Model) and run.packing is not None:
            return on_host(self.layer.decode(Sequences(rows, run.packing), run.memory, run)[0])
        return on_host(self.layer(self.on_device(rows), run)[0])

    def on_device(self, rows: Array) -> Array:
        return self.xp.asarray(rows.astype(float)) if kind(rows) == "f" else rows.copy()

    def output(self, changed: Ids = ()) -> Array:
        """y, with other values in the `changed` rows. Batch statistics need the gradients on."""
        rows, changed = self.rows.copy(), np.asarray(changed, int)
        if kind(rows) == "f":
            size = rows[changed].shape
            rows[changed] += np.random.default_rng(0).exponential(3, size) * (1 + rows.std())
        else:
            rows[changed] = (rows[changed] + 1) % (rows.max() + 1)
        run = Run(self.grads, self.packing, self.memory, self.call.training, self.call.key)
        return self.read(rows, run)

    def moved(self, y: Array, changed: Ids, watched: Ids) -> int | None:
        """The first of the watched rows of y that depends on the changed rows."""
        other = self.output(changed)
        return next((int(row) for row in watched if not alike(other[row], y[row], 1e-11)), None)


def causal(subject: LayerSubject) -> None:
    reader = RowFunction(subject)
    y = reader.output()
    if y.shape[:1] != reader.rows.shape[:1]:
        raise InputError("causal=True needs a row of y for each row of x")
    for rows in reader.packing.split(np.arange(len(y)))[:4]:
        for t in np.unique(np.linspace(1, len(rows) - 1, 16, dtype=int)) if len(rows) > 1 else ():
            if (row := reader.moved(y, rows[t:], rows[:t])) is not None:
                raise Mistake(
                    f"it is not causal: position {row - rows[0]} depends on position {t} or later",
                    "a mask that is missing, reversed or off by one, padding on the right, or "
                    "statistics over the tokens",
                )


def separate(subject: LayerSubject) -> None:
    reader = RowFunction(subject)
    y, packing = reader.output(), reader.packing
    sequences = packing.split(np.arange(packing.tokens))
    batch_statistics = any(layer.whole_batch for layer in subject.part.layers().values())
    if y.shape[:1] == (packing.tokens,) and not (subject.call.training and batch_statistics):
        for i, rows in enumerate(sequences[:8]):
            if (row := reader.moved(y, rows, np.flatnonzero(packing.owners != i))) is not None:
                raise Mistake(
                    f"it leaks: sequence {packing.owners[row]} depends on sequence {i}",
                    "all the rows are taken for one sequence. run.packing_of(x) says where each "
                    "lies; a layer that means to take batch statistics sets whole_batch = True",
                )
    if subject.call.training:  # dropout goes by the place in the batch
        return
    filled = np.flatnonzero(packing.lengths)
    if y.shape[:1] == (len(packing),) != (packing.tokens,):  # a row for each sequence
        y = y[filled]
    alone = [_alone(reader, i) for i in filled.tolist()]
    if not alike(np.concatenate([rows.ravel() for rows in alone]), y.ravel()):
        raise Mistake(
            "a sequence gives another output alone than in a batch",
            "positions counted from the batch's first row, padding that is not masked, or "
            "another sequence's source",
        )


def _alone(reader: RowFunction, i: int) -> Array:
    if isinstance(reader.call.x, Batch):
        return on_host(reader.layer(reader.call.x.shard(i, i + 1), Run())[0])
    rows = reader.packing.split(reader.rows)[i]
    memory = reader.memory and source_of(reader.memory, i, reader.memory.packing.extent)
    return reader.read(rows, Run(None, Packing([len(rows)]), memory))


def cached(subject: LayerSubject) -> None:
    """Two tokens and then one at a time, with the sequences changing places as a beam's do."""
    if subject.call.training:
        return
    reader = RowFunction(subject)
    count, length = len(reader.packing), reader.packing.longest
    grid = np.arange(count * length).reshape(count, length)
    rows = reader.rows[grid.ravel() % len(reader.rows)]  # sequences of one length
    y = reader.read(rows, Run(None, Packing([length] * count), reader.memory))
    if y.shape[:1] != rows.shape[:1]:
        raise InputError("cached=True needs a row of y for each row of x")
    layer, order = reader.layer, np.arange(count)
    steps = Steps(layer.decoder if isinstance(layer, Model) else layer, reader.memory)
    for first in [0, *range(2, length)]:
        reordered = count > 1 and first == length - 1 > 2
        if reordered:
            order = np.roll(order, 1)
            steps.select(order)
        new = grid[order, first : max(first + 1, 2)]
        try:
            found = on_host(steps.feed(reader.on_device(rows[new])))
        except Exception as error:
            raise Mistake("it raises an error with a cache", raised(error)) from error
        if not alike(found, y[new.ravel()]):
            raise Mistake(
                f"with a cache, position {first} differs from the full pass",
                "the past is kept outside run.cache.states, so it does not follow the beams"
                if reordered
                else "the layer is not causal, or reads other rows without asking for the packing, "
                "or is @incremental but loses the past or its place in packing.positions",
            )


def marks_hold(subject: LayerSubject) -> None:
    """Decoding trusts `@incremental`, so check each of the user's marked layers on its own."""
    layers = subject.part.layers().values()
    marked = {layer for layer in filter(is_incremental, layers) if is_foreign(type(layer).forward)}
    if not marked:
        return
    subject = replace(subject, call=replace(subject.call, training=False))
    for inner in [*subject.inner_calls(), subject]:
        if inner.part in marked and kind(inner.call.x) in "fiu" and inner.call.x.size:
            try:
                with suppress(InputError):  # with no row for each token, it is never decoded
                    cached(inner)
            except Mistake as mistake:
                if not any(map(_reads_ahead, inner.inner_calls())):  # as in an encoder
                    fault = f"{type(inner.part).__name__} is @incremental, but {mistake.fault}"
                    raise Mistake(fault, mistake.cause) from mistake


def _reads_ahead(subject: LayerSubject) -> bool:
    try:
        with suppress(InputError):
            causal(subject)
    except Mistake:
        return True
    return False
