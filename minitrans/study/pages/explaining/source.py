"""The lines of real source that compute a step."""

import ast
import inspect
import textwrap
from pathlib import Path
from typing import Any


def listing(function: Any, backward: bool) -> dict[str, Any] | None:
    """A function's body under a short form of its signature, as {file, lines: [text, lit]}.

    A layer's `forward` holds both passes, and `backward` says which of them to light.
    Going forward, the body of its backward function is left out.
    """
    function = inspect.unwrap(function)
    try:
        lines, first_line = inspect.getsourcelines(function)
        lines = textwrap.dedent("".join(lines)).splitlines()
        definition: Any = ast.parse("\n".join(lines)).body[0]
    except (OSError, TypeError, SyntaxError):  # typed at a prompt, or not written in Python
        return None
    if not isinstance(definition, ast.FunctionDef):
        return None
    body = definition.body[bool(ast.get_docstring(definition)) :] or definition.body
    nested: set[int] = set()  # the numbers of the lines
    lambdas: set[int] = set()
    for node in (node for statement in body for node in ast.walk(statement)):
        if isinstance(node, ast.FunctionDef):
            nested.update(range(node.lineno, (node.end_lineno or 0) + 1))
        elif isinstance(node, ast.Lambda):
            lambdas.update(range(node.lineno, (node.end_lineno or 0) + 1))

    def lit(number: int) -> bool:
        if not nested | lambdas:
            return True
        return number in nested | lambdas if backward else number not in nested

    arguments = ", ".join(argument.arg for argument in definition.args.args)
    shown = [[f"def {definition.name}({arguments}):", False]]
    for number in range(body[0].lineno, len(lines) + 1):
        inside_backward = {number, number - 1} <= nested
        if lines[number - 1].strip() and (backward or not inside_backward):
            rest = " ..." if number in nested and not backward else ""
            shown.append([lines[number - 1] + rest, lit(number)])
    place = "/".join(Path(function.__code__.co_filename).parts[-2:])
    return {"file": f"{place}:{first_line + definition.lineno - 1}", "lines": shown}
