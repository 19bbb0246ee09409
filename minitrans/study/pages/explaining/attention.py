"""One head of attention, between its projections: scores, softmax and mix."""

from typing import Any

import numpy as np

from .... import ops
from ....backend import Array
from ....errors import InputError
from ....layers import Softmax
from ...checks import check_call
from ...tracing import LayerCall
from .formulas import WHOLE, WINDOW, Axis, Grid
from .steps import Operation, Part, Rule, Scene


def softmax_formulas(scores: str, shares: str, grids: dict[str, Grid]) -> str:
    """Its formulas. Large scores first lose their row's largest, as they all do in the op."""
    values = grids[scores].values
    grids["top"] = Grid(values.max(axis=1), grids[scores].axes[:1], about="largest")
    less = " - top[t]" if np.abs(grids["top"].values).max() > 20 else ""
    return f"""total[t] = sum(u, exp({scores}[t,u]{less}))
        {shares}[t,u] = exp({scores}[t,u]{less}) / total[t]"""


class Head:
    """The chosen head of an attention layer. Making one points the projections at its columns."""

    def __init__(self, call: LayerCall, scene: Scene) -> None:
        layer: Any = call.layer
        if not 0 <= scene.head < layer.heads:
            raise InputError(f"there is no head {scene.head}: choose from 0 to {layer.heads - 1}")
        self.call, self.scene, self.width = call, scene, layer.head_width
        self.heads = layer.heads
        self.shown = list(range(self.width if self.width <= WHOLE else WINDOW))
        if self.width > WHOLE and any(inner.name == "rotary" for inner in call.walk()):
            self.shown[WINDOW // 2 :] = [self.width // 2 + i for i in range(WINDOW // 2)]
        for name in ("query", "key", "value"):
            projection = call.child(name)
            for inner in projection.walk():
                scene.output_columns[inner] = self._columns(inner.output)
                if not np.array_equal(inner.input, projection.input):
                    scene.input_columns[inner] = self._columns(inner.input)
        out = call.child("out")
        for inner in out.walk():
            if np.array_equal(inner.input, out.input):
                scene.input_columns[inner] = self._columns(inner.input)

    def _first(self, values: Array) -> int:
        """The head's first column. Keys and values may have fewer heads, each serving a group."""
        return int(self.scene.head * (values.shape[1] // self.width) // self.heads * self.width)

    def _columns(self, values: Array) -> Axis | None:
        if values.shape[1] <= WHOLE or values.shape[1] % self.width:
            return None
        return Axis.numbered(values.shape[1], [self._first(values) + i for i in self.shown])

    def parts(self) -> list[Part]:
        call, scene, pattern = self.call, self.scene, self.call.child("pattern")
        whole = (
            scene.leaving(call.child("query"), "Q")
            | scene.leaving(call.child("key"), "K")
            | scene.leaving(call.child("value"), "V")
            | scene.entering(call.child("out"), "M")
        )
        own = scene.head * self.width, self.width, self.shown
        grids = {name: grid.columns(*own) for name, grid in whole.items()}
        square = grids["Q"].axes[0], grids["K"].axes[0]
        grids["S"] = Grid(pattern.input[0, scene.head], square)
        grids["A"] = Grid(pattern.output[0, scene.head], square)
        grids["dS"] = Grid(pattern.dinput[0, scene.head], square, "gradient")
        grids["dA"] = Grid(pattern.doutput[0, scene.head], square, "gradient")
        if pattern.layer in pattern.run.hooks:
            extra = grids["dA"].values - grids["dM"].values @ grids["V"].values.T
            grids["dA_before"] = Grid(extra, square, "gradient", "from copying")
        seen = np.isfinite(grids["S"].values)
        grids["mask"] = Grid(np.where(seen, 0, -np.inf), square, about="hides the future")
        which = f", head {scene.head} of {self.heads}" if self.heads > 1 else ""
        plus_mask, plus_entry = ("", "") if seen.all() else (" + mask", " + mask[t,u]")
        check = check_call(call)  # scoring and mixing are the attention layer's own work
        path, root = call.layer.path, f"sqrt({self.width})"
        scoring = Operation("Attention scores" + which, path, grids, check).part(
            "scores",
            Rule(
                f"S = Q K^T / √{self.width}{plus_mask}",
                "A score is the dot product of a query (row) and a key (column).",
                ops.attention_scores,
                f"S[t,u] = sum(i, Q[t,i] * K[u,i]) / {root}{plus_entry}",
            ),
            Rule(
                f"dQ = dS K / √{self.width}; dK = dS^T Q / √{self.width}",
                "A score is a product, so each factor's gradient is dS times the other one.",
                ops.attention_scores_backward,
                f"""dQ[t,i] = sum(u, dS[t,u] * K[u,i]) / {root}
                dK[u,i] = sum(t, dS[t,u] * Q[t,i]) / {root}""",
            ),
        )
        kind = type(pattern.layer)
        weighing = Operation(kind.__name__ + which, path, grids, check_call(pattern))
        sharing = weighing.part(
            "softmax",
            Rule(
                "A = exp(S) / Σ exp(S)",
                "Each row of scores becomes weights that are positive and add up to 1.",
                ops.softmax,
                softmax_formulas("S", "A", grids),
            ),
            Rule(
                "dS = A ⊙ (dA − Σ A ⊙ dA)",
                "Raising one score lowers every other weight, so each row of dS adds up to 0.",
                ops.softmax_backward,
                "dS[t,s] = A[t,s] * (dA[t,s] - sum(u, A[t,u] * dA[t,u]))",
            ),
        )
        if kind is not Softmax:
            sharing = weighing.part(
                kind.__name__,
                Rule(f"A = {kind.__name__}(S)", "", kind.forward, reads="S", writes="A"),
                Rule("dS = (∂A/∂S)^T dA", "", kind.forward, reads=["dA"], writes=["dS"]),
            )
        mixing = Operation("Mix the values" + which, path, grids, check).part(
            "mix",
            Rule(
                "M = A V",
                "Each token takes the average of the values, weighted by its row of attention.",
                ops.attention_mix,
                "M[t,i] = sum(u, A[t,u] * V[u,i])",
            ),
            Rule(
                "dA = dM V^T; dV = A^T dM",
                "dA is the dot product of dM and a value. dV shares dM out by the weights.",
                ops.attention_mix_backward,
                """dA[t,u] = sum(i, dM[t,i] * V[u,i])
                dV[u,i] = sum(t, A[t,u] * dM[t,i])""",
            ),
        )
        return [scoring, sharing, mixing]
