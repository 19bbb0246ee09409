"""Commands that move a model in from another toolkit, or out to one."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import minitrans

from .options import Out, OwnModel, RunPath, own_model

importers = Typer(help="Turn another toolkit's weights into a run.", rich_markup_mode=None)


@importers.command("gpt2")
def import_gpt2(
    source: Annotated[
        str, Argument(metavar="NAME_OR_FOLDER", help="Such as distilbert/distilgpt2.")
    ],
    out: Out,
) -> None:
    """Turn a GPT-2 checkpoint, from a folder or the Hugging Face hub, into a run."""
    minitrans.import_gpt2(source, out)
    print(out)


@importers.command("llama")
def import_llama(
    source: Annotated[
        str, Argument(metavar="NAME_OR_FOLDER", help="Such as HuggingFaceTB/SmolLM2-135M-Instruct.")
    ],
    out: Out,
) -> None:
    """Turn a Llama-style checkpoint, from a folder or the Hugging Face hub, into a run."""
    minitrans.import_llama(source, out)
    print(out)


def export(
    run: RunPath,
    to: Annotated[str, Option(metavar="transformers|onnx", help="The format to write.")],
    out: Annotated[Path, Option(metavar="FOLDER", help="A new or empty folder.")],
    model: OwnModel = None,
) -> None:
    """Write a run for transformers, or for ONNX Runtime with a script that runs it."""
    print(minitrans.export(run, to, out, model=own_model(model)))


COMMANDS = [export]
