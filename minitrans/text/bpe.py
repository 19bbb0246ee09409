"""SentencePiece's byte-pair encoding, set up so that it never alters the text."""

import io
import re
import unicodedata
from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

# A word with the space before it, a line break, or the rest of a run of spaces.
WORD = re.compile(r" ?[^ \n]+|\n| +(?= )| ")
LONGEST_WORD = 200  # characters of one word that training looks at
TRAINING_CHARACTERS = 1_000_000  # of distinct words, the commonest first

# SentencePiece gives these characters meanings of its own. Each is swapped for one that
# Unicode deems a duplicate of another, and which is first replaced by that other.
RESERVED = "\u2581\u2585\t\n\r\0\x1f"
STAND_INS = "\u2000\u2001\u2329\u232a\u1fef\u1ffd\u037e"
ESCAPE = str.maketrans(RESERVED, STAND_INS)
UNESCAPE = str.maketrans(STAND_INS + "\u2581", RESERVED + " ")
_CANONICAL = [(x, unicodedata.normalize("NFC", x)) for x in STAND_INS]


def without_stand_ins(text: str) -> str:
    for stand_in, canonical in _CANONICAL:
        text = text.replace(stand_in, canonical)
    return text


def words(text: str) -> list[str]:
    """What `WORD` finds, with some empty strings. Splitting is three times as fast as matching."""
    if "  " in text or "\0" in text:
        return WORD.findall(text)
    return text.replace(" ", "\0 ").replace("\n", "\0\n\0").split("\0")


def train(counts: Counter[str], characters: Sequence[str], max_size: int) -> bytes:
    """A model with a piece for each of `characters`, and merges learned from word counts."""
    import sentencepiece

    proto = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=_training_rows(counts, characters),
        input_format="tsv",
        model_writer=proto,
        model_type="bpe",
        vocab_size=max_size,
        hard_vocab_limit=False,
        character_coverage=1.0,
        required_chars="".join(characters).replace(" ", "").translate(ESCAPE),
        normalization_rule_name="identity",
        add_dummy_prefix=False,
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
        bos_id=0,
        eos_id=1,
        unk_id=2,
        num_threads=1,
        minloglevel=2,
    )
    return proto.getvalue()


def _training_rows(counts: Counter[str], characters: Sequence[str]) -> Iterator[str]:
    for character in characters:
        yield f"{character.translate(ESCAPE)}\t1"
    room = TRAINING_CHARACTERS
    for word, count in counts.most_common():
        yield f"{word[:LONGEST_WORD].translate(ESCAPE)}\t{count}"
        room -= min(len(word), LONGEST_WORD)
        if room <= 0:
            return


def load(proto: bytes) -> Any:
    import sentencepiece

    model = sentencepiece.SentencePieceProcessor(model_proto=proto)
    if (model.bos_id(), model.eos_id(), model.unk_id()) != (0, 1, 2):
        raise ValueError("the start, end and unknown symbols are not ids 0, 1 and 2")
    return model


def pieces(model: Any) -> list[str]:
    """The text of every id."""
    return [model.id_to_piece(i).translate(UNESCAPE) for i in range(model.get_piece_size())]


def encode(model: Any, word: str) -> bytes:
    """The word's ids as packed int32."""
    return array("i", model.encode(word.translate(ESCAPE).encode("utf-8", "replace"))).tobytes()
