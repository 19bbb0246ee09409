"""Commands that look at gradients."""

from pathlib import Path
from typing import Annotated

from typer import Option

import minitrans

from .options import Device, RunPath, Threads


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


COMMANDS = [inspect]
