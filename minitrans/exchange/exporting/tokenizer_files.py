"""A run's tokeniser as the files that transformers' AutoTokenizer loads."""

import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import Regex, decoders, models, normalizers, pre_tokenizers, processors

from ...ops.contract import require
from ...runs.trained import Trained
from ...special import FIRST, START, UNKNOWN
from ...text import bpe
from ...text.imported import ImportedTokenizer
from ...text.tokenizers import BpeTokenizer, Tokenizer, WordTokenizer
from .settings import write_json

# No token of ours has a space between two letters, so none can have one of these names.
SPECIALS = "<start of text>", "<end of text>", "<unknown token>"
_SPACES = r"\s\x1c-\x1f"  # Python's \s, to the library's regular expressions
_AFTER_WORD = "\uffff"  # a noncharacter
_TEMPLATE = (  # that of `prompt_for`
    "{% for m in messages %}{% if m.role == 'user' %}{{ bos_token + m.content | trim + bos_token }}"
    "{% else %}{{ m.content | trim + eos_token }}{% endif %}{% endfor %}"
)


def write_tokenizer(trained: Trained, folder: Path) -> None:
    """The generic class follows tokenizer.json, where a family's own may depart from it."""
    ours = trained.codec.target
    options: dict[str, Any] = {"tokenizer_class": "PreTrainedTokenizerFast"}
    if isinstance(ours, ImportedTokenizer):
        model, template = tokenizers.Tokenizer.from_str(ours.definition), ours.template
    else:
        model, template = _converted(ours), _TEMPLATE if trained.translates else None
        options["split_special_tokens"] = not template  # a text cannot spell a special token
        if trained.settings.text.task == "lines" and not template:
            start, _ = trained.codec.bounds
            model.post_processor = processors.TemplateProcessing(
                "s $A", special_tokens=[("s", start)]
            )
    options |= {
        "bos_token": model.id_to_token(ours.start),
        "eos_token": model.id_to_token(ours.end),
        "clean_up_tokenization_spaces": False,
        "model_input_names": ["input_ids", "attention_mask"],
    }
    if template:
        options["chat_template"] = template
    model.save(str(folder / "tokenizer.json"))
    write_json(folder / "tokenizer_config.json", options)


def _converted(ours: Tokenizer) -> Any:
    kinds = "chars", "bytes", "words", "bpe"
    require(ours.kind in kinds, f"it has target_tokens={ours.kind}: train with {', '.join(kinds)}")
    tokens = [*_byte_names(), *ours.tokens[256:]] if ours.kind == "bytes" else ours.tokens
    ids = {token: i for i, token in enumerate([*SPECIALS, *tokens], START)}
    cleaning, unknown = _normalizers(ours), SPECIALS[UNKNOWN]
    if isinstance(ours, WordTokenizer):
        model = tokenizers.Tokenizer(models.WordLevel(ids, unknown))
        token = rf"[^{_SPACES}]+"
        if ours.multiline:
            token += rf"|\n|(?!(?<=[^{_SPACES}]) [^{_SPACES}])[{_SPACES}&&[^\n]]+"
        model.pre_tokenizer = pre_tokenizers.Split(Regex(token), "removed", invert=True)
        model.decoder = decoders.Sequence(
            [
                decoders.Replace(Regex(rf"(?<=[^{_SPACES}])\z"), _AFTER_WORD),
                decoders.Fuse(),
                decoders.Replace(Regex(f"{_AFTER_WORD}(?=[^{_SPACES}])"), " "),
                decoders.Replace(_AFTER_WORD, ""),
            ]
        )
    elif isinstance(ours, BpeTokenizer):
        merges = list(_merges(ours.tokens, ids))
        model = tokenizers.Tokenizer(models.BPE(ids, merges, unk_token=unknown, fuse_unk=True))
        model.pre_tokenizer = pre_tokenizers.Split(Regex(bpe.WORD.pattern), "isolated")
        cleaning += [normalizers.Replace(x, unicodedata.normalize("NFC", x)) for x in bpe.STAND_INS]
        cleaning += [] if ours.multiline else [normalizers.Prepend(" ")]
        model.decoder = decoders.Sequence(
            [decoders.Fuse(), decoders.Strip(" ", int(not ours.multiline))]
        )
    else:
        model = tokenizers.Tokenizer(models.BPE(ids, [], unk_token=unknown))
        model.decoder = decoders.Fuse()
        if ours.kind == "bytes":
            model.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
            model.decoder = decoders.ByteLevel()
    model.normalizer = normalizers.Sequence(cleaning)
    model.add_special_tokens(list(SPECIALS))
    return model


def _normalizers(ours: Tokenizer) -> list[Any]:
    """Case is folded first, as it is for a prompt. The library has no step for upper case."""
    steps: list[Any] = []
    if ours.style.case == "lower":
        steps += [
            normalizers.Replace(Regex(r"(?<=\p{Cased})Σ(?!\p{Cased})"), "ς"),
            normalizers.Lowercase(),
        ]
    elif ours.style.case == "upper":
        known = set(unicodedata.normalize("NFD", "".join(ours.tokens)))
        for letter in filter(str.islower, map(chr, range(0x20000))):
            if unicodedata.normalize("NFD", letter.upper())[0] in known:
                steps.append(normalizers.Replace(letter, letter.upper()))
    if ours.style.normalize != "none":
        steps.append(normalizers.NFC() if ours.style.normalize == "nfc" else normalizers.NFD())
    return steps


def _merges(pieces: list[str], ids: dict[str, int]) -> Iterable[tuple[str, str]]:
    """SentencePiece joins the neighbours that make the earliest piece, however they split it."""
    for piece in pieces:
        halves = ((piece[:cut], piece[cut:]) for cut in range(len(piece) - 1, 0, -1))
        yield from (pair for pair in halves if min(ids.get(half, 0) for half in pair) >= FIRST)


def _byte_names() -> list[str]:
    """GPT-2's: a visible byte is its Latin-1 character, and the others count on from U+0100."""
    hidden = [byte for byte in range(256) if not chr(byte).isprintable() or byte == ord(" ")]
    return [chr(256 + hidden.index(byte) if byte in hidden else byte) for byte in range(256)]
