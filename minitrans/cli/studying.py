"""Commands that write pages about a model or its runs."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import minitrans

from ..errors import notice
from ..text.overwriting import check_output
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
    check_output(out, "page")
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
    check_output(out, "page")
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
    check_output(out, "page")
    found = minitrans.compare(runs)
    if out is not None:
        found.save(out)
    for warning in found.warnings:
        notice(warning)
    if json:
        print_json({"settings": found.settings, "results": found.results})
    else:
        print(found)
