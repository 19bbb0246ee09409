"""Scores of labels and tags, as percentages."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from ..training.measure import ratio_measure
from .metrics import Confusion, interval, macro_f1

type Classes = Sequence[Sequence[str]]  # of each example: its label alone, or each word's tag


def class_scores(outputs: Classes, references: Classes) -> dict[str, Any]:
    """Accuracy, macro-F1 and, for tags that mark spans, span F1, with intervals and confusions."""
    rows = [list(zip(*both, strict=True)) for both in zip(outputs, references, strict=True)]
    hits = [sum(found == wanted for found, wanted in row) for row in rows]
    sizes = [len(row) for row in rows]
    measures = {"accuracy": ratio_measure([100 * n for n in hits], sizes)}
    if marks_spans({tag for tags in references for tag in tags}):
        both = [(spans(a), spans(b)) for a, b in zip(outputs, references, strict=True)]
        found = [200 * len(a & b) for a, b in both], [len(a) + len(b) for a, b in both]
        measures["span_f1"] = ratio_measure(*found)  # F1 = 2 hits / (found + true)
    scores: dict[str, Any] = {name: measure.value() for name, measure in measures.items()}
    scores["intervals"] = {name: interval(measure) for name, measure in measures.items()}
    pairs = [pair for row in rows for pair in row]
    scores["macro_f1"], scores["intervals"]["macro_f1"] = macro_f1(pairs, sizes)
    wrong = Counter((wanted, found) for found, wanted in pairs if found != wanted)
    return scores | {"confusions": [Confusion(*pair, n) for pair, n in wrong.most_common(10)]}


def marks_spans(tags: Any) -> bool:
    """Whether the tags mark spans, as O, B-city and I-city do."""
    marked = [tag for tag in tags if tag != "O"]
    return bool(marked) and all(tag[:2] in ("B-", "I-", "E-", "S-", "L-", "U-") for tag in marked)


def spans(tags: Sequence[str]) -> set[tuple[int, int, str]]:
    """(first, last, kind), as CoNLL's script finds them: an I- that follows nothing begins one."""
    found: list[tuple[int, int, str]] = []
    for i, (before, tag) in enumerate(zip(["O", *tags], tags, strict=False)):
        if tag[0] in "IEL" and before[0] in "BI" and before[2:] == tag[2:]:
            found[-1] = found[-1][0], i, tag[2:]
        elif tag != "O":
            found.append((i, i, tag[2:]))
    return set(found)
