"""`compare`: how each run did and what differs, as a table and as overlaid curves."""

import json
import math
import os
import re
import statistics
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...charts import line_sample, printable, text
from ...errors import InputError
from ...runs.folder import RunFolder
from ...runs.trained import Trained
from ...training.store import FROZEN, MANIFEST, MODEL
from .page import View, section, table
from .report import TRAINING_LOSS, curve, curves

type Table = dict[str, dict[str, Any]]  # by row, then by run; None where a run has no such value

_VALIDATIONS = ("valid_", "averaged_")
_HIGHER_IS_BETTER = ("accuracy", "bleu", "chrf", "reward")
_CHOOSING = ("hold_out", "max_length", "valid_tokens")  # which part of the data validates


@dataclass(frozen=True, repr=False)
class Comparison(View):
    """Printed, it is the table. Saved or shown in a notebook, it also has the curves."""

    settings: Table  # only those that differ
    results: Table  # the scores are of the weights that each run kept, on its validation data
    warnings: list[str]  # why the scores may not be comparable
    printed: str

    def __repr__(self) -> str:
        return self.printed


def compare(*runs: str | Path | Trained | Iterable[str | Path | Trained]) -> Comparison:
    """Compare run folders or trained models, given one by one or as a list. No model is built."""
    given = [r for run in runs for r in ([run] if isinstance(run, str | Path | Trained) else run)]
    if not given:
        raise InputError("give the runs to compare")
    folders = _named([run.folder if isinstance(run, Trained) else RunFolder(run) for run in given])
    logs = {name: folder.metrics() for name, folder in folders.items()}
    settings = _by_row({name: folder.saved_settings() for name, folder in folders.items()})
    settings = {key: row for key, row in settings.items() if len(set(map(repr, row.values()))) > 1}
    results = _by_row({name: _results(folder, logs[name]) for name, folder in folders.items()})

    places, rule, warnings = _ranked(folders, results)
    short = _shortened(list(places))

    keys = sorted(results, key=lambda key: not key.startswith("valid "))  # the scores first
    columns, rows = ["rank", *keys, "settings that differ"], []
    for name, place in places.items():
        own = (f"{k}={_cell(row[name])}" for k, row in settings.items() if row[name] is not None)
        numbers = (_cell(results[key][name]) for key in keys)
        rows.append([short[name], place, *numbers, " ".join(own)])

    notes = [f"{rule} The scores are those of the weights that each run kept."]
    notes += [f"Note: {warning}." for warning in warnings]
    cells = (
        [f"{line_sample(i)} {text(name)}", *map(text, rest)] for i, (name, *rest) in enumerate(rows)
    )
    markup = "<h1>Runs compared</h1>"
    markup += section("Results", "\n".join(notes), table("ruled runs", columns, cells)).markup
    if charts := curves({short[name]: logs[name] for name in short}):
        markup += section("Curves", TRAINING_LOSS, charts).markup
    printed = f"{_aligned([['', *columns], *rows])}\n{rule}"
    title = f"{', '.join(short.values())} compared"
    return Comparison(markup, settings, results, warnings, printed, title=title)


def _shortened(names: list[str]) -> dict[str, str]:
    """Each name without a long start that they all share."""
    ends = (found.end() for found in re.finditer(r"[-_/ ](?=.)", names[0]))
    shared = [end for end in ends if all(name.startswith(names[0][:end]) for name in names)]
    cut = shared[-1] if names[1:] and shared and shared[-1] > 8 else 0
    return {name: printable(f"…{name[cut:]}" if cut else name) for name in names}


def _named(folders: list[RunFolder]) -> dict[str, RunFolder]:
    """By the shortest ends of their paths that tell them apart."""
    paths = {Path(os.path.abspath(folder.path)).parts: folder for folder in folders}
    length = 1
    while len({parts[-length:] for parts in paths}) < len(paths):
        length += 1
    return {Path(*parts[-length:]).as_posix(): folder for parts, folder in paths.items()}


def _by_row(columns: Mapping[str, Mapping[str, Any]]) -> Table:
    keys = dict.fromkeys(key for column in columns.values() for key in column)
    return {key: {name: column.get(key) for name, column in columns.items()} for key in keys}


def _weights(folder: RunFolder) -> int:
    """From the headers of its files."""
    from safetensors import SafetensorError, safe_open

    sizes: dict[str, int] = {}
    for path in filter(Path.exists, (folder.path / MODEL, folder.path / FROZEN)):
        try:
            with safe_open(path, "np") as file:
                sizes |= {k: math.prod(file.get_slice(k).get_shape()) for k in file.keys()}  # noqa: SIM118
        except SafetensorError as error:
            raise InputError(f"{path} is cut off or foreign: {error}") from None
    return sum(sizes.values())


def _results(folder: RunFolder, log: list[dict[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {"weights": _weights(folder)}
    if times := curve(log, "seconds"):
        found["steps taken"] = times[-1][0]
        found["seconds"] = round(times[-1][1], 1)
    if speeds := [speed for _, speed in curve(log, "tokens_per_second")]:
        found["tokens a second"] = round(statistics.median(speeds))
    if kept := _kept(folder, log):
        found["kept at step"] = kept["step"]
        found |= {f"valid {name}": score for name, score in _scores(kept).items()}
    return found


def _scores(record: dict[str, Any]) -> dict[str, float]:
    return {k.partition("_")[2]: v for k, v in record.items() if k.startswith(_VALIDATIONS)}


def _kept(folder: RunFolder, log: list[dict[str, Any]]) -> dict[str, Any] | None:
    """The validation of the weights that the run kept. A log of format 1 does not mark it."""
    if marked := [record for record in log if record.get("kept")]:
        return marked[-1]
    metric = folder.saved_settings().get("select_by", "loss")
    best = max if metric in _HIGHER_IS_BETTER else min
    scored = [record for record in log if metric in _scores(record)]
    return best(scored, key=lambda record: _scores(record)[metric], default=None)


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return "-" if value is None else f"{value:,}" if type(value) is int else printable(value)


def _aligned(rows: list[list[str]]) -> str:
    """Columns for a terminal: the first and the last to the left, and numbers to the right."""
    from rich.cells import cell_len

    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

    def line(row: list[str]) -> str:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        numbers = (gap + cell for gap, cell in zip(gaps[1:-1], row[1:-1], strict=True))
        return "  ".join([row[0] + gaps[0], *numbers, row[-1]]).rstrip()

    return "\n".join(map(line, rows))


def _ranked(folders: dict[str, RunFolder], results: Table) -> tuple[dict[str, str], str, list[str]]:
    """Each run's place, best first; the rule; and why any run has no place.

    The rule is a score of the outputs if every run has the same one, and otherwise the loss.
    """
    shared = [key for key, row in results.items() if None not in row.values()]
    key = ["valid loss", *(key for key in shared if key.startswith("valid "))][-1]
    metric = key.removeprefix("valid ")
    sign, first = (-1, "highest") if metric in _HIGHER_IS_BETTER else (1, "lowest")

    terms = {name: _terms(folder, metric) for name, folder in folders.items()}
    every = list(terms.values())
    usual = max(every, key=lambda own: (every.count(own), bool(own["hold_out"])))
    warnings = [_warning(name, own, usual) for name, own in terms.items() if own != usual]

    alike = {name: x for name, x in results.get(key, {}).items() if terms[name] == usual}
    scores = {name: sign * x for name, x in alike.items() if x is not None and math.isfinite(x)}
    places = {}
    for name in sorted(scores, key=scores.__getitem__):
        better = sum(other < scores[name] for other in scores.values())
        places[name] = str(better + 1) if better or len(scores) == 1 else "best"
    places |= {name: "-" for name in folders if name not in places}
    return places, f"The runs are ranked by validation {metric}, {first} first.", warnings


def _terms(folder: RunFolder, metric: str) -> dict[str, Any]:
    """What must be the same in two runs for their scores to be comparable."""
    manifest, settings = json.loads((folder.path / MANIFEST).read_bytes()), folder.saved_settings()
    tokenizer = manifest.get("tokenizers", {}).get("target.tokenizer")
    terms = {"data": manifest["data"], "tokens": tokenizer if metric == "loss" else None}
    return terms | {name: settings.get(name) for name in _CHOOSING}


def _warning(name: str, own: dict[str, Any], usual: dict[str, Any]) -> str:
    term = next(term for term in own if own[term] != usual[term])
    if term not in _CHOOSING:
        return f"the runs differ in their {term}, so {name} is not ranked"
    if (term, own[term]) == ("hold_out", 0):
        return f"{name} was validated on its training data (hold_out=0), so it is not ranked"
    return f"{name} may have other validation data ({term}={own[term]}), so it is not ranked"
