"""Commands that move a model in from another toolkit, or out to one."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import minitrans

from .options import Out, OwnModel, RunPath, own_model

importers = Typer(help="Turn another toolkit's weights into a run.", rich_markup_mode=None)


def _add_importer(family: str, title: str, example: str) -> None:
    """`import FAMILY` calls `minitrans.import_FAMILY`."""
    source_argument = Argument(metavar="NAME_OR_FOLDER", help=f"Such as {example}.")
    summary = f"Turn a {title} checkpoint, from a folder or the Hugging Face hub, into a run."

    @importers.command(family, help=summary)
    def command(source: Annotated[str, source_argument], out: Out) -> None:
        getattr(minitrans, f"import_{family}")(source, out)
        print(out)


_add_importer("gpt2", "GPT-2", "distilbert/distilgpt2")
_add_importer("llama", "Llama-style", "HuggingFaceTB/SmolLM2-135M-Instruct")
_add_importer("bert", "BERT or DistilBERT", "sentence-transformers/all-MiniLM-L6-v2")


def export(
    run: RunPath,
    to: Annotated[str, Option(metavar="transformers|onnx", help="The format to write.")],
    out: Annotated[Path, Option(metavar="FOLDER", help="A new or empty folder.")],
    model: OwnModel = None,
) -> None:
    """Write a run for transformers, or for ONNX Runtime with a script that runs it."""
    print(minitrans.export(run, to, out, model=own_model(model)))
