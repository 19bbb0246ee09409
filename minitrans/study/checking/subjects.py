"""A function or a layer as one kind of thing: named real tensors in, y and their gradients out."""

import copy
import math
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from ...backend import Array, Ids, array_module, to_host
from ...errors import InputError
from ...layers import Backward, Layer, Memory, Run, Tensors
from ...models.objective import Objective
from ...packing import Batch, Packing, Sequences
from ..tracing import LayerCall, Trace
from .verdict import Mistake

type Named = Mapping[str, Array]

INPUT, MEMORY = "the input", "the memory"


class Pass(NamedTuple):
    y: Array
    backward: Callable[[Array], Named]
    given: Named  # the very arrays that the code was handed


class Subject:
    """The code under a check."""

    xp: Any
    tensors: Named  # on the host; each has a gradient
    inputs: list[str]  # those of the tensors that are not weights
    ids: list[Ids]  # integer arguments
    single = True  # whether the code must keep float32

    def __call__(self, tensors: Named, dtype: Any = float) -> Pass:
        """A forward pass, on copies."""
        raise NotImplementedError

    def at(self, tensors: Named) -> Self:
        """The same code, with other values for these tensors."""
        other = copy.copy(self)
        other.tensors = {**self.tensors, **tensors}
        return other

    def inner_calls(self) -> list["LayerSubject"]:
        return []


def kind(x: Any) -> str:
    """NumPy's letter for an array's dtype: "f" is real. Anything else gives "O"."""
    return str(getattr(x, "dtype", np.dtype(object)).kind)


def raised(error: Exception) -> str:
    """The error, and the last line on the way to it that is not the package's or NumPy's."""
    ours = Path(__file__).parents[2], Path(np.__file__).parent
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [f for f in frames if not any(map(Path(f.filename).is_relative_to, ours))]
    last = (theirs or frames)[-1]
    where = f"{Path(last.filename).name}, line {last.lineno}: {last.line}"
    return f"{type(error).__name__}: {str(error).strip()}\n  at {where}"


def _unpacked(result: Any) -> tuple[Array, Callable[[Array], Any]]:
    if not (isinstance(result, tuple | list) and len(result) == 2 and callable(result[1])):
        raise Mistake(
            "the forward pass does not return (y, backward)",
            "a missing return: end with `return y, backward`, and do not call backward",
        )
    y, backward = result
    if isinstance(y, tuple | list | dict):
        raise InputError("y must be one array: check each output on its own, or concatenate them")
    return y if hasattr(y, "dtype") else np.asarray(y), backward


class FunctionSubject(Subject):
    """`y, backward = function(*arguments)`. What is not a real array is passed on."""

    note = ""

    def __init__(self, function: Callable[..., Any], arguments: Sequence[Any], xp: Any) -> None:
        self.function, self.arguments, self.xp = function, arguments, xp
        self.single = all(a.dtype == np.float32 for a in arguments if kind(a) == "f")
        integers = [i for i, a in enumerate(arguments) if kind(a) in "iu"]
        numbers = [i for i, a in enumerate(arguments) if i in integers or isinstance(a, float)]
        self._choose([i for i, a in enumerate(arguments) if kind(a) == "f"] or numbers[:1])
        if not self.tensors:
            raise InputError("check_function needs at least one NumPy array of real numbers")
        self.single &= kind(arguments[self.places[0]]) == "f"
        y, grads = self._trial()
        # `np.arange(6)` may be ids or data. It is data if the backward pass has its gradient.
        found = {i: grads.get(f"input {i + 1}") for i in numbers}
        data = [i for i, grad in found.items() if kind(grad) == "f" and to_host(grad).any()]
        self._choose(sorted({*self.places, *data}))
        one_gradient = list(grads) == ["input 1"] and kind(grads["input 1"]) == "f"
        if one_gradient and len(arguments) == len(self.places) == 2 and not y.shape:
            self._choose([0])
            self.note = "input 2 has no gradient, so it is taken for the target of a loss"
        self.ids = [to_host(arguments[i]) for i in integers if i not in self.places]

    def _choose(self, places: list[int]) -> None:
        self.places, self.inputs = places, [f"input {i + 1}" for i in places]
        values = [self.arguments[i] for i in places]
        hosts = [np.array(to_host(v) if hasattr(v, "dtype") else v, float) for v in values]
        self.tensors = dict(zip(self.inputs, hosts, strict=True))

    def _trial(self) -> tuple[Array, Named]:
        """y and the gradients, to see which arguments have one."""
        try:
            y, backward, _ = self(self.tensors)
            return y, backward(self.xp.asarray(np.random.default_rng(0).standard_normal(y.shape)))
        except Exception:  # the check itself will meet this again, and report it
            return None, {}

    def __call__(self, tensors: Named, dtype: Any = float) -> Pass:
        given = {name: self.xp.asarray(np.array(x, dtype)) for name, x in tensors.items()}
        everyone = [f"input {i + 1}" for i in range(len(self.arguments))]
        others = [a.copy() if isinstance(a, np.ndarray) else a for a in self.arguments]
        y, backward = _unpacked(self.function(*map(given.get, everyone, others)))

        def named_backward(dy: Array) -> Named:
            grads = backward(dy)
            grads = grads if isinstance(grads, tuple | list) else [grads]
            names = self.inputs if len(grads) <= len(self.inputs) else everyone
            return dict(zip(names, grads, strict=False))

        return Pass(y, named_backward, given)


class WithLoss(Layer):
    """A model and an objective as one layer, from a batch to a number."""

    def __init__(self, model: Layer, objective: Objective) -> None:
        self.model, self.objective = model, objective

    def forward(self, batch: Batch, run: Run) -> tuple[Array, Backward]:
        loss, backward = self.objective(self.model, batch, run, 0.9)
        return loss, lambda dloss: backward(float(to_host(dloss)))


@dataclass(frozen=True)
class Arguments:
    """What a layer is called with."""

    x: Any
    packing: Packing | None
    memory: Memory | None
    training: bool
    key: int

    @classmethod
    def of(cls, call: LayerCall) -> "Arguments":
        return cls(call.input, call.run.packing, call.run.memory, call.run.training, call.run.key)

    def another(self) -> "Arguments":
        """Other values of the same shapes."""
        x = self.x
        if isinstance(x, Batch):
            x = replace(x, inputs=Sequences(np.roll(x.inputs.ids, 1), x.inputs.packing))
        elif kind(x) == "f":
            x = to_host(x) * np.random.default_rng(0).uniform(0.5, 0.9, x.shape)
        elif kind(x) in "iu":
            x = np.roll(x, 1)
        return replace(self, x=x, key=self.key + 1)


def settings(call: Arguments, modes: list[bool]) -> Iterator[tuple[str, Arguments]]:
    """The given call, and others that show what it would hide, each after what sets it apart."""
    variants = {"": call}
    if kind(call.x) in "fiu" and call.x.ndim and len(call.x):
        if ragged := _ragged(call):
            variants[f"for several sequences, {ragged.packing}"] = ragged
        if kind(call.x) != "f" and len(np.unique(call.x)) == call.x.size > 1:
            ids = call.x.copy()
            ids.flat[-1] = ids.flat[0]
            variants["with a repeated id"] = replace(call, x=ids)
    for training in modes:
        mode = "" if training == modes[0] else "outside training"
        for words, variant in variants.items():
            yield " and ".join(filter(None, [mode, words])), replace(variant, training=training)


def _ragged(call: Arguments) -> Arguments | None:
    """The rows as sequences of unequal lengths, unless they already are."""
    if call.packing is not None and len(set(call.packing.lengths)) > 1:
        return None
    count = max(len(call.packing or ()), 2)
    x, packing = _cut(call.x, count, 1)
    if (memory := call.memory) is not None:
        rows, sources = _cut(np.arange(len(memory.states)), count, -1)
        states = to_host(memory.states)[rows]
        ids = None if memory.ids is None else memory.ids[rows % len(memory.ids)]
        memory = Memory(states, sources, ids)
    return replace(call, x=x, packing=packing, memory=memory)


def _cut(x: np.ndarray, count: int, direction: int) -> tuple[np.ndarray, Packing]:
    """Rows are repeated if there are too few for two in each sequence."""
    tokens = max(len(x), 2 * count + 1)
    lengths = np.full(count, (tokens - 1) // count)
    lengths[-1] += tokens - lengths.sum()
    return to_host(x)[np.arange(tokens) % len(x)], Packing(lengths[::direction])


@dataclass
class LayerSubject(Subject):
    """`part` of `root` as a function of its input, its memory and the weights that it learns."""

    root: Layer
    weights: Named  # all of the root's, on the host
    part: Layer
    call: Arguments
    xp: Any
    start: float = 0.0  # what the gradients hold before the backward pass adds to them
    options: dict[str, Any] = field(default_factory=dict)  # for the `Run`

    def __post_init__(self) -> None:
        x, memory = self.call.x, self.call.memory
        inputs = {INPUT: to_host(x).astype(float)} if kind(x) == "f" else {}
        if memory is not None:
            inputs[MEMORY] = to_host(memory.states).astype(float)
        own = self.part.parameters()
        self.parameters = own if self.part is self.root else self.root.parameters()
        learnt = [p.name for p in own.values() if p.role != "statistic" and not p.frozen]
        self.tensors = inputs | {name: self.weights[name] for name in learnt}
        self.inputs = list(inputs)
        self.ids = [x.inputs.ids] if isinstance(x, Batch) else [x] if kind(x) in "iu" else []

    def bind(self, tensors: Named, dtype: Any) -> Tensors:
        """The root's `bind` and `zero_grads`, without their slow search for its parameters."""
        values = [tensors.get(name, value).ravel() for name, value in self.weights.items()]
        flat = self.xp.asarray(np.concatenate([np.zeros(0), *values], dtype=dtype))
        self.root.weights = Tensors({name: p.shape for name, p in self.parameters.items()}, flat)
        for name, parameter in self.parameters.items():
            parameter.value = self.root.weights[name]
        trained = {name: p.shape for name, p in self.parameters.items() if not p.frozen}
        size = sum(map(math.prod, trained.values()))
        return Tensors(trained, array_module(flat).zeros(size, flat.dtype))

    def __call__(self, tensors: Named, dtype: Any = float) -> Pass:
        call = self.call
        grads = self.bind(tensors, dtype)
        given = {name: self.xp.asarray(np.array(tensors[name], dtype)) for name in self.inputs}
        given |= {name: value for name, value in self.root.weights.items() if name in tensors}
        memory = call.memory and Memory(given[MEMORY], call.memory.packing, call.memory.ids)
        run = Run(grads, call.packing, memory, call.training, call.key, **self.options)
        x = given.get(INPUT, call.x.copy() if isinstance(call.x, np.ndarray) else call.x)
        y, backward = _unpacked(self.part(x, run))

        def named_backward(dy: Array) -> Named:
            grads.flat[...] = self.start
            if memory is not None:
                memory.grad()[...] = self.start
            dx = backward(dy)
            return {INPUT: dx, MEMORY: memory and memory.take_grad(), **grads}

        return Pass(y, named_backward, given)

    def inner_calls(self) -> list["LayerSubject"]:
        """Each inner layer's first call, in the order in which they return."""
        trace, inner = Trace(), set(self.part.layers().values()) - {self.part}
        replace(self, options={"trace": trace})(self.tensors)
        first: dict[Layer, Arguments] = {}
        for call in (call for outer in trace.outermost for call in outer.walk()):
            first.setdefault(call.layer, Arguments.of(call))
        return [replace(self, part=p, call=call) for p, call in first.items() if p in inner]
