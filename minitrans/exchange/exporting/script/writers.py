"""run.py: from lines to lines. A writer is a task, such as `Translating`, and a search."""

import math
from collections import defaultdict
from typing import Any

import numpy as np

from .network import Network, Steps, log_softmax

BATCH_TOKENS = 4096


class Task:
    def __init__(self, settings: dict[str, Any], source: Any, target: Any, search: Any) -> None:
        self.settings = settings
        self.source = source
        self.target = target
        self.search = search
        self.decoder = Network("decoder.onnx")
        self.encoder = Network("encoder.onnx") if source else None

    def read(self, line: str) -> list[int]:
        """The line's ids; none if its output is empty."""
        raise NotImplementedError

    def text(self, line: str, ids: list[int]) -> str:
        raise NotImplementedError

    def cap(self, length: int) -> int:
        """The most tokens to write after reading this many."""
        return int(self.settings["max_tokens"])

    def begin(self, ids: Any) -> tuple[Steps, Any]:
        """The decoder when it has read the lines, and its first logits."""
        steps = Steps(self.decoder, {}, self.settings["window"])
        return steps, steps.feed(ids)

    def __call__(self, lines: list[str]) -> list[str | ValueError]:
        """Lines of equal length go through together, so nothing is padded."""
        results: list[str | ValueError] = [""] * len(lines)
        ids, by_length = list(map(self.read, lines)), defaultdict(list)
        limit, labels = self.settings["limit"], self.settings["labels"]
        for i, row in enumerate(ids):
            count = len(row) - bool(self.source)  # without a source's end symbol
            if limit and count > limit:
                results[i] = ValueError(f"has {count:,} tokens; the limit is {limit:,}")
            elif row:
                by_length[len(row)].append(i)
        for length, alike in by_length.items():
            size = max(1, min(self.settings["batch"], BATCH_TOKENS // length))
            for first in range(0, len(alike), size):
                chosen = alike[first : first + size]
                found = self.search(self, np.array([ids[i] for i in chosen], np.int64))
                for i, best in zip(chosen, found, strict=True):
                    results[i] = labels[best]["text"] if labels else self.text(lines[i], best)
        return results


class Translating(Task):
    """An encoder reads the line."""

    def prepared(self, line: str) -> tuple[str, list[str]]:
        """The source, and its unknown tokens if the model can copy them."""
        has_columns = self.source.saved["columns"] > 1 and "\t" in line and line.strip()
        text = self.source.cased(line if has_columns else line.strip())
        return text, self.source.unknown(text) if self.settings["copy"] else []

    def read(self, line: str) -> list[int]:
        ids = self.source.encode(*self.prepared(line))
        return [*ids, self.settings["end"]] if ids else []

    def text(self, line: str, ids: list[int]) -> str:
        return str(self.target.decode(ids, self.prepared(line)[1] if self.settings["copy"] else []))

    def cap(self, length: int) -> int:
        cap = math.ceil(self.settings["cap_ratio"] * length) + self.settings["cap_extra"]
        return int(min(cap, self.settings["max_tokens"]))

    def begin(self, ids: Any) -> tuple[Steps, Any]:
        assert self.encoder
        steps = Steps(self.decoder, self.encoder(source=ids), None)
        return steps, steps.feed(np.full((len(ids), 1), self.settings["start"], np.int64))


class Answering(Task):
    """A language model reads the line inside its prompt."""

    def read(self, line: str) -> list[int]:
        before, after = self.settings["text_around"]
        ids = self.target.encode(before + self.target.cased(line.strip()) + after)
        first, last = self.settings["ids_around"]
        return [*first, *ids, *last] if line.strip() else []

    def text(self, line: str, ids: list[int]) -> str:
        return " ".join(filter(None, self.target.decode(ids).rstrip("\ufffd").strip().splitlines()))


class Continuing(Task):
    """A language model goes on from the line."""

    def space(self, line: str) -> str:
        """A word's token starts with the space before it, so the model writes a last space."""
        return " " if self.settings["in_words"] and line.endswith(" ") else ""

    def read(self, line: str) -> list[int]:
        ids = self.target.encode(self.target.cased(line).removesuffix(self.space(line)))
        first, last = self.settings["ids_around"]
        return [*first, *ids, *last] or list(self.target.encode("\n"))

    def text(self, line: str, ids: list[int]) -> str:
        context = self.read(line)[self.settings["items"] :][-8:]  # it decides spaces and accents
        before, both = self.target.decode(context), self.target.decode(context + ids)
        new = both[len(before) :] if both.startswith(before) else self.target.decode(ids)
        return line + str(new.rstrip("\ufffd").removeprefix(self.space(line)))


def greedy(task: Task, ids: Any) -> list[list[int]]:
    """Write each row's likeliest token until it is the end symbol."""
    end, (steps, logits) = task.settings["end"], task.begin(ids)
    written: list[list[int]] = [[] for _ in ids]
    live, unwritable = np.arange(len(ids)), np.array(task.settings["unwritable"], np.int64)
    for left in reversed(range(task.cap(ids.shape[1]))):
        for other in task.settings["other_ends"]:
            logits[:, end] = np.logaddexp(logits[:, end], logits[:, other])
            logits[:, other] = -np.inf
        logits[:, unwritable] = -np.inf
        tokens = logits.argmax(axis=1)
        if not (going := tokens != end).all():
            steps, live, tokens = steps.only(going), live[going], tokens[going]
        for row, token in zip(live.tolist(), tokens.tolist(), strict=True):
            written[row].append(token)
        if not (left and len(live)):
            break
        logits = steps.feed(tokens[:, None])
    return written


def best_label(task: Task, ids: Any) -> list[int]:
    """Score every label. Labels that begin alike share those steps."""
    labels = [[*label["ids"], task.settings["end"]] for label in task.settings["labels"]]
    totals = np.zeros((len(labels), len(ids)))
    waiting = [(*task.begin(ids), 0, list(range(len(labels))))]
    while waiting:
        steps, logits, depth, chosen = waiting.pop()
        log_p, longer = log_softmax(logits), defaultdict(list)
        for i in chosen:
            totals[i] += log_p[:, labels[i][depth]]
            if len(labels[i]) > depth + 1:
                longer[labels[i][depth]].append(i)
        for token, alike in longer.items():
            branch = steps.only(slice(None))
            logits = branch.feed(np.full((len(ids), 1), token, np.int64))
            waiting.append((branch, logits, depth + 1, alike))
    return list(totals.argmax(axis=0))


def parallel(task: Task, ids: Any) -> list[list[int]]:
    """Choose a number of slots for each row, and fill them all at once."""
    assert task.encoder
    settings, memory, length = task.settings, task.encoder(source=ids), ids.shape[1]
    if "lengths" in memory:
        counts = length + memory["lengths"].argmax(axis=1) - settings["length_range"]
        counts = counts.clip(1, task.cap(length) + 1)
    else:
        count = math.ceil(settings["canvas_ratio"] * length) + settings["canvas_extra"]
        counts = np.full(len(ids), count).clip(1, settings["most_slots"])
    written: list[list[int]] = [[] for _ in ids]
    for count in set(counts.tolist()):
        (rows,) = (counts == count).nonzero()
        filled = fill(task, {name: x[rows] for name, x in memory.items()}, (len(rows), count))
        for row, slots in zip(rows, filled.tolist(), strict=True):
            slots = slots[: [*slots, settings["end"]].index(settings["end"])]
            if settings["ctc"]:  # merge the repeats, and drop the blanks, which have id 0
                slots = [x for x, last in zip(slots, [0, *slots], strict=False) if x and x != last]
            written[row] = slots
    return written


def fill(task: Task, memory: dict[str, Any], shape: tuple[int, int]) -> Any:
    """Each pass after the first empties the least likely slots, to id 0, and fills them again."""
    slots, log_p, passes = np.zeros(shape, np.int64), np.zeros(shape), task.settings["passes"]
    for left in range(passes, 0, -1):
        ranks = log_p.argsort(axis=1, kind="stable").argsort(axis=1)
        empty = ranks < max(shape[1] * left // passes, 1)
        scores = log_softmax(task.decoder(ids=np.where(empty, 0, slots), **memory)["logits"])
        scores[..., task.settings["unwritable"]] = -np.inf
        slots = np.where(empty, scores.argmax(axis=2), slots)
        log_p = np.where(empty, scores.max(axis=2), log_p)
    return slots
