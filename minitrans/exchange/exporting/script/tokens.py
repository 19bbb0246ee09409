"""run.py: text to ids and back."""

import json
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import sentencepiece
import tokenizers

HERE = Path(__file__).resolve().parent
UNKNOWN = 2  # after the start and the end symbol


def read_json(name: str) -> Any:
    return json.loads((HERE / name).read_bytes())


class Characters:
    """A token for each character. Other kinds of token change `split` and `join`."""

    def __init__(self, saved: dict[str, Any]) -> None:
        self.saved = saved
        self.texts = ["", "", "\ufffd", *saved["tokens"]]
        self.ids = {token: i for i, token in enumerate(saved["tokens"], UNKNOWN + 1)}

    def split(self, text: str) -> list[str]:
        return list(text)

    def join(self, tokens: list[str]) -> str:
        return "".join(tokens)

    def tokens(self, text: str) -> list[str]:
        """A source may have columns. A tab opens one of text, and a tag is a tab and its name."""
        if self.saved["normalize"]:
            text = unicodedata.normalize(self.saved["normalize"], text)
        if self.saved["columns"] == 1 or "\t" not in text:
            return self.split(text)
        tokens = []
        for column, field in enumerate(text.split("\t")):
            if column in self.saved["tags"]:
                tokens += ["\t" + tag for tag in re.findall(r"[^;,|\s]+", field)]
            else:
                tokens += ["\t"] * bool(column) + self.split(field.strip())
        return tokens

    def unknown(self, text: str) -> list[str]:
        return list(dict.fromkeys(token for token in self.tokens(text) if token not in self.ids))

    def cased(self, text: str) -> str:
        """In the model's case, if it has read only one. A word that it would copy is kept."""
        if not self.saved["case"]:
            return text
        fold = getattr(str, self.saved["case"])

        def fold_known(word: re.Match[str]) -> str:
            return word[0] if self.unknown(fold(word[0])) else str(fold(word[0]))

        fields = text.split("\t")
        for i, field in enumerate(fields):
            if len(fields) == 1 or i not in self.saved["tags"]:
                fields[i] = (
                    re.sub(r"\w+", fold_known, field) if self.saved["copies_words"] else fold(field)
                )
        return "\t".join(fields)

    def encode(self, text: str, copied: Sequence[str] = ()) -> list[int]:
        """The unknown tokens that may be `copied` have the ids after the vocabulary's."""
        extra = {token: i for i, token in enumerate(copied, len(self.texts))}
        return [self.ids.get(token) or extra.get(token, UNKNOWN) for token in self.tokens(text)]

    def decode(self, ids: list[int], copied: Sequence[str] = ()) -> str:
        texts = [*self.texts, *copied, "\ufffd"] if copied else self.texts
        text = self.join([token for i in ids if (token := texts[min(i, len(texts) - 1)])])
        return unicodedata.normalize("NFC", text) if self.saved["normalize"] == "NFD" else text


class Bytes(Characters):
    """A token for each byte of UTF-8. A lone surrogate stands for each byte above 127."""

    def split(self, text: str) -> list[str]:
        return list(text.encode("utf-8", "replace").decode("ascii", "surrogateescape"))

    def join(self, tokens: list[str]) -> str:
        return "".join(tokens).encode("utf-8", "surrogateescape").decode("utf-8", "replace")


class Words(Characters):
    """A token for each match of a pattern. The one space between two words is left out."""

    def split(self, text: str) -> list[str]:
        return re.findall(self.saved["token"], text)

    def join(self, tokens: list[str]) -> str:
        words = [bool(re.fullmatch(self.saved["word"], token)) for token in tokens]
        return "".join(
            " " * (i > 0 and words[i - 1] and words[i]) + x for i, x in enumerate(tokens)
        )


class BareWords(Words):
    """Each mark is a token too, with the spaces beside it."""

    def split(self, text: str) -> list[str]:
        return super().split(" ".join(text.split()))

    def join(self, tokens: list[str]) -> str:
        return " ".join(super().join(tokens).split())


class Subwords(Characters):
    """SentencePiece, a word at a time. Characters that mean something to it have stand-ins."""

    def __init__(self, saved: dict[str, Any]) -> None:
        super().__init__(saved)
        self.model = sentencepiece.SentencePieceProcessor(
            model_proto=(HERE / saved["file"]).read_bytes()
        )
        self.escape = str.maketrans(saved["reserved"], saved["stand_ins"])
        self.unescaped = {ord(x): unicodedata.normalize("NFC", x) for x in saved["stand_ins"]}

    def split(self, text: str) -> list[str]:
        text = " " * bool(text and not self.saved["multiline"]) + text.translate(self.unescaped)
        tokens = []
        for part in re.findall(self.saved["part"], text):
            if part in self.saved["added"]:
                tokens.append(part)
            else:
                ids = self.model.encode(part.translate(self.escape).encode("utf-8", "replace"))
                tokens += ["" if i == UNKNOWN else self.texts[i] for i in ids]
        return tokens

    def join(self, tokens: list[str]) -> str:
        return "".join(tokens).removeprefix("" if self.saved["multiline"] else " ")


class Imported:
    """A checkpoint's own tokeniser."""

    def __init__(self, saved: dict[str, Any]) -> None:
        self.model = tokenizers.Tokenizer.from_buffer((HERE / saved["file"]).read_bytes())

    def cased(self, text: str) -> str:
        return text

    def encode(self, text: str) -> list[int]:
        return list(self.model.encode(text, add_special_tokens=False).ids)

    def decode(self, ids: list[int]) -> str:
        return str(self.model.decode(ids))
