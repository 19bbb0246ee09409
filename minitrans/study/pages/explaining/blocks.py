"""Which blocks of a model the page opens."""

import re

from ....errors import InputError
from ....layers import Layer


def stacks(root: Layer) -> list[list[Layer]]:
    """The runs of blocks: the outermost numbered layers that have layers inside them."""
    found: dict[str, list[Layer]] = {}
    for path, layer in root.layers().items():
        stack = re.fullmatch(r"((?:[^\d.][^.]*\.)*)\d+", path)
        if stack and len(layer.layers()) > 1:
            found.setdefault(stack[1], []).append(layer)
    return list(found.values())


def closed_blocks(root: Layer, chosen: int | None) -> set[Layer]:
    """All but the chosen block of each stack. A stack that has no such block shows its last."""
    found = stacks(root)
    most = max(map(len, found), default=1)
    if chosen is not None and not 0 <= chosen < most:
        raise InputError(f"there is no block {chosen}: choose from 0 to {most - 1}")
    last = most - 1 if chosen is None else chosen
    return {block for stack in found for block in stack if block is not stack[: last + 1][-1]}
