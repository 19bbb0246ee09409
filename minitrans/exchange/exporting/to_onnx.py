"""A run as ONNX graphs, with its vocabularies, its settings and the code that runs them."""

import base64
import json
import shutil
from dataclasses import asdict
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from ...backend import Array
from ...compiler import UnrecordableError
from ...errors import InputError
from ...layers import Run
from ...models import NAT, Encoder, Model
from ...ops.contract import require
from ...runs.prompts import prompt_for
from ...runs.trained import Trained
from ...text.imported import ImportedTokenizer
from ...text.reading import Reading
from .checking import compare, made_up_ids, made_up_lines, whole_pass
from .networks import write_classifier, write_networks
from .runtime import Exported, ExportedClassifier, GraphStepper, open_export
from .settings import greedy_settings, write_json

# runtime.py, and all that it imports. The copies keep their folders, so their imports hold.
_COPIED = {
    ".": "backend config errors limits packing special",
    "ops": "activations contract dropout loss",
    "decoding": "feeder sampling search slots tree",
    "models": "pooling",
    "text": "bpe classes codec conversations corpus escaping fields imported lines reading "
    "style tokenizers unknown",
    "runs": "pieces",
    "exchange/exporting": "runtime",
}
_RUN = '''"""Run this model on each line of standard input:  python run.py < lines.txt

It needs:  pip install {libraries}
"""

import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE))

from minitrans_runtime.exchange.exporting.runtime import main, open_export


def load():
    """The model, as a function from a list of lines to a list of outputs."""
    return open_export(HERE)


if __name__ == "__main__":
    main(HERE, __doc__)
'''
_MESSAGE = "\ue000message\ue001"  # it shows where a chat template puts the user's words


def write_onnx(trained: Trained, folder: Path) -> None:
    c, codec = trained.settings.model, trained.codec
    require(c.arch != "rnn", "it has arch=rnn: train with --arch transformer")
    require(c.wiring == "last", f"it has wiring={c.wiring}: train with --set wiring=last")
    sides, libraries = {"target": codec.target}, {"numpy", "onnxruntime"}
    if codec.source and codec.source is not codec.target:
        sides["source"] = codec.source
    for side, tokenizer in sides.items():
        saved = json.loads(tokenizer.to_bytes())
        write_json(folder / f"{side}.json", saved)
        if tokenizer.kind == "bpe":  # the libraries' own files are for other languages
            (folder / f"{side}.model").write_bytes(base64.b64decode(saved["model"]))
            libraries.add("sentencepiece")
        elif tokenizer.kind == "imported":
            (folder / "tokenizer.json").write_text(saved["definition"], "utf-8")
            libraries.add("tokenizers")
    files = {"source": codec.source and f"{list(sides)[-1]}.json", "target": "target.json"}
    model = trained.model
    settings = _class_settings(trained) if isinstance(model, Encoder) else _settings(trained)
    write_json(folder / "settings.json", settings | files)
    _write_code(folder, sorted(libraries))
    try:
        if isinstance(model, Encoder):
            write_classifier(model, folder)
        else:
            write_networks(model, folder)
    except UnrecordableError as error:
        raise InputError(f"a graph cannot express {error}") from None
    _check(trained, folder)


def _write_code(folder: Path, libraries: list[str]) -> None:
    (folder / "run.py").write_text(_RUN.format(libraries=" ".join(libraries)), "utf-8")
    for place, modules in _COPIED.items():
        ours, copies = Path(__file__).parents[2] / place, folder / "minitrans_runtime" / place
        copies.mkdir(parents=True)
        for module in modules.split():
            shutil.copyfile(ours / f"{module}.py", copies / f"{module}.py")


def _settings(trained: Trained) -> dict[str, Any]:
    codec, c, settings = trained.codec, trained.model.config, greedy_settings(trained)
    if isinstance(trained.model, NAT):
        require(not trained.labels, "arch=nat with labels: train with --set labels=false")
        names = "nat_method", "canvas_ratio", "canvas_extra", "length_range"
        settings |= {name: getattr(c, name) for name in names}
        settings["most_slots"] = c.position_limit
    if settings["task"] == "Answering":
        settings |= _prompt(trained)
    settings["copy"] = codec.copy
    settings["multiline"] = trained.translates and trained.multiline
    settings["labels"] = [
        {"text": label, "ids": codec.target.encode_all([label.strip()])[0].tolist()}
        for label in trained.labels
    ]
    settings["reading"] = asdict((trained.translates and trained.usage.reading) or Reading())
    return settings


def _class_settings(trained: Trained) -> dict[str, Any]:
    model: Any = trained.model
    return {
        "task": "Tagging" if model.config.per_word else "Labelling",
        "limit": trained.writer().limit,
        "pooling": model.decoder[0].kind,
        "multiline": trained.multiline,
        "reading": asdict(trained.usage.reading or Reading()),
    }


def _prompt(trained: Trained) -> dict[str, Any]:
    """What `prompt_for` puts around a source, so that the export needs no Jinja."""
    codec, tokenizer, text = trained.codec, trained.codec.target, _MESSAGE
    if isinstance(tokenizer, ImportedTokenizer):
        text = tokenizer.chat_text(_MESSAGE) or f"{_MESSAGE}\n"
        trial = "A \"b\" <c>\n'd' & é"
        plain = tokenizer.chat_text(trial) in (None, text.replace(_MESSAGE, trial))
        require(plain, "its chat template changes the user's message")
    around = text.split(_MESSAGE)
    whole = prompt_for(codec, "a").tolist()
    bare = tokenizer.encode_all([codec.cased("a").join(around)])[0].tolist()
    first = next(i for i in range(len(whole) + 1) if whole[i : i + len(bare)] == bare)
    return {"text_around": around, "ids_around": [whole[:first], whole[first + len(bare) :]]}


def _check(trained: Trained, folder: Path) -> None:
    try:
        exported = open_export(folder)
        if isinstance(exported, ExportedClassifier):
            return _check_classes(trained, exported)
        for source_length, length in (1, 2), (9, 40):
            _check_logits(trained.model, exported, source_length, length)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # ONNX Runtime's errors have no base of their own
        raise InputError(f"ONNX Runtime says: {' '.join(str(error).split())}") from None
    if trained.translates:
        codec = trained.codec
        for line in filter(str.strip, made_up_lines(trained)):
            wanted = codec.sources([line]).ids if codec.source else prompt_for(codec, line)
            same = np.array_equal(exported.read([line])[0], wanted)
            require(same, f"its tokeniser would give other ids for {line!r}")


def _check_classes(trained: Trained, exported: ExportedClassifier) -> None:
    words = ["The", "old", "man", "and", "the", "Cafe\u0301,", "naïve", "今天", "12!"]
    for count in (1, len(words)):
        line = " ".join(words[:count])
        source, firsts = exported.codec.pieces([line])
        if source.packing.tokens <= exported.settings["limit"]:
            batch = trained.batch([(line, trained.translate(line))])
            compare(exported.outputs(source, firsts)["logits"][0], trained.model(batch, Run())[0])


def _check_logits(model: Model, exported: Exported, source_length: int, length: int) -> None:
    source, memory, ids = None, {}, made_up_ids(model, model.vocabulary.target, length)
    if exported.encoder:
        source = made_up_ids(model, model.vocabulary.source or 0, source_length)
        memory = exported.encoder(source=source)
    if isinstance(model, NAT):
        compare(exported.decoder(ids=ids, **memory)["logits"], whole_pass(model, source, ids))
        return
    stepper = GraphStepper(exported.decoder, memory, None)
    found: list[Array] = []
    first = 1 if exported.encoder else ids.shape[1] // 2  # a prompt goes in whole
    for start, stop in pairwise([0, *range(first, ids.shape[1] + 1)]):
        if exported.encoder and found:  # after a ruled-out token, a transducer is all rounding
            ids[:, start] = found[-1].argmax(axis=1)
        found.append(stepper.feed(ids[:, start:stop])[:, : model.vocabulary.target])
    wanted = whole_pass(model, source, ids)  # (batch, length, vocabulary)
    compare(np.stack(found, axis=1), wanted[:, first - 1 :, : model.vocabulary.target])
