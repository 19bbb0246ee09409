"""What `fit` returns."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..charts import line_chart


@dataclass(frozen=True, repr=False)
class History:
    """A run's log. `history["valid_loss"]` is a curve, and `history.steps("valid_loss")` its steps.

    A notebook shows it as charts.
    """

    records: list[dict[str, Any]]  # as in a run folder's metrics.jsonl

    def keys(self) -> list[str]:
        names = {name: None for record in self.records for name in record}
        return [name for name in names if name != "step"]

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def __getitem__(self, name: str) -> Any:
        return np.array([record[name] for record in self._having(name)])

    def steps(self, name: str = "loss") -> Any:
        return np.array([record["step"] for record in self._having(name)])

    def _having(self, name: str) -> list[dict[str, Any]]:
        if name not in self.keys():
            raise KeyError(f"this history has no {name}, only {', '.join(self.keys())}")
        return [record for record in self.records if name in record]

    def __repr__(self) -> str:
        kept = [record for record in self.records if record.get("kept")][-1:]
        scores = {"loss": self["loss"][-1]} | (kept[0] if kept else {})
        shown = (f"{name} {v:.4g}" for name, v in scores.items() if name.endswith(_SCORES))
        return f"<history of {self.steps()[-1]:,} steps: {', '.join(shown)}>"

    def _repr_html_(self) -> str:
        def curves(**names: str) -> dict[str, Any]:
            known = {label: name for label, name in names.items() if name in self.keys()}
            return {k: np.stack([self.steps(v), self[v]], axis=1) for k, v in known.items()}

        losses = curves(training="loss", validation="valid_loss")
        positive = all((points[:, 1] > 0).all() for points in losses.values())
        loss = line_chart("Loss", "step", losses, log=positive)
        accuracy = line_chart("Validation accuracy, %", "step", curves(accuracy="valid_accuracy"))
        return f'<div style="display: flex; flex-wrap: wrap">{loss}{accuracy}</div>'


_SCORES = "loss", "accuracy"
