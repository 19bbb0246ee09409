"""Commands that run a model."""

import sys
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

import minitrans

from .options import (
    BatchSize,
    Beam,
    Columns,
    Device,
    Encoding,
    Files,
    Json,
    RunPath,
    Seed,
    Set,
    Threads,
    gather,
    print_fields,
    print_json,
)

Temperature = Annotated[float | None, Option(help="Sample at this temperature; 0 is greedy.")]
TopK = Annotated[int | None, Option(help="Sample from the k likeliest tokens.")]
TopP = Annotated[float | None, Option(help="Sample from the likeliest tokens that add up to p.")]


def _search(assignments: list[str] | None, **options: Any) -> dict[str, Any]:
    from ..decoding import Search

    return Search.typed(gather(assignments, **options))


def translate(
    run: RunPath,
    file: Annotated[Path | None, Argument(help="Default: standard input.")] = None,
    beam: Beam = None,
    batch_size: BatchSize = 128,
    n_best: Annotated[int | None, Option(help="Print line, score and text for the n best.")] = None,
    length_penalty: Annotated[float | None, Option(help="Higher favours longer output.")] = None,
    temperature: Temperature = None,
    top_k: TopK = None,
    top_p: TopP = None,
    seed: Seed = None,
    prefix: Annotated[str | None, Option(help="Every translation starts with this.")] = None,
    assignments: Set = None,
    encoding: Encoding = "utf-8",
    device: Device = "cpu",
    threads: Threads = None,
) -> None:
    """Translate lines: one line out for each line in."""
    from ..text.lines import stream_lines

    sampling = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "seed": seed}
    options = _search(
        assignments, beam=beam, n_best=n_best, length_penalty=length_penalty, **sampling
    )
    trained, number, refused = minitrans.load(run, device, threads), 0, False
    with file.open("rb") if file and str(file) != "-" else nullcontext(sys.stdin.buffer) as source:
        groups = stream_lines(source, str(file or "standard input"), encoding)
        for results in trained.stream(groups, prefix, batch_size=batch_size, **options):
            for result in results:
                number += 1
                if isinstance(result, Exception):
                    refused = True
                    print(f"error: {result}", file=sys.stderr)
                    print()
                elif "n_best" in options:
                    print("\n".join(f"{number}\t{t.score:.4f}\t{t.text}" for t in result))
                else:
                    print(result[0].text)
            sys.stdout.flush()
    raise Exit(refused)


def generate(
    run: RunPath,
    prompt: Annotated[str, Option(help="The text to go on from.")] = "",
    max_tokens: Annotated[int, Option(help="How many tokens to write.")] = 200,
    temperature: Temperature = None,
    top_k: TopK = None,
    top_p: TopP = None,
    beam: Beam = None,
    seed: Seed = None,
    assignments: Set = None,
    device: Device = "cpu",
    threads: Threads = None,
) -> None:
    """Continue a prompt with a language model."""
    sampling = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "seed": seed}
    options = _search(assignments, beam=beam, **sampling)
    print(prompt + minitrans.load(run, device, threads).generate(prompt, max_tokens, **options))


def evaluate(
    run: RunPath,
    data: Files,
    beam: Beam = None,
    batch_size: BatchSize = 128,
    bleu_tokenizer: Annotated[
        str | None, Option(help="sacreBLEU's: 13a, zh, intl, char, or none for tokenised text.")
    ] = None,
    assignments: Set = None,
    columns: Columns = None,
    encoding: Encoding = "utf-8",
    as_json: Json = False,
    device: Device = "cpu",
    threads: Threads = None,
) -> None:
    """Measure the loss, BLEU, chrF and error rates on held-out data."""
    options = _search(assignments, beam=beam) | {"batch_size": batch_size}
    trained = minitrans.load(run, device, threads)
    result = asdict(trained.evaluate(data, columns, encoding, bleu_tokenizer, **options))
    (print_json if as_json else print_fields)(result)


def score(
    run: RunPath,
    data: Files,
    columns: Columns = None,
    encoding: Encoding = "utf-8",
    device: Device = "cpu",
    threads: Threads = None,
) -> None:
    """Print log P(target | source) for each given pair."""
    for value in minitrans.load(run, device, threads).score(data, columns, encoding):
        print(f"{value:.4f}")


COMMANDS = [translate, generate, evaluate, score]
