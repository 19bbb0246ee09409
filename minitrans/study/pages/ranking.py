"""Which run did best, of those whose validation scores can be compared."""

import json
import math
from dataclasses import dataclass
from typing import Any

from ...runs.folder import RunFolder
from ...training.store import MANIFEST

Table = dict[str, dict[str, Any]]  # by row, then by run; None where a run has no such value
HIGHER_IS_BETTER = ("accuracy", "bleu", "chrf", "reward")
_CHOOSING = ("hold_out", "max_length", "valid_tokens")  # which part of the data validates


@dataclass(frozen=True)
class Ranking:
    places: dict[str, str]  # by run, in order: "best", "2", ..., and "-" for one that is unranked
    rule: str
    warnings: list[str]

    @classmethod
    def of(cls, folders: dict[str, RunFolder], results: Table) -> "Ranking":
        """By a score of the outputs if every run has the same one, and otherwise by the loss."""
        shared = [key for key, row in results.items() if None not in row.values()]
        key = ["valid loss", *(key for key in shared if key.startswith("valid "))][-1]
        metric = key.removeprefix("valid ")
        sign, first = (-1, "highest") if metric in HIGHER_IS_BETTER else (1, "lowest")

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
        return cls(places, f"The runs are ranked by validation {metric}, {first} first.", warnings)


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
