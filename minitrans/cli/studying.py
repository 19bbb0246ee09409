"""Commands that look at gradients."""

import math
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import minitrans

from .options import Device, Json, RunPath, Threads, print_json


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


def inspect(
    run: RunPath,
    source: Annotated[str, Option(help="The sentence, or a language model's prompt.")],
    out: Annotated[Path, Option(metavar="REPORT.html", help="The page to write.")],
    target: Annotated[str | None, Option(help="Look at this output, not the model's own.")] = None,
    device: Device = "cpu",
    threads: Threads = None,
) -> None:
    """Write a page of probabilities, attention, saliency and gradients for one sentence."""
    minitrans.inspect(minitrans.load(run, device, threads), source, target).save(out)
    print(out)
