"""Commands that study a model: pages about it or its runs, gradient checks, and timings."""

import math
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import minitrans

from ..errors import notice
from . import options
from .options import gather, load_run, own_model, print_json

Page = Annotated[Path, Option(metavar="PAGE.html", help="The page to write.")]
Target = Annotated[str | None, Option(help="Score this output in place of the model's own.")]
_SOURCE = "The sentence, or a language model's prompt."


def explain(
    out: Page,
    run: Annotated[
        Path | None, Argument(metavar="[RUN]", help="Default: a tiny built-in model.")
    ] = None,
    source: Annotated[str | None, Option(help=_SOURCE)] = None,
    target: Target = None,
    block: Annotated[
        int | None, Option(help="The block to open, from 0. Default: the last.")
    ] = None,
    head: Annotated[int, Option(help="The attention head to show, from 0.")] = 0,
    assignments: options.Set = None,
    model: options.OwnModel = None,
) -> None:
    """Write a page that steps through a forward and a backward pass, number by number."""
    settings = gather(assignments)
    page = minitrans.explain(
        run, source, target, block=block, head=head, model=own_model(model), settings=settings
    )
    page.save(out)
    print(out)


def inspect(
    run: options.RunPath,
    source: Annotated[str, Option(help=_SOURCE)],
    out: Page,
    target: Target = None,
    model: options.OwnModel = None,
    device: options.Device = "cpu",
    threads: options.Threads = None,
) -> None:
    """Write a page of probabilities, attention, saliency and gradients for one sentence."""
    minitrans.inspect(load_run(run, model, device, threads), source, target).save(out)
    print(out)


def compare(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="Run folders.")],
    out: Annotated[
        Path | None, Option(metavar="PAGE.html", help="Also write a page of overlaid curves.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Rank runs by their validation scores, and print the settings that differ."""
    found = minitrans.compare(runs)
    if out is not None:
        found.save(out)
    for warning in found.warnings:
        notice(warning)
    if json:
        print_json({"settings": found.settings, "results": found.results})
    else:
        print(found)


def gradcheck(
    names: Annotated[list[str] | None, Argument(help="Parts of names. Default: all.")] = None,
    seed: Annotated[int, Option(help="Decides the shapes and values.")] = 0,
    as_json: options.Json = False,
    device: options.Device = "cpu",
    threads: options.Threads = None,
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
    as_json: options.Json = False,
    device: options.Device = "cpu",
    threads: options.Threads = None,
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
