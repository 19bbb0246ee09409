"""Gradient checks for a function or a layer, yours or ours."""

import copy
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, get_args

import numpy as np

from ..backend import Array, load_device
from ..errors import InputError
from ..layers import Layer, Memory
from ..models import Model
from ..packing import Batch, Packing
from .checking import conduct, sequences
from .checking.causes import table
from .checking.subjects import (
    INPUT,
    Arguments,
    FunctionSubject,
    LayerSubject,
    Subject,
    WithLoss,
    settings,
)
from .checking.verdict import TOLERANCES, Check, Mistake
from .differences import Method, Probe, compare, passes
from .tracing import LayerCall, on_host, own_parameters

MAX_WEIGHTS = 2**26  # of a traced layer, since its check makes a complex copy
MAX_PARAMETER = 2**24  # a larger one is held fixed there, or it would need five more copies
_GROSS = 1e-4  # an error that no approximation at extreme inputs explains


def check_function(
    function: Callable[..., tuple[Array, Callable[[Array], Any]]],
    *inputs: Any,
    method: Method = "auto",
    seed: int = 0,
    device: str = "cpu",
) -> Check:
    """Check `y, backward = function(*inputs)`, where `backward(dy)` gives each input's gradient.

    Ids and settings among the inputs are passed on as they are, and need no gradient. Nor does
    the target of a loss, `loss, backward = function(output, target)`.
    """
    _check_method(method)
    subject = FunctionSubject(function, inputs, load_device(device))
    check = _check(getattr(function, "__name__", "function"), subject, method, seed)
    check = replace(check, note=subject.note)
    return _on_other_inputs(check, subject, method, seed) if check else check


def check_layer(
    layer: Layer,
    x: Any,
    packing: Packing | None = None,
    memory: Memory | None = None,
    *,
    training: bool | None = None,
    causal: bool = False,
    separate: bool = False,
    cached: bool = False,
    method: Method = "auto",
    seed: int = 0,
    device: str = "cpu",
) -> Check:
    """Check the gradients of x, the memory and every parameter. x may also be ids or a `Batch`.

    It works on a float64 copy with noise added to the weights, since gains of 1 and biases of 0
    hide mistakes. It also tries several sequences and, unless `training` chooses, both modes.
    A model's `objective` is checked too. After a failure it checks each inner layer alone, to name
    the one at fault.

    `causal` also checks that no output reads a later token, `separate` that none reads another
    sequence, and `cached` that decoding a token at a time gives what the full pass does.
    A layer of yours that is marked `@incremental` always gets that last check.
    """
    _check_method(method)
    if not isinstance(layer, Layer):
        raise InputError("check_layer needs a layer, such as Linear(4, 3): or use check_function")
    modes = [True, False] if training is None else [training]
    call = Arguments(np.asarray(x) if isinstance(x, list) else x, packing, memory, modes[0], seed)
    given, name = _noisy_copy(layer, call, load_device(device)), type(layer).__name__
    subjects = {words: replace(given, call=variant) for words, variant in settings(call, modes)}
    subjects = {words: s for words, s in subjects.items() if s.call.x is call.x or _runs(s)}

    checks = []
    for words, subject in subjects.items():
        check = _check(name, subject, method, seed, explain=False)
        if not check:
            return replace(_innermost(name, subject, method, seed), setting=words)
        checks.append(check)
    worst = max(checks, key=lambda check: check.relative_error)

    if isinstance(layer, Model) and isinstance(x, Batch):
        loss = WithLoss(layer, layer.objective(0.1))  # with label smoothing, as in training
        subject = _noisy_copy(loss, call, given.xp)
        if not _check(name, subject, method, seed, explain=False):
            return replace(_check(name, subject, method, seed), setting="in its objective")

    wanted = {sequences.causal: causal, sequences.separate: separate, sequences.cached: cached}
    for holds in [*filter(wanted.get, wanted), sequences.marks_hold]:
        for words, subject in subjects.items():
            try:
                holds(subject)
            except Mistake as mistake:
                return replace(worst, fault=mistake.fault, cause=mistake.cause, setting=words)
    return _on_other_inputs(worst, given, method, seed)


def check_call(call: LayerCall) -> Check | None:
    """A traced call, at its own input and dy. Its children's parameters are left to their calls."""
    if call.doutput is None or call.layer.parameter_count() > MAX_WEIGHTS:
        return None
    layer = call.layer.copy()
    own = {p for p in own_parameters(layer).values() if p.size <= MAX_PARAMETER}
    for parameter in layer.parameters().values():
        parameter.frozen = parameter not in own
    weights = {name: parameter.value for name, parameter in layer.parameters().items()}
    subject = LayerSubject(layer, weights, layer, Arguments.of(call), np)
    return check_values(subject, call.doutput) if subject.tensors else None


def check_values(subject: Subject, dy: Array) -> Check:
    """The gradients for this dy, with no harder inputs and no rules of conduct."""
    try:
        probe = Probe(subject, subject.tensors, 0, dy)
        with suppress(Exception), warnings.catch_warnings(action="ignore"):  # one pass, as a rule
            if (error := probe.joint_error("complex")) <= TOLERANCES["complex"]:
                return Check("a step", error, "complex", slopes=probe.slopes)
        probe, used, errors = compare(probe, "auto")
    except Mistake as mistake:
        return Check("a step", np.inf, "complex", fault=mistake.fault)
    return Check("a step", max(errors.values()), used, slopes=probe.slopes)


def _check_method(method: str) -> None:
    if method not in get_args(Method.__value__):
        raise InputError(f"unknown method {method!r}: choose auto, complex or central")


def _noisy_copy(layer: Layer, call: Arguments, xp: Any) -> LayerSubject:
    if all(p.value is not None for p in layer.parameters().values()):
        root = layer.copy(np.float64, "cpu")
    else:
        root = copy.deepcopy(layer).initialize(call.key, np.float64)
    rng = np.random.default_rng([call.key, 1])
    added, scaled = {}, {}
    for name, p in root.parameters().items():
        noise = rng.standard_normal(p.shape) * (p.role != "statistic")
        fan_in = p.size // p.shape[-1] if p.role == "matrix" and p.shape else 0
        added[name] = np.asarray(p.value + noise * (0.5 * fan_in**-0.5 if fan_in else 0.2))
        scaled[name] = np.asarray(p.value * np.exp(0.1 * noise))
    subject = LayerSubject(root, added, root, call, xp)
    return subject if _runs(subject) else replace(subject, weights=scaled)  # which keeps signs


def _runs(subject: Subject) -> bool:
    """Whether the forward pass accepts what the check, and not the user, has made up."""
    with suppress(Exception), np.errstate(all="ignore"):
        return not np.isnan(on_host(subject(subject.tensors).y)).any()
    return False


def _check(name: str, subject: Subject, method: Method, seed: int, explain: bool = True) -> Check:
    """One call: its gradients' values, and then the rules of conduct."""
    try:
        first = Probe(subject, subject.tensors, seed)
        conduct.repeats_itself(first)
        probe, used, errors = compare(first, method)
    except Mistake as mistake:
        return Check(name, np.inf, "complex", mistake.tensor, "", mistake.fault, mistake.cause)
    worst = max(errors, key=lambda n: (errors[n], probe.grads.get(n) is None), default="")
    check = Check(name, errors.get(worst, 0.0), used, worst)
    try:
        if passes(used, errors):
            conduct.behaves(probe)
        else:
            conduct.changes_nothing(probe)  # which would explain the values
    except Mistake as mistake:
        check = replace(check, fault=mistake.fault, cause=mistake.cause, tensor=mistake.tensor)
    if check or not explain:
        return check
    rows = table(probe, used, errors)
    causes = [row.cause for row in rows if row.tensor == worst]
    return replace(check, rows=rows, cause=check.cause or "".join(causes))


def _innermost(name: str, subject: Subject, method: Method, seed: int) -> Check:
    """The failure, explained at the first inner layer that fails on its own."""
    right: set[str] = set()  # the parameters of those that pass
    with suppress(Mistake):
        for inner in subject.inner_calls():
            if not _check(name, inner, method, seed, explain=False):
                place = f"{inner.part.path} ({type(inner.part).__name__})"
                return replace(_check(name, inner, method, seed), layer=place)
            right |= {parameter.name for parameter in inner.part.parameters().values()}
    check = _check(name, subject, method, seed)
    if check.tensor in right and not check.fault:
        cause = "each inner layer is right alone, but it hands one of them the wrong dy"
        rows = tuple(replace(row, cause="") if row.tensor in right else row for row in check.rows)
        return replace(check, fault="its own backward pass is wrong", cause=cause, rows=rows)
    if right and check.tensor == INPUT and not check.fault:
        return replace(check, note="each inner layer is right alone, so see how it adds up dx")
    return check


def _on_other_inputs(check: Check, subject: Subject, method: Method, seed: int) -> Check:
    """Small inputs hide a clip, large ones saturate, and positive ones hide a missing mask.

    Inputs from 0 to 1 may be probabilities, so they keep their size. Positive ones may be meant
    to be, so a failure on negative ones is only a note.
    """
    inputs = {name: subject.tensors[name] for name in subject.inputs}
    positive = [name for name, x in inputs.items() if (x >= 0).all()]
    tops = {name: np.abs(x[np.isfinite(x)]).max(initial=0) for name, x in inputs.items()}
    scalable = [name for name in inputs if tops[name] > (1 if name in positive else 0)]
    for size, excused in ((50, _GROSS), (2, 0)) if check.method != "float32" else ():
        far = [name for name in scalable if not 0.3 < tops[name] / size < 3]
        scaled = subject.at({name: inputs[name] * (size / tops[name]) for name in far})
        if far and _is_wrong(scaled, method, seed, excused):
            failure = _innermost(check.name, scaled, method, seed)
            return replace(failure, setting=f"for inputs as large as {size}")
    rng = np.random.default_rng(seed)
    signed = {name: inputs[name] * rng.choice([-1, 1], inputs[name].shape) for name in positive}
    if signed and _is_wrong(subject.at(signed), method, seed, _GROSS):
        return replace(check, note="it is wrong for negative inputs, and yours has none")
    return check


def _is_wrong(subject: Subject, method: Method, seed: int, excused: float) -> bool:
    """On made-up inputs, right code may refuse or overflow, and differences may mislead."""
    with suppress(Exception), np.errstate(all="ignore"):
        probe, used, errors = compare(Probe(subject, subject.tensors, seed), method)
        if used == "float32":
            return False
        excused = excused if used == "complex" else _GROSS
        wrong = not passes(used, errors) and excused < probe.joint_error(used) < np.inf
        return wrong and (used == "complex" or not passes("float32", probe.errors("float32")))
    return False
