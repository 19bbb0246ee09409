"""What goes beside the ONNX graphs: run.py, its settings and its vocabularies."""

import base64
import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from ...decoding import Search
from ...errors import InputError
from ...models import NAT
from ...ops.contract import require
from ...ops.ctc import BLANK
from ...runs.generating import Generator
from ...runs.prompts import prompt_for
from ...runs.trained import MAX_TOKENS, Trained
from ...runs.translating import Translator, line_limit
from ...text import bpe
from ...text.imported import ImportedTokenizer
from ...text.reading import Reading
from ...text.tokenizers import BareWordTokenizer, BpeTokenizer, Tokenizer, WordTokenizer
from .script import assemble

_CLASSES = {
    "chars": "Characters",
    "bytes": "Bytes",
    "words": "Words",
    "bare_words": "BareWords",
    "bpe": "Subwords",
    "imported": "Imported",
}
_MESSAGE = "\ue000message\ue001"  # it shows where a chat template puts the user's words


def write_json(path: Path, value: Any) -> None:
    """Any text but a lone surrogate is written as it is."""
    text = json.dumps(value, ensure_ascii=False, indent=1)
    path.write_bytes(f"{text}\n".encode("utf-8", "backslashreplace"))


def write_runner(trained: Trained, folder: Path) -> None:
    codec = trained.codec
    settings = _translating(trained) if codec.source else language_model_settings(trained)
    if trained.usage.prompted:
        settings |= _prompt(trained)
    sides = {"target": codec.target}
    if codec.source and codec.source is not codec.target:
        sides["source"] = codec.source
    for side, tokenizer in sides.items():
        saved = _vocabulary(tokenizer, folder / side) | {"class": _CLASSES[tokenizer.kind]}
        write_json(folder / f"{side}.json", saved | {"copies_words": codec.copy and codec.in_words})
    settings["source"] = codec.source and f"{list(sides)[-1]}.json"
    settings["target"] = "target.json"
    settings["labels"] = [
        {"text": label, "ids": codec.target.encode_all([label.strip()])[0].tolist()}
        for label in trained.labels
    ]
    if trained.labels:
        settings["search"] = "best_label"
    reading = (trained.translates and trained.usage.reading) or Reading()
    settings["table"] = {
        "columns": [number - 1 for number in reading.numbers[:-1]],
        "width": reading.width,
        "names": [name.casefold() for name in reading.names],
    }
    write_json(folder / "settings.json", settings)
    classes = [settings["task"], settings["search"], *(_CLASSES[t.kind] for t in sides.values())]
    (folder / "run.py").write_text(assemble(classes), "utf-8")


def _translating(trained: Trained) -> dict[str, Any]:
    model, text, tokenizer = trained.model, trained.settings.text, trained.codec.target
    translator = Translator(model, trained.codec, text, Search(max_length=2**62))
    settings = {
        "task": "Translating",
        "search": "greedy",
        "batch": 128,
        "limit": translator.limit,
        "max_tokens": int(translator.caps(np.array([1]))[0]),
        "cap_ratio": text.cap_ratio,
        "cap_extra": text.cap_extra,
        "copy": trained.codec.copy,
        "start": tokenizer.start,
        "end": tokenizer.end,
        "other_ends": [],
        "unwritable": list(tokenizer.unwritable),
    }
    if not isinstance(model, NAT):
        return settings
    require(not trained.labels, "arch=nat with labels: train with --set labels=false")
    c, ctc = model.config, model.config.nat_method == "ctc"
    return settings | {
        "search": "parallel",
        "ctc": ctc,
        "unwritable": [i for i in tokenizer.unwritable if not (ctc and i == BLANK)],
        "passes": Search.iterations if c.nat_method == "mask_predict" else 1,
        "canvas_ratio": c.canvas_ratio,
        "canvas_extra": c.canvas_extra,
        "most_slots": c.position_limit,
        "length_range": c.length_range,
    }


def language_model_settings(trained: Trained) -> dict[str, Any]:
    """The rules of `translate` if the run is tuned on pairs, and otherwise those of `generate`."""
    tokenizer, tuned = trained.codec.target, trained.translates
    generator = Generator(trained.model, tokenizer) if tuned else trained._generator("")[0]
    rules = generator._rules(Search(), 1, 1)
    endless = not (tuned or generator.lines or isinstance(tokenizer, ImportedTokenizer))
    return {
        "task": "Answering" if tuned else "Continuing",
        "search": "greedy",
        "batch": 16,
        "limit": line_limit(trained.model) if tuned else None,
        "max_tokens": trained.settings.text.cap_extra if tuned else MAX_TOKENS,
        "window": generator._window,
        "end": rules.end,
        "other_ends": list(rules.other_ends),
        "unwritable": rules.unwritable.tolist() + [rules.end] * endless,
        "ids_around": ([generator._bounds[0]], []) if generator.lines else _added_ids(tokenizer),
        "items": generator.lines,
        "in_words": trained.codec.in_words,
    }


def _added_ids(tokenizer: Tokenizer) -> tuple[list[int], list[int]]:
    """The special ids that the tokeniser puts before a whole text, and after it."""
    whole, bare = tokenizer.encode("a").tolist(), tokenizer.encode_all(["a"])[0].tolist()
    first = next(i for i in range(len(whole) + 1) if whole[i : i + len(bare)] == bare)
    return whole[:first], whole[first + len(bare) :]


def _prompt(trained: Trained) -> dict[str, Any]:
    """What `prompt_for` puts round a source."""
    tokenizer = trained.codec.target
    if not isinstance(tokenizer, ImportedTokenizer):
        first, last = prompt_for(trained.codec, "").tolist()
        return {"text_around": ["", ""], "ids_around": [[first], [last]]}
    chat = tokenizer.chat_text(_MESSAGE)
    if chat is None:
        return {"text_around": ["", "\n"]}
    around = chat.split(_MESSAGE)
    trial = "A \"b\" <c>\n'd' & é"
    if len(around) != 2 or tokenizer.chat_text(trial) != trial.join(around):
        raise InputError("its chat template changes or repeats the user's message")
    return {"text_around": around, "ids_around": [[], []]}


def _vocabulary(tokenizer: Tokenizer, stem: Path) -> dict[str, Any]:
    """What run.py's class for this kind needs. A library's own model goes in a file beside it."""
    if isinstance(tokenizer, ImportedTokenizer):
        stem.with_name("tokenizer.json").write_text(tokenizer.definition, "utf-8")
        return {"file": "tokenizer.json"}
    style, stored = tokenizer.style, json.loads(tokenizer.to_bytes())
    saved: dict[str, Any] = style.fields._asdict() | {
        "multiline": style.multiline,
        "case": style.case,
    }
    saved["normalize"] = None if style.normalize == "none" else style.normalize.upper()
    if isinstance(tokenizer, BareWordTokenizer):
        saved |= {"token": tokenizer._token.pattern, "word": tokenizer._word.pattern}
    elif isinstance(tokenizer, WordTokenizer):
        token = tokenizer.WITH_LAYOUT.pattern if style.multiline else r"\S+"
        saved |= {"token": token, "word": r"\S+"}
    elif isinstance(tokenizer, BpeTokenizer):
        stem.with_suffix(".model").write_bytes(base64.b64decode(stored["model"]))
        added = sorted(tokenizer._added)  # characters that SentencePiece lacks
        apart = re.escape("".join(added))
        part = f"[{apart}]|" * bool(added) + bpe.WORD.pattern.replace("[^", f"[^{apart}")
        saved |= {"file": f"{stem.name}.model", "added": added, "part": part}
        saved |= {"reserved": bpe.RESERVED, "stand_ins": bpe.STAND_INS}
    return saved | {"tokens": tokenizer.tokens}
