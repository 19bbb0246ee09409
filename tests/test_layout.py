"""The engine stands alone, imports point one way, and the kernels stay small."""

import ast
import shutil
import subprocess
import sys
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

ROOT = Path(__file__).parents[1]
ENGINE = [
    "errors limits special", "backend config", "charts packing", "ops workers", "layers",
    "compiler", "models", "methods", "catalog", "training decoding",
]  # fmt: skip
APPLICATION = ["text", "runs", "exchange", "study bench", "cli __main__"]
FACADES = {"minitrans", "minitrans.models"}  # they offer users names from further up


def modules(folder, package):
    paths = (path for path in (folder / package).rglob("*.py") if "course" not in path.parts)
    names = {path: ".".join(path.relative_to(folder).with_suffix("").parts) for path in paths}
    return {name.removesuffix(".__init__"): path for path, name in names.items()}


MODULES = modules(ROOT, "minitrans") | modules(ROOT / "kernels", "minitrans_kernels")


def imports(module):
    """The files of ours that one imports: at its top, in a function, or for types alone."""
    path, found = MODULES[module], set()
    package = module if path.name == "__init__.py" else module.rpartition(".")[0]
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            found |= {name.name for name in node.names}
        elif isinstance(node, ast.ImportFrom):
            home = resolve_name("." * node.level + (node.module or ""), package)
            inner = (f"{home}.{name.name}" for name in node.names)
            found |= {name if name in MODULES else home for name in inner}
    return found & MODULES.keys()


GRAPH = {module: imports(module) for module in MODULES}


def test_no_file_lies_in_a_circle_of_imports():
    assert len(list(TopologicalSorter(GRAPH).static_order())) == len(MODULES)


def test_imports_point_one_way():
    level = {name: i for i, names in enumerate(ENGINE + APPLICATION) for name in names.split()}

    def height(module):
        package, _, inner = module.partition(".")
        if package == "minitrans_kernels":
            return -1
        return level[inner.partition(".")[0] or "cli"]

    upward = [
        (module, other)
        for module in GRAPH.keys() - FACADES
        for other in GRAPH[module]
        if height(other) > height(module)
    ]
    assert upward == []


def test_the_engine_trains_with_the_application_deleted(tmp_path):
    gone = shutil.ignore_patterns(*" ".join(APPLICATION).split())
    shutil.copytree(ROOT / "minitrans", tmp_path / "minitrans", ignore=gone)
    code = """
import numpy as np, minitrans
from minitrans.decoding import decode
from minitrans.models import ModelConfig, Transformer, Vocabulary
ids = np.arange(40).reshape(8, 5) % 7
model = Transformer(ModelConfig(width=8, layers=1, heads=2), Vocabulary(7)).initialize(dtype=float)
history = minitrans.fit(model, (ids[:, :-1], ids[:, 1:]), steps=40, lr=0.03, out="run")
print(minitrans.__file__, history["loss"][-1] < 0.3)
"""
    command = [sys.executable, "-c", "import os; os.environ['MINITRANS_KERNELS'] = '0'" + code]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.stdout.strip() == f"{tmp_path / 'minitrans/__init__.py'} True", result.stderr


def test_the_kernels_stay_small():
    files = [
        path for path in (ROOT / "kernels").rglob("*") if path.suffix in (".py", ".cu", ".cuh")
    ]
    assert sum(path.read_bytes().count(b"\n") for path in files) <= 5_200
