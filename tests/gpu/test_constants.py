"""Wherever a layer keeps a Python value, a change to it is seen."""

import sys
from dataclasses import dataclass
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest

from minitrans.layers import Dropout, Layer, Sequential
from minitrans.training.replay.constants import Constants
from tests.support import strict_cupy

RATE = 1.0
UNUSED = 1.0
options = ModuleType("options")
options.rate = 1.0


@dataclass(slots=True)
class Slotted:
    rate: float = 1.0


def helper():
    return [RATE * options.rate for _ in range(2)]


class Mine(Layer):
    shared = 1.0

    def __init__(self):
        self.inner = Sequential(Dropout(0.1))
        self.nested = {"schedule": [SimpleNamespace(rate=1.0), Slotted()], "log": []}
        self.host = np.ones(3)
        self.device = strict_cupy.zeros(3)

    def forward(self, x, run):
        return x * helper()[0], None


HERE = sys.modules[__name__]
SEEN = {
    "our layer": lambda layer, put: put(next(iter(layer.inner)), "rate", 0.2),
    "class": lambda layer, put: put(Mine, "shared", 2.0),
    "new attribute": lambda layer, put: put(layer, "shared", 2.0),
    "nested": lambda layer, put: put(layer.nested["schedule"][0], "rate", 2.0),
    "slot": lambda layer, put: put(layer.nested["schedule"][1], "rate", 2.0),
    "empty list": lambda layer, put: layer.nested["log"].append(1),
    "host array": lambda layer, put: layer.host.fill(2),
    "new device array": lambda layer, put: put(layer, "device", strict_cupy.zeros(3)),
    "global": lambda layer, put: put(HERE, "RATE", 2.0),
    "module": lambda layer, put: put(options, "rate", 2.0),
    "patched class": lambda layer, put: put(Dropout, "forward", Mine.forward),
}
HARMLESS = {
    "a look": lambda layer, put: (Mine.__annotations__, vars(layer)),
    "device array": lambda layer, put: layer.device.fill(2),
    "other global": lambda layer, put: put(HERE, "UNUSED", 2.0),
    "same value": lambda layer, put: put(HERE, "RATE", 3 / len("abc")),
}


@pytest.mark.parametrize("name", SEEN | HARMLESS)
def test_a_change_is_seen_if_a_graph_would_miss_it(name, monkeypatch):
    layer = Mine()
    constants = Constants(layer, device_array=strict_cupy.ndarray)
    assert constants.unchanged()
    (SEEN | HARMLESS)[name](layer, monkeypatch.setattr)
    assert constants.unchanged() == (name in HARMLESS)


def test_code_that_is_not_ours_is_found_wherever_it_is():
    def has_user_code(*roots):
        return Constants(*roots, device_array=strict_cupy.ndarray).has_user_code

    patched = Dropout(0.1)
    patched.forward = lambda x, run: (x, None)
    assert not has_user_code(Sequential(Dropout(0.1)))
    assert has_user_code(Sequential(patched))
    assert has_user_code(Dropout(0.1), helper)
