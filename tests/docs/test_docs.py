"""The docs' examples run, and say what happens."""

import doctest
import random
import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest
import typer.main

from minitrans import train
from minitrans.cli import app
from minitrans.decoding import Search
from minitrans.runs.settings import Settings

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
CLI = typer.main.get_command(app)
pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)


@pytest.fixture(autouse=True)
def _in_a_scratch_folder_on_one_core(tmp_path, monkeypatch):
    """Threads would only wait for the core that the suite's other process has."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("minitrans.workers.available_cores", lambda: 1)


@pages
def test_python_examples(page):
    assert not blocks(page, "python"), "write examples as pycon, so that their output is checked"
    test = doctest.DocTestParser().get_doctest(
        "\n".join(blocks(page, "pycon")), {}, page.name, None, 0
    )
    runner = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS)
    assert runner.run(test).failed == 0


@pages
def test_commands_parse_and_links_lead_somewhere(page):
    for line in "\n".join(blocks(page, "sh")).replace("\\\n", " ").splitlines():
        if found := re.search(r"(?:^|\| |\d )minitrans (.*?)(?: [|>#].*)?$", line):
            command, words = CLI, shlex.split(found[1])
            while hasattr(command, "commands"):
                command = command.commands[words.pop(0)]
            given = command.make_context("minitrans", words).params.get("assignments") or []
            assert {a.split("=")[0] for a in given} <= {
                *Settings().flat(),
                *Search.names(),
            }
    for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / link).exists(), link


def test_every_setting_is_documented():
    text = "".join(page.read_text("utf-8") for page in PAGES)
    assert [name for name in [*Settings().flat(), *Search.names()] if f"`{name}`" not in text] == []


def example(name):
    return runpy.run_path(str(ROOT / "docs/examples" / f"{name}.py"), run_name="__main__")


def test_mixture_of_experts():
    found = example("mixture_of_experts")
    assert found["check"].relative_error < 1e-11
    assert found["output"] == "8172"


def test_induction_heads(monkeypatch):
    rng = random.Random(0)
    text = "".join("".join(rng.choices("abcdefg\n", k=24)) * 12 for _ in range(300))
    train(text, "run", task="lm", context=48, steps=200, width=32, layers=1, heads=2, quiet=True)
    monkeypatch.setattr(sys, "argv", ["", "run"])
    losses = example("induction_heads")["losses"]
    assert losses["without those heads"] > 1 > 4 * losses["whole model"]


def test_training_loop():
    assert example("training_loop")["accuracy"] > 0.95


def test_gradient_depth():
    norms = example("gradient_depth")["norms"]
    assert norms["pre-norm"][-1] > 100 * norms["post-norm"][-1] > 1e6 * norms["no residual"][-1]
    assert Path("gradient_depth.png").exists()


def test_own_layer():
    found = example("own_layer")
    assert all(check.relative_error < 1e-11 for check in found["checks"])
    assert found["after"] > found["before"] > 0.9


def test_multimodality():
    chances = example("multimodality")["chances"]
    assert chances["token by token"] == pytest.approx([0, 0.5, 0.5, 0], abs=0.05)
    assert chances["in parallel"] == pytest.approx([0.25] * 4, abs=0.05)
    assert chances["distilled"][1:3].max() > 0.95
