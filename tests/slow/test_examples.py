"""The examples of `fit` reach what they say."""

import runpy
from pathlib import Path

import numpy as np


def example(name):
    return runpy.run_path(str(Path(__file__).parents[2] / f"docs/examples/{name}.py"))


def test_grokking():
    found = example("grokking")
    assert found["understood"] > 2 * found["memorised"]
    assert found["history"]["valid_accuracy"][-1] > 99


def test_vit():
    assert example("vit")["accuracy"] >= 0.97


def test_forecast():
    found = example("forecast")
    assert found["error"] < 0.01 * np.mean((found["x"] - found["y"]) ** 2)


def test_influence():
    found = example("influence")
    assert found["found"].mean() > 0.8
    assert len(set(found["blamed"]) & set(found["planted"])) >= 5
