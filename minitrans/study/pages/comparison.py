"""`compare`: what differs between runs and how each did, as a table and as overlaid curves."""

import json
import math
import os
import statistics
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...charts import line_chart, printable, text
from ...errors import InputError
from ...runs.folder import RunFolder
from ...runs.trained import Trained
from ...training.store import FROZEN, MANIFEST, MODEL
from .page import View, section, table
from .report import curve

Table = dict[str, dict[str, Any]]  # by row, then by run; None where a run has no such value
_VALIDATIONS = ("valid_", "averaged_")


@dataclass(frozen=True, repr=False)
class Comparison(View):
    """Printed, it is the table. Saved or shown in a notebook, it also has the curves."""

    settings: Table  # only those that differ
    results: Table  # the scores are of the weights that each run kept, on its validation data
    warnings: list[str]  # why the scores may not be comparable

    def __repr__(self) -> str:
        from rich.cells import cell_len

        names = list(next(iter(self.results.values())))
        blocks = [_cells(values) for values in (self.settings, self.results) if values]
        rows = [["", *map(printable, names)], *blocks[0]]
        rows += [row for block in blocks[1:] for row in ([""] * len(rows[0]), *block)]
        widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

        def line(row: list[str]) -> str:
            gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
            others = (gap + cell for gap, cell in zip(gaps[1:], row[1:], strict=True))
            return "  ".join([row[0] + gaps[0], *others]).rstrip()

        return "\n".join(map(line, rows))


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

    manifests = [json.loads((folder.path / MANIFEST).read_bytes()) for folder in folders.values()]
    tokenizers = {manifest.get("tokenizers", {}).get("target.tokenizer") for manifest in manifests}
    warnings = []
    if len({manifest["data"] for manifest in manifests}) > 1:
        warnings.append("the runs differ in their data, so their scores may not be comparable")
    elif len(tokenizers) > 1:
        warnings.append("the runs differ in their tokens, so losses a token are not comparable")
    differing = _markup(settings) if settings else "<p>Nothing: the settings are the same.</p>"
    scored = "Scores are of the weights that each run kept, on its validation data."
    scored += "".join(f"\nNote: {warning}." for warning in warnings)
    views = [section("What differs", "", differing)]
    views.append(section("How each did", scored, _markup(results)))
    if charts := _charts(logs):
        views.append(section("Curves", "Training loss includes smoothing and dropout.", charts))
    markup = "<h1>Runs compared</h1>" + "".join(view.markup for view in views)
    return Comparison(markup, settings, results, warnings)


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
    best = max if metric in ("bleu", "chrf", "reward") else min
    scored = [record for record in log if metric in _scores(record)]
    return best(scored, key=lambda record: _scores(record)[metric], default=None)


def _cells(values: Table) -> list[list[str]]:
    def cell(value: Any) -> str:
        if isinstance(value, float):
            return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
        return "-" if value is None else f"{value:,}" if type(value) is int else printable(value)

    return [[printable(key), *map(cell, row.values())] for key, row in values.items()]


def _markup(values: Table) -> str:
    rows = ([key, *map(text, cells)] for key, *cells in _cells(values))
    return table("ruled", next(iter(values.values())), rows)


def _charts(logs: Mapping[str, list[dict[str, Any]]]) -> str:
    def chart(caption: str, key: str, x: str = "step", log: bool = True) -> str:
        return line_chart(caption, x, {name: curve(r, key, x) for name, r in logs.items()}, log)

    keys = dict.fromkeys(key for records in logs.values() for record in records for key in record)
    scores = [key for key in keys if key.startswith("valid_") and key != "valid_loss"]
    return "".join(
        [
            chart("Validation loss", "valid_loss"),
            chart("Validation loss, by time", "valid_loss", "seconds"),
            *(chart(f"Validation {key.removeprefix('valid_')}", key, log=False) for key in scores),
            chart("Training loss", "loss"),
            chart("Gradient norm, before clipping", "grad_norm"),
            chart("Learning rate", "lr", log=False),
        ]
    )
