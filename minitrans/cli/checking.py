"""Commands that check gradients."""

import math
from dataclasses import asdict
from typing import Annotated

from typer import Argument, Exit, Option

import minitrans

from .options import Device, Json, Threads, print_json


def gradcheck(
    names: Annotated[list[str] | None, Argument(help="Parts of names. Default: all.")] = None,
    seed: Annotated[int, Option(help="Decides the shapes and values.")] = 0,
    as_json: Json = False,
    device: Device = "cpu",
    threads: Threads = None,
) -> None:
    """Check every backward pass by complex step, and every kernel against its op."""
    checks = minitrans.gradcheck(names or (), seed, device, threads)
    if as_json:
        rows = [asdict(check) | {"passed": check.passed} for check in checks]
        unmeasured = {"relative_error": None}  # JSON has no infinity
        print_json(
            {"checks": [r if math.isfinite(r["relative_error"]) else r | unmeasured for r in rows]}
        )
    else:
        print(f"{'check':36}relative error")
        for check in checks:
            print(f"{check.name:36}{check.relative_error:<16.1e}{'ok' if check else check}")
        print(f"{sum(map(bool, checks))} of {len(checks)} checks passed.")
    raise Exit(not all(checks))


COMMANDS = [gradcheck]
