"""The built-in checks: every op, layer, model, loss and kernel."""

import difflib
import random
from collections.abc import Sequence
from dataclasses import replace

from ...backend import kernels_for, kernels_on, load_device
from ...errors import InputError
from ...workers import Workers
from ..checking.verdict import Check
from ..checks import check_function, check_layer
from .draw import Draw
from .kernels import check_kernel
from .layers import LAYER_CASES
from .models import LOSS_CASES, MODEL_CASES
from .ops import OP_CASES

_COMPOSED = LAYER_CASES | MODEL_CASES | LOSS_CASES
GRADIENT_CHECKS = [*OP_CASES, *_COMPOSED]


def run_check(name: str, chooser: random.Random, device: str = "cpu") -> Check:
    """One check, on shapes and values that `chooser` decides."""
    d = Draw(chooser, device)
    if name.endswith(" kernel"):
        return check_kernel(name.removesuffix(" kernel"), d)
    if name in OP_CASES:
        function, inputs = OP_CASES[name](d)
        check = check_function(function, *inputs, method="complex", seed=d.seed, device=device)
    else:
        check = check_layer(*_COMPOSED[name](d), method="complex", seed=d.seed, device=device)
    return replace(check, name=name)


def gradcheck(
    names: Sequence[str] = (), seed: int = 0, device: str = "cpu", threads: int | None = None
) -> list[Check]:
    """Run the checks whose names contain one of `names`, or all of them."""

    def plain(name: str) -> str:
        return "".join(filter(str.isalnum, name.lower()))

    xp, names = load_device(device), [names] if isinstance(names, str) else names
    kernels = kernels_for(xp) if kernels_on.get() else {}
    known = [*GRADIENT_CHECKS, *(f"{name} kernel" for name in kernels)]
    for name in names:
        if not any(plain(name) in plain(other) for other in known):
            close = "".join(f": is it {c}?" for c in difflib.get_close_matches(name, known, n=1))
            raise InputError(f"no check is named {name}{close}")
    chosen = [k for k in known if not names or any(plain(name) in plain(k) for name in names)]
    with Workers(threads, device):
        return [run_check(name, random.Random(f"{seed} {name}"), device) for name in chosen]
