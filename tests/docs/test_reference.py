"""docs/reference.md lists every public name, with the signature that it has in the code.

To rewrite the page's listings from the code, run `python tests/docs/test_reference.py`.
"""

import importlib
import inspect
import pkgutil
import re
import textwrap
from pathlib import Path

import minitrans

PAGE = Path(__file__).parents[2] / "docs/reference.md"
PACKAGES = ["", ".study", ".layers", ".models", ".methods", ".decoding", ".ops"]
# A package's heading, its prose, and the listing that is generated.
SECTION = re.compile(r"(^## `minitrans([.\w]*)`\n.*?^```text\n).*?^```", re.S | re.M)
# The classes whose methods users call. Each method is listed under its class.
OPENED = {"Batch", "Cache", "Layer", "Optimizer", "Packing", "Run", "Sequences", "Trained"}
# Names from other modules that the manual uses.
SCATTERED = [
    "backend.array_module", "backend.like", "backend.to_host", "methods.ensemble.members",
    "text.data.load_pairs", "text.fitting.fit_tokenizer",
]  # fmt: skip


class Shown(str):
    """A default that is printed without quotes."""

    __repr__ = str.__str__


def signature(name, value):
    """As a caller writes it: without annotations, and without self."""
    if not callable(value) or (inspect.isclass(value) and issubclass(value, Exception)):
        return name
    constructor = None
    if inspect.isclass(value):
        constructor = value.__new__ if issubclass(value, tuple) else value.__init__
    if constructor is object.__init__:
        return f"{name}()"
    parameters = []
    for p in inspect.signature(constructor or value).parameters.values():
        default = p.default
        if default is not p.empty and not isinstance(default, str | float | int | tuple | None):
            default = Shown(getattr(default, "__name__", "..."))
        if p.name not in ("self", "_cls"):
            parameters.append(p.replace(annotation=p.empty, default=default))
    return f"{name}{inspect.Signature(parameters)}"


def listing(package):
    module, lines = importlib.import_module(f"minitrans{package}"), []
    exported = [name for name, value in vars(module).items() if callable(value)]
    for name in sorted(getattr(module, "__all__", exported), key=str.lower):
        value = getattr(module, name)
        if package and getattr(minitrans, name, None) is value:
            continue  # it is listed under minitrans itself
        lines.append(signature(name, value))
        for method in sorted(vars(value)) if name in OPENED else ():
            member = getattr(value, method)
            if method[0] != "_" and (inspect.isfunction(member) or inspect.ismethod(member)):
                lines.append(signature(f"  .{method}", member))
    for name in () if package else SCATTERED:
        lines.append(signature(name, pkgutil.resolve_name(f"minitrans.{name}")))
    return "".join(textwrap.fill(line, 100, subsequent_indent=" " * 6) + "\n" for line in lines)


def rewritten(text):
    return SECTION.sub(lambda found: f"{found[1]}{listing(found[2])}```", text)


def test_the_reference_is_that_of_the_code():
    text = PAGE.read_text("utf-8")
    assert [package for _, package in SECTION.findall(text)] == PACKAGES
    assert text == rewritten(text), "run: python tests/docs/test_reference.py"


def test_a_stale_signature_is_noticed():
    stale = PAGE.read_text("utf-8").replace("predict(model, x,", "predict(model, inputs,")
    assert stale != rewritten(stale)


if __name__ == "__main__":
    PAGE.write_text(rewritten(PAGE.read_text("utf-8")), "utf-8")
