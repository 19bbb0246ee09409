"""How a language model decodes, as both formats write it down."""

import json
from pathlib import Path
from typing import Any

from ...decoding import Search
from ...runs.generating import Generator
from ...runs.trained import MAX_TOKENS, Trained
from ...runs.translating import line_limit
from ...text.imported import ImportedTokenizer


def language_model_settings(trained: Trained) -> dict[str, Any]:
    """The rules of `translate` if the run is tuned on pairs, and otherwise those of `generate`."""
    tokenizer, tuned = trained.codec.target, trained.translates
    generator = Generator(trained.model, tokenizer) if tuned else trained._generator("")[0]
    rules = generator._rules(Search(), 1, 1)
    endless = not (tuned or generator.lines or isinstance(tokenizer, ImportedTokenizer))
    return {
        "task": "Answering" if tuned else "Continuing",
        "batch": 16,
        "limit": line_limit(trained.model) if tuned else None,
        "max_tokens": trained.settings.text.cap_extra if tuned else MAX_TOKENS,
        "window": generator._window,
        "end": rules.end,
        "other_ends": list(rules.other_ends),
        "unwritable": rules.unwritable.tolist() + ([rules.end] if endless else []),
        "items": generator.lines,
    }


def write_json(path: Path, value: Any) -> None:
    """Any text but a lone surrogate is written as it is."""
    text = json.dumps(value, ensure_ascii=False, indent=1)
    path.write_bytes(f"{text}\n".encode("utf-8", "backslashreplace"))
