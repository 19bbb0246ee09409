"""The parts of an exported run.py. It holds those that its model needs, and no others.

They stand alone, so they say again what `text` and `decoding` say; every export compares the two.
This package's modules are read as text, and minitrans itself imports none of them.
"""

import ast
from collections.abc import Iterable
from pathlib import Path

_MODULES = "tokens", "network", "writers", "main"
_HEAD = '''"""Run this model on each line of standard input:  python run.py < lines.txt

It needs:  pip install {}
"""
'''
_LIBRARIES = "numpy", "onnxruntime", "sentencepiece", "tokenizers"


def assemble(classes: Iterable[str]) -> str:
    """The text of run.py: `main`, these classes, and whatever they name."""
    statements: dict[str, tuple[ast.stmt, str]] = {}  # by the name that each defines
    for module in _MODULES:
        lines = Path(__file__).with_name(f"{module}.py").read_text("utf-8").splitlines()
        for node in ast.parse("\n".join(lines)).body:
            text = "\n".join(lines[node.lineno - 1 : node.end_lineno])
            statements |= dict.fromkeys(_defined(node), (node, text))
    needed = ["main", *classes]
    for name in needed:
        used = {node.id for node in ast.walk(statements[name][0]) if isinstance(node, ast.Name)}
        needed += (used & statements.keys()) - set(needed)

    def texts(*kinds: type) -> list[str]:
        chosen = (found for name, found in statements.items() if name in needed)
        return list(dict.fromkeys(text for node, text in chosen if isinstance(node, kinds)))

    imports = sorted(texts(ast.Import)) + sorted(texts(ast.ImportFrom))
    libraries = [name for name in _LIBRARIES if any(name in line for line in imports)]
    head = "\n".join([_HEAD.format(" ".join(libraries)), *imports, "", *texts(ast.Assign)])
    parts = head, *texts(ast.ClassDef, ast.FunctionDef), 'if __name__ == "__main__":\n    main()\n'
    return "\n\n\n".join(parts)


def _defined(node: ast.stmt) -> list[str]:
    if isinstance(node, ast.Import) or (isinstance(node, ast.ImportFrom) and not node.level):
        return [alias.asname or alias.name for alias in node.names]
    if isinstance(node, ast.Assign):
        return [name.id for name in ast.walk(node.targets[0]) if isinstance(name, ast.Name)]
    return [node.name] if isinstance(node, ast.ClassDef | ast.FunctionDef) else []
