"""The hypothesis gradient check of every op, layer, model and loss."""

import importlib
import pkgutil
import random

import pytest
from hypothesis import given, settings

import minitrans
from minitrans import layers, methods, ops
from minitrans.decoding.stepper import _Decoder
from minitrans.study.cases import LAYER_CASES, LOSS_CASES, MODEL_CASES, OP_CASES, run_check
from minitrans.study.cases.draw import Draw
from minitrans.study.checking.subjects import WithLoss
from tests.support.toys import choosers

ADAPTERS = {layers.Layer, WithLoss, _Decoder}  # these pass on the backward pass of another


def passes(name, chooser):
    check = run_check(name, chooser)
    assert check.method == "complex"
    assert check.relative_error <= 1e-11, str(check)
    assert check, check


@pytest.mark.parametrize("name", OP_CASES)
@given(choosers)
def test_op(name, chooser):
    passes(name, chooser)


@pytest.mark.parametrize("name", LAYER_CASES)
@settings(max_examples=15)
@given(choosers)
def test_layer(name, chooser):
    passes(name, chooser)


@pytest.mark.parametrize("name", MODEL_CASES | LOSS_CASES)
@settings(max_examples=6)
@given(choosers)
def test_whole_model(name, chooser):
    passes(name, chooser)


def package_modules(package):
    found = pkgutil.walk_packages(package.__path__, f"{package.__name__}.")
    return [importlib.import_module(m.name) for m in found if not m.name.endswith("__main__")]


def layers_without_a_check():
    """A layer with a forward pass of its own must be the subject of a case."""
    package_modules(minitrans)
    cases = LAYER_CASES | MODEL_CASES | LOSS_CASES
    checked = {
        type(case(Draw(random.Random(seed)))[0]) for case in cases.values() for seed in range(4)
    }
    covered = {
        parent
        for kind in checked
        for parent in kind.__mro__
        if parent.__dict__.get("forward") is kind.forward
    }
    waiting, missing = [layers.Layer], set()
    while waiting:
        kind = waiting.pop()
        waiting += kind.__subclasses__()
        if kind.__module__.startswith("minitrans.") and "forward" in vars(kind):
            missing |= {kind} - covered - ADAPTERS
    return sorted(kind.__name__ for kind in missing)


def test_every_layer_has_a_check():
    assert layers_without_a_check() == []


def test_a_layer_without_a_check_is_found():
    class Forgotten(layers.Linear):
        __module__ = "minitrans.layers.forgotten"

        def forward(self, x, run):
            return x, lambda dy: dy

    try:
        assert layers_without_a_check() == ["Forgotten"]
    finally:
        Forgotten.__module__ = __name__


def test_every_backward_op_has_a_check():
    names = {name for module in package_modules(ops) for name in vars(module)}
    names = {name for name in names if not name.startswith("_")}
    backward = {name.removesuffix("_backward") for name in names if name.endswith("_backward")}
    assert backward
    assert backward <= set(OP_CASES)


def test_every_objective_has_a_check():
    kinds = {name for name in methods.__all__ if not name.isupper()} | {
        "TeacherForcing",
        "ParallelLoss",
    }
    assert kinds == {name.split()[0] for name in LOSS_CASES}
