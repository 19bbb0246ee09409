"""The command that measures speed."""

from typing import Annotated

from typer import Argument

from .options import Device, Json, Threads, print_json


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


COMMANDS = [bench]
