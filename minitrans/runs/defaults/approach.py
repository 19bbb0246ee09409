"""Before there are tokenisers: the approaches that could suit some pairs.

An approach is an architecture, the kinds of token, and whether to copy. What is here rules out only
those that could not do the job, or not in good time. A trial chooses among the rest.
"""

import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...methods.stems import stems
from ...models import ModelConfig
from ...text.config import TextConfig
from ...text.fields import find_fields
from ...text.fitting import fit_codec, suggest_copy_kind
from ...text.style import Style
from ...text.tokenizers import BareWordTokenizer
from ..labels import Pairs
from .sizes import SMALL_VOCABULARY

type Approaches = dict[str, dict[str, Any]]  # the settings of each, by its name

_SMALL = 10_000  # pairs. With more, a Transformer that starts level with a transducer ends ahead
# A transducer's work grows with the product of the two lengths and the vocabulary.
_MEAN_CHARACTERS, _MOST_CHARACTERS = 40, 200

_SIDES = "source_tokens", "target_tokens"
_TOKENS = {*_SIDES, "vocab_size", "shared_vocab"}
# A user who sets one of these has a model in mind, which is a Transformer unless `arch` differs.
_MODEL = {*ModelConfig.names(), "model", "freeze", "guided_attention", "coverage_loss"}
_MODEL |= {"scheduled_sampling", "token_noise", "hide_words"}
_MODEL -= {"dropout", "token_dropout", "copy", "ensemble"}
# The settings that speak of a model that writes its output, and not of an encoder.
OF_A_WRITER = {*_MODEL, *_TOKENS, "copy", "ensemble", "objective", "select_by", "normalize"}
OF_A_WRITER |= {"max_length", "cap_ratio", "cap_extra"}


def find_approaches(pairs: Pairs, plain: dict[str, Any], given: Mapping[str, Any]) -> Approaches:
    """In the order in which they win ties. `plain` has the kinds of token that suit each side."""
    free, named = not given.keys() & _MODEL, given.get("arch") == "transducer"
    may_transduce = named or (free and _may_be_short(_sample(pairs)))
    usual, longest = _without_odd_rows(pairs if may_transduce else _sample(pairs))
    sample = _sample(usual)
    open_kinds = "target_tokens" not in given and not given.get("copy")
    if open_kinds and _spaced_symbols([target for _, target in sample]):
        plain = plain | {"target_tokens": "words"}
    copier: Approaches = {}
    if free and not given.keys() & {*_TOKENS, "copy", "label_smoothing"}:
        copier = _word_copier(_sample(pairs, 10_000))
    transformer = {} if named else {"a Transformer": plain}
    if not (named or (may_transduce and _are_short(usual))):
        return copier | transformer
    if len(usual) < len(pairs):  # one long pair would cost as much as many batches
        plain = plain | {"max_length": longest}
    small = len(pairs) <= _SMALL
    transducers = _transducers(sample, plain, given, small)
    return copier | (transducers | transformer if small else transformer | transducers)


def _sample(pairs: Pairs, most: int = 1000) -> Pairs:
    return pairs[:: -(-len(pairs) // most)]


def _may_be_short(sample: Pairs) -> bool:
    """Whether the sources are short on average without their longest tenth, which may be odd."""
    lengths = sorted(len(source) for source, _ in sample)
    return bool(np.mean(lengths[: len(lengths) - len(lengths) // 10]) <= _MEAN_CHARACTERS)


def _without_odd_rows(pairs: Pairs) -> tuple[Pairs, int]:
    """The pairs, but for a few that are far longer than the rest, and the most that they have."""
    lengths = np.array([max(len(unicodedata.normalize("NFD", x)) for x in pair) for pair in pairs])
    longest = int(np.clip(4 * np.quantile(lengths, 0.9, method="lower"), 64, _MOST_CHARACTERS))
    odd = lengths > longest
    if odd.sum() > max(0.02 * len(pairs), min(3, 0.1 * len(pairs))):
        return pairs, 0
    return [pair for pair, is_odd in zip(pairs, odd, strict=True) if not is_odd], longest


def _are_short(pairs: Pairs) -> bool:
    lengths = [len(source) for source, _ in pairs]
    longest = max(len(side) for pair in pairs for side in pair)
    return sum(lengths) <= _MEAN_CHARACTERS * len(pairs) and longest <= _MOST_CHARACTERS


def _transducers(
    pairs: Pairs, plain: dict[str, Any], given: Mapping[str, Any], small: bool
) -> Approaches:
    """It may copy if half of the targets have three letters in a row from their source."""
    wanted = plain | dict(given)
    kinds: dict[str, Any] = {s: "chars" if wanted[s] == "bpe" else wanted[s] for s in _SIDES}
    fields = find_fields([source for source, _ in pairs])  # tags are never copied
    sources = [" ".join(fields.texts(source))[:_MOST_CHARACTERS] for source, _ in pairs]
    targets = [target[:_MOST_CHARACTERS] for _, target in pairs]
    codec = fit_codec(TextConfig(normalize="nfd", **kinds), targets, sources)
    if codec.target.size > SMALL_VOCABULARY and "arch" not in given:
        return {}
    settings = plain | kinds | {"arch": "transducer", "normalize": "nfd"}
    letters = all(given.get(side, kinds[side]) == "chars" for side in _SIDES)
    may_copy = given.get("copy", not given.get("label_smoothing")) and given.get("shared_vocab", 1)
    stem_lengths = stems(*codec.pairs(list(zip(sources, targets, strict=True))))[2].lengths
    if not (letters and may_copy and np.mean(stem_lengths >= 3) >= 0.5):
        return {"a transducer": settings}
    copier = {"a transducer that copies": settings | {"copy": True}}
    if "stems" in given or not small:  # only small data gains by made-up stems
        return copier
    return {"a transducer with made-up stems": settings | {"copy": True, "stems": 0.7}} | copier


def _word_copier(pairs: Pairs) -> Approaches:
    """A pointer needs a vocabulary of words, so it must gain far more words than that loses."""
    if suggest_copy_kind([target for _, target in pairs]) == "chars":
        return {}
    copied, new = _word_counts(pairs)
    settings = {"copy": True, **dict.fromkeys(_SIDES, "bare_words")}
    gains = copied > max(5 * new, len(pairs) / 2)
    return {"a Transformer that copies words": settings} if gains else {}


def _word_counts(pairs: Pairs) -> tuple[int, int]:
    """How many of the targets' words are in their source, and how many are new.

    A new word is not in its source and comes only once, so a model of words could not write it.
    """
    split = BareWordTokenizer([], Style()).split
    copied, written = 0, Counter[str]()
    for source, target in pairs:
        offered = set(split(source))
        words = [word for word in split(target) if word[0].isalnum()]
        copied += sum(word in offered for word in words)
        written.update(word for word in words if word not in offered)
    return copied, list(written.values()).count(1)


def _spaced_symbols(texts: Sequence[str]) -> bool:
    """Whether the texts are rows of short symbols from a small set, as phones are."""
    symbols = " ".join(texts).split()
    short = sum(map(len, symbols)) <= 2 * len(symbols)
    few = len(set(symbols)) <= min(300, len(symbols) / 4)
    return short and few and len(symbols) >= 3 * len(texts)
