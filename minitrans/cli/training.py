"""Commands that make a run folder, by training or importing, and that export one."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import minitrans

from ..errors import InputError
from . import options
from .options import gather, own_model

Kind = Annotated[str | None, Option(metavar="KIND", help="chars, bytes, words or bpe.")]
Minutes = Annotated[float | None, Option(help="Training time. The schedule fits itself to it.")]
Arch = Annotated[
    str | None, Option(metavar="NAME", help="transformer, bytenet, nat, rnn or transducer.")
]


def train(
    data: options.Files,
    out: options.Out,
    task: Annotated[
        str | None,
        Option(
            metavar="translate|labels|tags|lm|lines",
            help="Pairs, a label for each text, a tag for each word, running text, or a list.",
        ),
    ] = None,
    arch: Arch = None,
    model: options.OwnModel = None,
    recipe: Annotated[
        str | None, Option(metavar="NAME|FILE", help="A preset or TOML file.")
    ] = None,
    assignments: options.Set = None,
    minutes: Minutes = None,
    steps: Annotated[int | None, Option(help="Train for this many steps instead.")] = None,
    seed: options.Seed = None,
    resume: Annotated[bool, Option("--resume", help="Go on with the run in --out.")] = False,
    init: Annotated[Path | None, Option(metavar="RUN", help="Start from its weights.")] = None,
    teacher: Annotated[Path | None, Option(metavar="RUN", help="Learn its translations.")] = None,
    valid: Annotated[list[Path] | None, Option(help="Validation data; twice if aligned.")] = None,
    columns: options.Columns = None,
    encoding: options.Encoding = None,
    header: options.Header = None,
    source_tokens: Kind = None,
    target_tokens: Kind = None,
    device: options.Device = "cpu",
    threads: options.Threads = None,
) -> None:
    """Train a model. What you do not set is chosen to suit the data and the time."""
    from ..runs.settings import Settings
    from ..training.ranks import own_rank

    named = {"task": task, "arch": arch, "minutes": minutes, "steps": steps, "seed": seed}
    settings = gather(
        assignments, **named, source_tokens=source_tokens, target_tokens=target_tokens
    )
    kind = own_model(model)
    if "model" in settings:
        raise InputError("model is no setting: pass --model FILE.py:Class, or --arch")
    Settings.from_flat(settings | {"model": kind})  # --set must not name an argument below
    minitrans.train(
        data,
        out,
        model=kind,
        valid=valid or None,
        recipe=recipe,
        resume=resume,
        init=init,
        teacher=teacher,
        columns=columns,
        encoding=encoding,
        header=header,
        device=device,
        threads=threads,
        **settings,
    )
    if own_rank() == 0:
        print(out)


def demo(
    name: Annotated[str, Argument(metavar="[dates|g2p]", help="The task.")] = "dates",
    out: Annotated[Path | None, Option(metavar="RUN", help="Keep the run here.")] = None,
    arch: Arch = None,
    minutes: Minutes = None,
    device: options.Device = "cpu",
    threads: options.Threads = None,
) -> None:
    """Learn dates in seconds, or English pronunciation in a minute, and show unseen examples."""
    from rich.cells import cell_len

    from ..training.ranks import own_rank

    keywords = gather(None, arch=arch, minutes=minutes)
    result = minitrans.demo(name, out, device=device, threads=threads, **keywords)
    if own_rank():
        return
    width = max(cell_len(source) for source, _, _ in result.examples)
    for source, output, answers in result.examples:
        verdict = "" if output in answers else f"   (should be {answers[0]})"
        print(f"{source}{' ' * (width - cell_len(source))}  ->  {output}{verdict}")
    print(f"{result.accuracy:.1f}% of {result.tested:,} unseen inputs are exactly right.")


importers = Typer(help="Turn another toolkit's weights into a run.", rich_markup_mode=None)


def _add_importer(family: str, title: str, example: str) -> None:
    """`import FAMILY` calls `minitrans.import_FAMILY`."""
    source_argument = Argument(metavar="NAME_OR_FOLDER", help=f"Such as {example}.")
    summary = f"Turn a {title} checkpoint, from a folder or the Hugging Face hub, into a run."

    @importers.command(family, help=summary)
    def command(source: Annotated[str, source_argument], out: options.Out) -> None:
        getattr(minitrans, f"import_{family}")(source, out)
        print(out)


_add_importer("gpt2", "GPT-2", "distilbert/distilgpt2")
_add_importer("llama", "Llama-style", "HuggingFaceTB/SmolLM2-135M-Instruct")
_add_importer("bert", "BERT or DistilBERT", "sentence-transformers/all-MiniLM-L6-v2")


def export(
    run: options.RunPath,
    to: Annotated[str, Option(metavar="transformers|onnx", help="The format to write.")],
    out: Annotated[Path, Option(metavar="FOLDER", help="A new or empty folder.")],
    model: options.OwnModel = None,
) -> None:
    """Write a run for transformers, or for ONNX Runtime with a script that runs it."""
    print(minitrans.export(run, to, out, model=own_model(model)))
