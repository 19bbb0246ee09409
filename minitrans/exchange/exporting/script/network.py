"""run.py: the graphs, in ONNX Runtime."""

import copy
from typing import Any

import numpy as np
import onnxruntime

from .tokens import HERE

PART = 512  # tokens of a long prompt to read at a time


class Network:
    def __init__(self, name: str) -> None:
        options = onnxruntime.SessionOptions()  # one graph's idle threads would slow the other's
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self.session = onnxruntime.InferenceSession(HERE / name, options, ["CPUExecutionProvider"])
        self.inputs = {x.name: x.shape for x in self.session.get_inputs()}
        self.outputs = [x.name for x in self.session.get_outputs()]

    def __call__(self, **given: Any) -> dict[str, Any]:
        found = self.session.run(None, {name: given[name] for name in self.inputs})
        return dict(zip(self.outputs, found, strict=True))


def log_softmax(logits: Any) -> Any:
    shifted = logits - logits.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


class Steps:
    """The decoder with its cache. Past its `window`, it starts again from the latest ids."""

    def __init__(self, decoder: Network, memory: dict[str, Any], window: int | None) -> None:
        self.decoder = decoder
        self.state = memory
        self.window = window
        self.read: Any = None  # (batch, position) the ids so far

    def feed(self, ids: Any) -> Any:
        """(batch, count) ids -> (batch, vocabulary) logits of the token after them"""
        read = ids if self.read is None else np.concatenate([self.read, ids], axis=1)
        if self.window and read.shape[1] > self.window:
            keep = max(min(ids.shape[1], self.window * 3 // 4), self.window // 2, 1)
            ids = read = read[:, -keep:]
        self.read, position = read, read.shape[1] - ids.shape[1]
        if position == 0:
            self.state = self.state | self.empty_cache(len(ids))
        for first in range(0, ids.shape[1], PART):
            part, at = ids[:, first : first + PART], np.array(position + first, np.int64)
            found = self.decoder(ids=part, position=at, **self.state)
            logits = found.pop("logits")
            self.state = self.state | {n.replace("present", "past"): x for n, x in found.items()}
        return logits

    def empty_cache(self, batch: int) -> dict[str, Any]:
        sizes = {"batch": batch, "past": 0}
        for name, memory in self.state.items():
            if name.startswith("memory"):
                sizes |= zip(self.decoder.inputs.get(name, ()), memory.shape, strict=False)
        return {
            name: np.zeros([sizes.get(size, size) for size in shape], np.float32)
            for name, shape in self.decoder.inputs.items()
            if name.startswith("past")
        }

    def only(self, rows: Any) -> "Steps":
        """A copy that goes on with these rows."""
        other = copy.copy(self)
        other.state = {name: x[rows] for name, x in self.state.items()}
        other.read = self.read[rows]
        return other
