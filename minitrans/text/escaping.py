"""Escape line breaks reversibly, so that any text fits on one line."""

import re

# A backslash, and whatever `str.splitlines` cuts at.
_ESCAPED = re.compile(r"[\\\n\r\v\f\x1c-\x1e\x85\u2028\u2029]")


def escaped(text: str) -> str:
    r"""As in a Python string: a line break is \n, and a backslash is \\."""
    return _ESCAPED.sub(lambda found: found[0].encode("unicode_escape").decode(), text)
