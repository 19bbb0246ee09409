"""Commands that check gradients, ours and a student's, and that measure speed."""

import math
from pathlib import Path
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
        fields = "name", "relative_error", "method", "tensor", "layer", "fault", "cause", "passed"
        rows = [{field: getattr(check, field) for field in fields} for check in checks]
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


def exercises(
    folder: Annotated[Path, Argument(help="Where to write it. Files that exist are kept.")],
) -> None:
    """Write a course of ten backward passes to fill in, graded by pytest."""
    folder = minitrans.exercises(folder)
    print(f"The course is in {folder}. Read its README.md, and run `pytest -x` there.")


def bench(
    workloads: Annotated[list[str] | None, Argument(help="Default: all of them.")] = None,
    as_json: Json = False,
    device: Device = "cpu",
    threads: Threads = None,
) -> None:
    """Time training steps and decoding on standard workloads."""
    from ..bench import bench as run_workloads

    results = run_workloads(workloads or (), device, threads)
    if as_json:
        return print_json({"workloads": results})
    for name, figures in results.items():
        shown = (
            f"{value:10,.{2 if value < 10 else 1}f} {unit.replace('_', ' ')}"
            for unit, value in figures.items()
        )
        print(f"{name:10}", *shown)
