"""Run an ONNX export: from lines of text, through the graphs, to lines of text.

Export copies this module, and those that it imports, beside run.py. So none of them may need
more than NumPy and ONNX Runtime until a vocabulary asks for its library.
"""

import argparse
import codecs
import json
import math
import signal
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from ...backend import Array, Ids, use_kernels
from ...decoding.feeder import Feeder
from ...decoding.sampling import sample
from ...decoding.search import Rules, Search
from ...decoding.slots import fill_in, likely_lengths
from ...decoding.tree import along_tree
from ...limits import MAX_GENERATED_TOKENS
from ...models.pooling import pooling_weights
from ...packing import Packing, Sequences
from ...runs.pieces import Pieces, opening
from ...text.classes import ClassCodec, Ngrams, load_listed
from ...text.codec import Codec
from ...text.conversations import messages_of
from ...text.escaping import escaped
from ...text.imported import ImportedTokenizer
from ...text.lines import lines_of_blocks, with_lf_ends
from ...text.reading import Reading
from ...text.tokenizers import Tokenizer, load_tokenizer

BATCH_TOKENS, MOST_SOURCES, MOST_PROMPTS = 4096, 128, 16  # in one batch


class Network:
    """A graph, as a function from named inputs to named outputs."""

    def __init__(self, path: Path) -> None:
        options = onnxruntime.SessionOptions()  # one graph's idle threads would slow the other's
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self.session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        self.inputs = {x.name: x.shape for x in self.session.get_inputs()}
        self.outputs = [x.name for x in self.session.get_outputs()]

    def __call__(self, **given: Array) -> dict[str, Array]:
        found = self.session.run(None, {name: given[name] for name in self.inputs})
        return dict(zip(self.outputs, found, strict=True))


class GraphStepper(Feeder):
    """The decoder's graph with its cache: each step's `present.N` is the next one's `past.N`."""

    def __init__(self, decoder: Network, memory: dict[str, Array], window: int | None) -> None:
        super().__init__(window)
        self.decoder = decoder
        self.state = dict(memory)

    def select(self, rows: Ids) -> None:
        super().select(rows)
        self.state = {name: x[rows] for name, x in self.state.items()}

    def _restart(self) -> None:
        self.state = {name: x for name, x in self.state.items() if name.startswith("memory")}

    def _advance(self, tokens: Ids) -> Array:
        if self.position == 0:
            self.state |= self._empty_cache(len(tokens))
        found = self.decoder(ids=tokens, position=np.array(self.position, np.int64), **self.state)
        logits = found.pop("logits")
        self.state |= {name.replace("present", "past"): x for name, x in found.items()}
        return logits

    def _empty_cache(self, batch: int) -> dict[str, Array]:
        sizes = {"batch": batch, "past": 0}
        for name, memory in self.state.items():
            sizes |= zip(self.decoder.inputs.get(name, ()), memory.shape, strict=False)
        return {
            name: np.zeros([sizes.get(size, size) for size in shape], np.float32)
            for name, shape in self.decoder.inputs.items()
            if name.startswith("past")
        }


class Exported:
    """An exported folder, as a function from a list of lines to a list of outputs."""

    def __init__(self, folder: Path) -> None:
        self.settings = s = json.loads((folder / "settings.json").read_bytes())
        sides = {name: _tokenizer(folder / name) for name in {s["source"], s["target"]} if name}
        self.codec = Codec(sides[s["target"]], sides.get(s["source"]), s["copy"])
        self.encoder = Network(folder / "encoder.onnx") if s["source"] else None
        self.decoder = Network(folder / "decoder.onnx")

    def __call__(self, lines: list[str]) -> list[str | ValueError]:
        """Lines of equal length go through together, so nothing is padded."""
        results: list[str | ValueError] = [""] * len(lines)
        ids, by_length = self.read(lines), defaultdict(list)
        limit, labels = self.settings["limit"], self.settings["labels"]
        for i, row in enumerate(ids):
            count = len(row) - bool(self.encoder)  # without a source's end symbol
            if self.settings["task"] == "Answering" and len(messages_of(lines[i])) > 1:
                results[i] = ValueError("is a conversation; an export answers single messages")
            elif limit and count > limit:
                results[i] = ValueError(f"has {count:,} tokens; the limit is {limit:,}")
            elif count:
                by_length[len(row)].append(i)
        most = MOST_SOURCES if self.encoder else MOST_PROMPTS
        for length, alike in by_length.items():
            size = max(1, min(most, BATCH_TOKENS // length // (len(labels) or 1)))
            for first in range(0, len(alike), size):
                chosen = alike[first : first + size]
                with use_kernels(False):
                    found = self._search(np.array([ids[i] for i in chosen], np.int64))
                for i, best in zip(chosen, found, strict=True):
                    results[i] = labels[best]["text"] if labels else self._text(lines[i], best)
        return results

    def read(self, lines: list[str]) -> list[list[int]]:
        """The ids of each source, or of each prompt of a language model."""
        codec, s = self.codec, self.settings
        if s["task"] == "Translating":
            return codec.sources(lines).tolist()
        if s["task"] == "Continuing":
            return [opening(codec.target, codec.cased(x), s["items"])[0].tolist() for x in lines]
        first, last = s["ids_around"]
        prompts = (codec.cased(line.strip()).join(s["text_around"]) for line in lines)
        ids = ([*first, *codec.target.encode_all([text])[0].tolist(), *last] for text in prompts)
        return [row if line.strip() else [] for line, row in zip(lines, ids, strict=True)]

    def _text(self, line: str, ids: list[int]) -> str:
        codec, s = self.codec, self.settings
        if s["task"] == "Translating":
            return codec.text(ids, line)
        if s["task"] == "Continuing":
            prompt, space = opening(codec.target, codec.cased(line), s["items"])
            return line + Pieces(codec.target, prompt[s["items"] :].tolist(), (), space).finish(ids)
        answer = Pieces(codec.target, []).finish(ids).strip()
        return answer if s["multiline"] else " ".join(filter(None, answer.splitlines()))

    def _search(self, ids: Ids) -> list[Any]:
        """For each row of (batch, length) ids, its output's ids or its label's number."""
        s, (count, length) = self.settings, ids.shape
        memory, start, cap = {}, ids, s["max_tokens"]
        if self.encoder:
            memory, start = self.encoder(source=ids), np.full((count, 1), s["start"], np.int64)
            cap = min(cap, math.ceil(s["cap_ratio"] * length) + s["cap_extra"])
        unwritable, caps = np.array(s["unwritable"], np.int64), np.full(count, cap)
        rules = Rules(Search(), s["end"], unwritable, caps, other_ends=tuple(s["other_ends"]))
        if "nat_method" in s:
            return self._fill_slots(memory, length, rules)
        stepper = GraphStepper(self.decoder, memory, s["window"])
        if s["labels"]:
            ended = [(*label["ids"], s["end"]) for label in s["labels"]]
            return list(along_tree(stepper, start, ended).argmax(axis=1))
        return [best.ids for (best,) in sample(stepper, start, rules, [])]

    def _fill_slots(self, memory: dict[str, Array], length: int, rules: Rules) -> list[list[int]]:
        s, lengths = self.settings, np.full(len(rules.caps), length)
        if "lengths" in memory:
            slots, _ = likely_lengths(memory["lengths"], lengths, s["length_range"], rules)
        else:
            canvas = np.ceil(s["canvas_ratio"] * lengths).astype(np.int64) + s["canvas_extra"]
            slots = Packing(canvas.clip(1, s["most_slots"]))

        def logits_of(inputs: Sequences) -> Array:
            """(slots, vocabulary), from one call for each number of slots"""
            logits = np.empty((slots.tokens, self.codec.target.size), np.float32)
            for count in np.unique(slots.lengths):
                alike = slots.lengths == count
                places, own = slots.grid[alike, :count], {n: x[alike] for n, x in memory.items()}
                logits[places] = self.decoder(ids=inputs.ids[places], **own)["logits"]
            return logits

        return [best.ids for (best,) in fill_in(logits_of, slots, 0, s["nat_method"], rules)]


class ExportedClassifier:
    """An exported encoder, as a function from a list of lines to their labels or tags."""

    with_probability = False  # after each output, and a tab

    def __init__(self, folder: Path) -> None:
        self.settings = s = json.loads((folder / "settings.json").read_bytes())
        classes, source = load_listed((folder / s["target"]).read_bytes()), folder / s["source"]
        self.codec = ClassCodec(classes, _tokenizer(source), per_word=s["task"] == "Tagging")
        self.network = Network(folder / "classifier.onnx")

    def __call__(self, lines: list[str]) -> list[str | ValueError]:
        return [self._answer(line) if line.strip() else "" for line in lines]

    def outputs(self, source: Sequences, firsts: Sequences) -> dict[str, Array]:
        """The logits and the probabilities, (1, outputs, classes), of one line's pieces."""
        inputs = source.ids, source.packing, firsts.ids, firsts.packing
        owners, weights = pooling_weights(self.settings["pooling"], *inputs)
        pooling = np.zeros((1, len(firsts.ids), len(owners)), np.float32)
        pooling[0, owners, np.arange(len(owners))] = weights
        ids = {"source": source.ids, "ids": firsts.ids}
        return self.network(
            pooling=pooling, **{n: x[None].astype(np.int64) for n, x in ids.items()}
        )

    def _answer(self, line: str) -> str | ValueError:
        source, firsts = self.codec.pieces([line])
        if (count := source.packing.tokens) > self.settings["limit"]:
            return ValueError(f"has {count:,} tokens; the limit is {self.settings['limit']:,}")
        log_p = np.log(self.outputs(source, firsts)["probabilities"][0] + 1e-30)
        ids = self.codec.best_tags(log_p)
        text, chance = self.codec.text(ids), np.exp(log_p[np.arange(len(ids)), ids].mean())
        return f"{text}\t{chance:.4f}" if self.with_probability else text


def open_export(folder: Path) -> Exported | ExportedClassifier:
    return (ExportedClassifier if (folder / "classifier.onnx").exists() else Exported)(folder)


def _tokenizer(path: Path) -> Tokenizer:
    data = path.read_bytes()
    kind = json.loads(data).get("kind")
    if kind == Ngrams.kind:
        return load_listed(data)
    return load_tokenizer(kind, data) if kind else ImportedTokenizer.from_bytes(data)


def main(folder: Path, description: str | None) -> None:
    parser = argparse.ArgumentParser(description=description)
    model = open_export(folder)
    if isinstance(model, ExportedClassifier):
        parser.add_argument("--probability", action="store_true", help="print it after each output")
        model.with_probability = parser.parse_args().probability
    else:
        parser.add_argument("--max-tokens", type=int, help="the most tokens to write for a line")
    if isinstance(model, Exported) and (most := parser.parse_args().max_tokens) is not None:
        if not 0 <= most <= MAX_GENERATED_TOKENS:
            parser.error(f"--max-tokens must lie between 0 and {MAX_GENERATED_TOKENS:,}")
        usual = model.settings["max_tokens"]
        model.settings["max_tokens"] = min(most, usual) if model.encoder else most
    if hasattr(signal, "SIGPIPE"):  # end quietly when the output's reader does
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    stream: Any = sys.stdin.buffer
    blocks = codecs.iterdecode(iter(lambda: stream.read1(1 << 18), b""), "utf-8-sig")
    reading, number, refused = Reading.from_json(model.settings["reading"]), 0, False
    try:
        for lines in reading.without_answers(lines_of_blocks(with_lf_ends(iter(blocks)))):
            for result in model(lines):
                number += 1
                if isinstance(result, ValueError):
                    print(f"error: line {number} {result}", file=sys.stderr)
                    result, refused = "", True
                line = escaped(result) if model.settings["multiline"] else result
                sys.stdout.buffer.write(f"{line}\n".encode("utf-8", "replace"))
            sys.stdout.buffer.flush()
    except UnicodeDecodeError:
        sys.exit("error: standard input is not UTF-8")
    sys.exit(int(refused))
