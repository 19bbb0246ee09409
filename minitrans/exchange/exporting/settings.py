"""The settings of greedy decoding, which both export formats save."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from ...decoding import Search
from ...runs.generating import Generator
from ...runs.trained import MAX_TOKENS, Trained
from ...runs.translating import Translator, line_limit
from ...text.imported import ImportedTokenizer


def greedy_settings(trained: Trained) -> dict[str, Any]:
    """The rules of `translate` for a run trained on pairs, and otherwise those of `generate`."""
    model, codec, text = trained.model, trained.codec, trained.settings.text
    pairs = trained.translates
    generator = Generator(model, codec.target) if pairs else trained.generator()
    rules = generator.rules(Search(), 1, 1)
    endless = not (pairs or generator.lines or isinstance(codec.target, ImportedTokenizer))
    settings = {
        "task": "Answering" if pairs else "Continuing",
        "limit": line_limit(model) if pairs else None,
        "max_tokens": text.cap_extra if pairs else MAX_TOKENS,
        "window": None if codec.source else generator.context,
        "start": codec.target.start,
        "end": rules.end,
        "other_ends": list(rules.other_ends),
        "unwritable": rules.unwritable.tolist() + ([rules.end] if endless else []),
        "items": generator.lines,
    }
    if codec.source:  # its cap follows the source's length, up to the most for any length
        most = Translator(model, codec, text, Search(max_length=2**62)).caps(np.array([1]))
        settings |= {"task": "Translating", "max_tokens": most.item()}
        settings |= {"cap_ratio": text.cap_ratio, "cap_extra": text.cap_extra}
    return settings


def write_json(path: Path, value: Any) -> None:
    """Any text but a lone surrogate is written as it is."""
    text = json.dumps(value, ensure_ascii=False, indent=1)
    path.write_bytes(f"{text}\n".encode("utf-8", "backslashreplace"))
