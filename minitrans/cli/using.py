"""Commands that run a model."""

import math
import sys
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from ..errors import InputError, notice
from ..text.escaping import escaped
from . import options
from .options import gather, load_run, print_json

Temperature = Annotated[float | None, Option(help="Sample at this temperature; 0 is greedy.")]
TopK = Annotated[int | None, Option(help="Sample from the k likeliest tokens.")]
TopP = Annotated[float | None, Option(help="Sample from the likeliest tokens that add up to p.")]


def _search(assignments: list[str] | None, **keywords: Any) -> dict[str, Any]:
    from ..decoding import Search

    return Search.typed(gather(assignments, **keywords))


def translate(
    run: options.RunPath,
    file: Annotated[
        Path | None, Argument(help="Lines or a table. Default: standard input.")
    ] = None,
    beam: options.Beam = None,
    batch_size: options.BatchSize = None,
    n_best: Annotated[int | None, Option(help="Print line, score and text for the n best.")] = None,
    length_penalty: Annotated[float | None, Option(help="Higher favours longer output.")] = None,
    temperature: Temperature = None,
    top_k: TopK = None,
    top_p: TopP = None,
    seed: options.Seed = None,
    prefix: Annotated[str | None, Option(help="Every translation starts with this.")] = None,
    probability: Annotated[
        bool | None,
        Option("--probability/--no-probability", help="After each label. Default: at a terminal."),
    ] = None,
    assignments: options.Set = None,
    columns: Annotated[
        str | None, Option(metavar="A", help="A table's source column. Default: the run's.")
    ] = None,
    encoding: options.Encoding = None,
    header: options.Header = None,
    model: options.OwnModel = None,
    device: options.Device = "cpu",
    threads: options.Threads = None,
) -> None:
    """Translate lines, or a table's sources: one line out for each line in."""
    sampling = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "seed": seed}
    keywords = _search(
        assignments, beam=beam, n_best=n_best, length_penalty=length_penalty, **sampling
    )
    keywords |= gather(None, batch_size=batch_size)
    trained, number, refused = load_run(run, model, device, threads), 0, False
    if probability and not trained.labels:
        raise InputError("--probability needs a model of labels; --n-best 1 prints scores")
    if probability is None:
        probability = bool(trained.labels) and sys.stdout.isatty()

    def shown(output: Any) -> str:
        text: str = escaped(output.text) if trained.multiline else output.text
        return f"{text}\t{output.probability:.4f}" if probability and text else text

    groups = trained.reader(columns, encoding, header).stream(file or "-")
    for results in trained.stream(groups, prefix, **keywords):
        for result in results:
            number += 1
            if isinstance(result, Exception):
                refused = True
                print(f"error: {result}", file=sys.stderr)
                print()
            elif "n_best" in keywords:
                print("\n".join(f"{number}\t{t.score:.4f}\t{shown(t)}" for t in result))
            else:
                print(shown(result[0]))
        sys.stdout.flush()
    raise Exit(refused)


def generate(
    run: options.RunPath,
    prompt: Annotated[str, Option(help="The text to go on from.")] = "",
    max_tokens: Annotated[int | None, Option(help="The most tokens to write.")] = None,
    samples: Annotated[int, Option(help="How many texts or items to write.", min=1)] = 1,
    stop: Annotated[
        list[str] | None, Option(metavar="TEXT", help="End before this; \\n is a line break.")
    ] = None,
    temperature: Temperature = None,
    top_k: TopK = None,
    top_p: TopP = None,
    beam: options.Beam = None,
    seed: options.Seed = None,
    assignments: options.Set = None,
    model: options.OwnModel = None,
    device: options.Device = "cpu",
    threads: options.Threads = None,
) -> None:
    """Continue a prompt with a language model."""
    sampling = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "seed": seed}
    keywords = _search(assignments, beam=beam, **sampling)
    stops = [text.replace("\\n", "\n") for text in stop or []]
    keywords |= gather(None, max_tokens=max_tokens, stop=stops)
    trained = load_run(run, model, device, threads)
    one_line_each = trained.settings.text.task == "lines" or "\n" in stops
    if one_line_each or not sys.stdout.isatty() or keywords.get("beam", 1) > 1:
        texts = trained.generate(prompt, samples=samples, **keywords)
        print(*(prompt + text for text in texts), sep="\n" if one_line_each else "\n\n")
        return
    for sample in range(samples):
        pieces = trained.generating(prompt, sample=sample, **keywords)
        gap = "\n" if sample else ""
        for piece in chain([gap + prompt + next(pieces, "")], pieces, "\n"):
            print(piece, end="", flush=True)


def evaluate(
    run: options.RunPath,
    data: options.Files,
    beam: options.Beam = None,
    batch_size: options.BatchSize = None,
    bleu_tokenizer: Annotated[
        str | None, Option(help="sacreBLEU's: 13a, zh, intl, char, or none for tokenised text.")
    ] = None,
    predictions: Annotated[
        Path | None, Option(metavar="FILE.tsv", help="Write each output, and show the confusions.")
    ] = None,
    assignments: options.Set = None,
    columns: options.Columns = None,
    encoding: options.Encoding = None,
    header: options.Header = None,
    as_json: options.Json = False,
    model: options.OwnModel = None,
    device: options.Device = "cpu",
    threads: options.Threads = None,
) -> None:
    """Measure the loss and the outputs on held-out data, with 95% intervals."""
    keywords = _search(assignments, beam=beam) | gather(None, batch_size=batch_size)
    result = load_run(run, model, device, threads).evaluate(
        data, columns, encoding, bleu_tokenizer, header=header, predictions=predictions, **keywords
    )
    fields = asdict(result) | {"confusions": [found._asdict() for found in result.confusions]}
    if result.baseline and not result.baseline.beaten:
        notice(result.baseline.warning)
    if as_json:
        return print_json(fields)
    fields["baseline"] = result.baseline  # which prints as a sentence
    leading = {name: fields[name] for name in ("span_f1", "accuracy", "macro_f1")}
    for name, value in (leading | fields).items():
        if name in result.intervals:
            low, high = result.intervals[name]
            print(f"{name:16}{value:<10.4f}({low:.4f} to {high:.4f})")
        elif value and name not in ("intervals", "confusions"):
            print(f"{name:16}{value:.4f}" if isinstance(value, float) else f"{name:16}{value}")
    if predictions and result.confusions:
        print("\nThe commonest confusions, from reference to output:")
        for reference, output, count in result.confusions:
            print(f"{count:8,}  {reference!r} -> {output!r}")


def score(
    run: options.RunPath,
    data: options.Files,
    columns: options.Columns = None,
    encoding: options.Encoding = None,
    header: options.Header = None,
    model: options.OwnModel = None,
    device: options.Device = "cpu",
    threads: options.Threads = None,
) -> None:
    """Print log P(target | source) of each pair, or a language model's log P of each line."""
    for value in load_run(run, model, device, threads).score(
        data, columns, encoding, header=header
    ):
        print("" if math.isnan(value) else f"{value:.4f}")
