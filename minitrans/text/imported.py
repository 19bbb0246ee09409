"""An imported checkpoint's own tokeniser, run by Hugging Face's `tokenizers`."""

import json
import re
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import date
from functools import cached_property
from itertools import batched
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError, require_extra
from .conversations import Messages, messages_of
from .tokenizers import Ids, Tokenizer

END_OF_TEXT = "<|endoftext|>"  # GPT-2's
_ANSWER = "\ue000answer\ue001"  # it shows where a chat template puts the assistant's words
_BLOCK = 4096  # characters of a long text. The library is slower on longer ones
_TAIL = 128  # characters of the block before that each is read after
_BLOCKS = 512  # that are encoded at once


@dataclass(eq=False, repr=False)
class ImportedTokenizer(Tokenizer):
    """A marker such as <|endoftext|> in a text is that special token, as it is in transformers.

    `size` is the model's, which may be padded past the tokeniser's. `ends` are the ids that end a
    text, the usual one first. Without `whole_turns`, as in runs that 0.3.0 tuned, an answer is
    tokenised apart from its chat template.
    """

    kind = "imported"
    multiline = True
    unknown = -1  # no id stands for unknown text

    definition: str  # the text of a tokenizer.json
    size: int
    start: int = field()  # without the default of the other kinds
    ends: list[int]
    template: str | None = None
    whole_turns: bool = True

    def __post_init__(self) -> None:
        self.end = self.ends[0]
        self._model = require_extra("tokenizers", "import").Tokenizer.from_str(self.definition)
        known = self._model.get_vocab_size()
        if max(known - 1, self.start, *self.ends) >= self.size:
            raise InputError(f"its tokeniser has ids past the vocab_size of {self.size:,}")
        self.unwritable = tuple(range(known, self.size))

    def to_bytes(self) -> bytes:
        return json.dumps(asdict(self)).encode()

    @classmethod
    def from_bytes(cls, data: bytes) -> "ImportedTokenizer":
        saved = json.loads(data)
        if "definition" in saved:
            return cls(**{"whole_turns": False} | saved)
        model = _byte_level(saved["vocabulary"], list(map(tuple, saved["merges"])))  # format 1
        end = model.token_to_id(END_OF_TEXT)
        return cls(model.to_str(), max(saved["vocabulary"].values()) + 1, end, [end])

    def __reduce__(self) -> Any:
        return self.from_bytes, (self.to_bytes(),)

    def encode(self, text: str) -> NDArray[np.int32]:
        """The ids of a whole text: with a start symbol, if the checkpoint's tokeniser adds one."""
        return np.array(self._ids([text], whole=True)[0], np.int32)

    def _encode_chunk(self, text: str) -> bytes:
        return array("i", self._ids([text])[0]).tobytes()

    _text_ids = _encode_chunk  # a text is neither normalised nor cut first

    def _encoding(self, text: str) -> Any:
        """With each token's place in the text."""
        return self._model.encode(text.encode(errors="replace").decode(), add_special_tokens=False)

    def _ids(self, texts: Sequence[str], whole: bool = False) -> list[list[int]]:
        """The library shares the texts among the cores."""
        valid = [text.encode(errors="replace").decode() for text in texts]
        return [x.ids for x in self._model.encode_batch_fast(valid, add_special_tokens=whole)]

    def _long_parts(self, text: Iterable[str]) -> Iterator[NDArray[np.int32]]:
        """Each block is read after the tail of the one before, so that no cut changes an id.

        The two are joined in the middle of the tail, if neither cut changes the tail's far half.
        """
        marked = self._model.encode("a")
        yield np.array(marked.ids[: marked.sequence_ids.index(0)], np.int32)
        pending, given = "", 0  # the first `given` tokens of `pending` have been yielded
        ids: list[int] = []  # of `pending`
        blocks = (chunk[i : i + _BLOCK] for chunk in text for i in range(0, len(chunk), _BLOCK))
        for some in batched(blocks, _BLOCKS):
            tails = [before[-_TAIL:] for before in (pending, *some[:-1])]
            longer = self._ids([tail + block for tail, block in zip(tails, some, strict=True)])
            for block, tail, alone, both in zip(some, tails, self._ids(tails), longer, strict=True):
                half = len(alone) // 2
                middle = len(alone) - half
                overlaps = len(pending) > len(tail) == _TAIL and 0 < half <= len(ids) - given
                if overlaps and alone == both[:middle] + ids[-half:]:
                    yield np.array(ids[given:-half], np.int32)
                    pending, given = tail, middle
                ids = both if pending == tail else self._ids([pending + block])[0]
                pending += block
        yield np.array(ids[given:], np.int32)

    def decode(self, ids: Ids) -> str:
        """The text, without special tokens."""
        return str(self._model.decode(self._checked(ids)))

    def pieces(self, ids: Ids) -> list[str]:
        return [self._model.decode([i], skip_special_tokens=False) for i in self._checked(ids)]

    def encode_words(self, words: Sequence[str], per_word: bool) -> tuple[list[int], list[int]]:
        """The ids, with the checkpoint's special tokens, and the index of each word's first.

        A word that its tokeniser would drop, such as a lone control character, is unknown.
        """
        words = [word.encode(errors="replace").decode() for word in words]
        encoding = self._model.encode(words, is_pretokenized=True)
        firsts = {word: i for i, word in reversed(list(enumerate(encoding.word_ids)))}
        if per_word and len(firsts.keys() - {None}) < len(words):
            unknown = self._model.model.unk_token
            return self.encode_words(
                [w if i in firsts else unknown for i, w in enumerate(words)], True
            )
        ids = encoding.ids
        return ids, [firsts.get(i, len(ids) - 1) for i in range(len(words))]

    def unknown_units(self, text: str) -> list[str]:
        """The words that WordPiece maps to its unknown token. The other kinds can spell any."""
        if type(self._model.model).__name__ != "WordPiece":
            return []
        encoding, unknown = self._encoding(text), self._model.model.unk_token
        spans = zip(encoding.tokens, encoding.offsets, strict=True)
        return [text[first:stop] for token, (first, stop) in spans if token == unknown]

    def chat(self, source: str) -> NDArray[np.int32] | None:
        """The ids that ask for a reply to a message or a conversation, if there is a template."""
        text = self.chat_text(source)
        return None if text is None else self.encode_all([text])[0]

    def chat_text(self, source: str) -> str | None:
        """The model writes a trailing space itself, as it belongs to the next word's token."""
        if self.template is None:
            return None
        text = self._rendered(messages_of(source), add_generation_prompt=True)
        return text.rstrip(" ") if self.whole_turns else text

    def answer_ids(self, source: str, prompt: list[int], answer: str) -> list[int]:
        """The ids from the prompt's end to the turn's end, in the tokenised conversation."""
        if self.template is None or not self.whole_turns:
            return [*self._encoding(answer).ids, self.end]
        text = self._rendered([*messages_of(source), {"role": "assistant", "content": answer}])
        end, rest = self._turn_end
        ids = self._encoding(text.removesuffix(rest)).ids
        if ids[: len(prompt)] != prompt:  # a model that is given this prompt could not write them
            return [*self._encoding(answer).ids, end]
        return [*ids[len(prompt) :], *([] if ids[-1] == end else [end])]

    def for_answers(self, system: str | None = None) -> "ImportedTokenizer":
        """A copy that also ends at a turn's end. `system` starts a conversation that has none."""
        template, ends = self.template, list(dict.fromkeys([*self.ends, self._turn_end[0]]))
        if system is not None:
            first = json.dumps([{"role": "system", "content": system}], ensure_ascii=False)
            default = f"{{% set messages = {first} + messages %}}"
            template = f"{{% if messages[0].role != 'system' %}}{default}{{% endif %}}{template}"
        return replace(self, ends=ends, template=template, whole_turns=True)

    @cached_property
    def _turn_end(self) -> tuple[int, str]:
        """The first marker that the template writes after an answer, and the text after that."""
        chat = [*messages_of("Hello"), {"role": "assistant", "content": _ANSWER}]
        after = self._rendered(chat).partition(_ANSWER)[2]
        encoding, markers = self._encoding(after), self._model.get_added_tokens_decoder()
        for token, (_, stop) in zip(encoding.ids, encoding.offsets, strict=True):
            if token in markers and markers[token].content.strip():
                return token, after[stop:]
        return self.end, after

    def _rendered(self, messages: Messages, add_generation_prompt: bool = False) -> str:
        try:
            text: str = self._chat_template.render(
                messages=messages,
                add_generation_prompt=add_generation_prompt,
                tools=None,
                documents=None,
                bos_token=self._model.id_to_token(self.start),
                eos_token=self._model.id_to_token(self.end),
                strftime_now=date(2025, 1, 1).strftime,  # any fixed day, so that runs repeat
                raise_exception=_template_fails,
            )
        except require_extra("jinja2", "import").TemplateError as error:
            _template_fails(error)
        return text

    @cached_property
    def _chat_template(self) -> Any:
        """A template comes with a checkpoint, so it runs in Jinja's sandbox.

        The `generation` tag of transformers only marks the assistant's words, so it is `if true`.
        """
        sandbox = require_extra("jinja2.sandbox", "import").ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        opened = re.sub(r"(\{%[-+]?\s*)generation\b", r"\1if true", self.template or "")
        return sandbox.from_string(re.sub(r"(\{%[-+]?\s*)endgeneration\b", r"\1endif", opened))


def _template_fails(cause: object) -> NoReturn:
    raise InputError(f"the checkpoint's chat template fails: {cause}") from None


def read_json(path: Path, absent: Any = None) -> Any:
    return absent if absent is not None and not path.exists() else json.loads(path.read_bytes())


def read_tokenizer(folder: Path, config: Mapping[str, Any]) -> ImportedTokenizer:
    """From a checkpoint's files. `config` is its config.json."""
    library = require_extra("tokenizers", "import")
    options = read_json(folder / "tokenizer_config.json", {})
    if (folder / "vocab.txt").exists() and not (folder / "tokenizer.json").exists():
        case = {"lowercase": options.get("do_lower_case", True)}
        case["strip_accents"] = options.get("strip_accents")
        definition = library.BertWordPieceTokenizer(str(folder / "vocab.txt"), **case).to_str()
        model = library.Tokenizer.from_str(definition)
    elif (folder / "tokenizer.json").exists() or not (folder / "merges.txt").exists():
        model = library.Tokenizer.from_buffer((folder / "tokenizer.json").read_bytes())
    else:
        files = str(folder / "vocab.json"), str(folder / "merges.txt")
        model = _byte_level(*library.models.BPE.read_file(*files))
    model.no_truncation()
    model.no_padding()
    if isinstance(model.pre_tokenizer, library.pre_tokenizers.ByteLevel):
        model.pre_tokenizer.add_prefix_space |= bool(options.get("add_prefix_space"))
    added = {i: {"content": s} for s, i in read_json(folder / "added_tokens.json", {}).items()}
    added |= {int(i): token for i, token in options.get("added_tokens_decoder", {}).items()}
    model.add_tokens([library.AddedToken(**added[i]) for i in sorted(added)])

    def ids_of(name: str) -> list[int]:
        """A special token's ids. The tokeniser's config takes priority over the model's."""
        token = options.get(name)
        token = token["content"] if isinstance(token, dict) else token
        found = [model.token_to_id(token) if token else None]
        for source in (read_json(folder / "generation_config.json", {}), config):
            found += np.atleast_1d(source.get(f"{name}_id", [])).tolist()
        return [i for i in dict.fromkeys(found) if i is not None and i < model.get_vocab_size()]

    usual = "[SEP]" if isinstance(model.model, library.models.WordPiece) else END_OF_TEXT
    ends = ids_of("eos_token") or [model.token_to_id(usual)]
    if ends == [None]:
        raise InputError("it names no eos_token")
    template = options.get("chat_template")
    if (folder / "chat_template.jinja").exists():
        template = (folder / "chat_template.jinja").read_text("utf-8")
    elif isinstance(template, list):
        template = {each["name"]: each["template"] for each in template}.get("default")
    size = config.get("vocab_size", model.get_vocab_size())
    return ImportedTokenizer(model.to_str(), size, (ids_of("bos_token") or ends)[0], ends, template)


def _byte_level(vocabulary: dict[str, int], merges: list[Any]) -> Any:
    """GPT-2's tokeniser."""
    library = require_extra("tokenizers", "import")
    model = library.Tokenizer(library.models.BPE(vocabulary, merges))
    model.pre_tokenizer = library.pre_tokenizers.ByteLevel(add_prefix_space=False)
    model.decoder = library.decoders.ByteLevel()
    model.add_special_tokens([END_OF_TEXT] if END_OF_TEXT in vocabulary else [])
    return model
