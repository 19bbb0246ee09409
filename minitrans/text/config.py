"""How text becomes ids."""

from typing import Annotated, Literal

from ..config import Config, Count, Range
from ..limits import MAX_CONTEXT, MAX_LINE_TOKENS

Kind = Literal[
    "chars", "bytes", "words", "bpe", "bare_words", "imported",
    "ngrams", "classes",  # an encoder's
    "gpt2",  # in format 1
]  # fmt: skip
CLASS_TASKS = "labels", "tags"


class TextConfig(Config):
    task: Literal["translate", "labels", "tags", "lm", "lines"] = "translate"
    source_tokens: Kind = "chars"
    target_tokens: Kind = "chars"
    normalize: Literal["nfc", "nfd", "none"] = "nfc"  # nfd splits accents and Hangul syllables
    vocab_size: Annotated[int, Range(4, 1_000_000)] = 8000  # a ceiling, for words, bpe and ngrams
    shared_vocab: bool = True  # if both sides have the same kind of token
    labels: bool | None = None  # whether the targets are a closed set; None: by the data
    max_length: Annotated[int, Range(1, MAX_LINE_TOKENS)] = 1024  # of a side, to train on
    context: Annotated[int, Range(1, MAX_CONTEXT)] = 128  # of a language model
    cap_ratio: Annotated[float, Range(0, 10_000)] = 2.0  # a translation has at most
    cap_extra: Count = 10  # cap_ratio * source tokens + cap_extra tokens
