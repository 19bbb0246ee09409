"""Before there are tokenisers: the architecture, the kinds of token, and whether to copy."""

import unicodedata
from collections.abc import Mapping
from typing import Any

import numpy as np

from ...models import ModelConfig
from ...text.config import TextConfig
from ...text.fields import find_fields
from ...text.fitting import fit_codec, suggest_copy_kind
from . import Choice, survey
from .sizes import SMALL_VOCABULARY
from .survey import Pairs

_SAMPLE = 1000  # pairs to measure
_MOST_PAIRS = 20_000  # with more, a Transformer learns the order by itself, and is faster
# A transducer's work grows with the product of the two lengths and the vocabulary.
_MEAN_CHARACTERS, _MOST_CHARACTERS = 40, 200
# Pronunciation scores 0.75 to 1, and dates and translation under 0.5. Long affixes, which come from
# tags and not from the text, lower the score.
_IN_ORDER, _IN_ORDER_WITH_TAGS = 0.55, 0.3

_SIDES = "source_tokens", "target_tokens"
_TOKENS = {*_SIDES, "vocab_size", "shared_vocab"}
# A user who sets one of these has a model in mind, which is a Transformer unless `arch` differs.
_MODEL = {*ModelConfig.names(), "model", "freeze", "guided_attention", "coverage_loss"}
_MODEL |= {"scheduled_sampling", "token_noise", "hide_words"}
_MODEL -= {"dropout", "token_dropout", "copy", "ensemble"}
_OF_WRITING = {"copy", "ensemble", "objective", "select_by", "normalize", "max_length"}
_OF_WRITING |= {"cap_ratio", "cap_extra"}


def has_model_in_mind(given: Mapping[str, Any]) -> bool:
    """Whether the settings speak of a model that writes its output, and not of an encoder."""
    return bool(given.keys() & {*_MODEL, *_TOKENS, *_OF_WRITING})


def choose_approach(choice: Choice, pairs: Pairs, given: Mapping[str, Any]) -> None:
    """Add to `choice`, which holds the kinds of token that suit each side on its own."""
    usual, longest = _without_odd_rows(pairs)
    sample = usual[:: -(-len(usual) // _SAMPLE)]
    free = not given.keys() & _MODEL
    open_kinds = "target_tokens" not in given and not given.get("copy")
    if open_kinds and survey.spaced_symbols([target for _, target in sample]):
        choice.add(target_tokens="words")
    if given.get("arch") == "transducer" or (free and _few_and_short(usual)):
        _transduce(choice, sample, given)
    if len(usual) < len(pairs) and choice.settings.get("arch") == "transducer":
        choice.add(max_length=longest)  # one long pair would cost as much as many batches
    unasked = not given.keys() & {*_TOKENS, "copy", "label_smoothing"}
    if free and unasked and "arch" not in choice.settings:
        _copy_words(choice, pairs[:: -(-len(pairs) // (10 * _SAMPLE))])


def _without_odd_rows(pairs: Pairs) -> tuple[Pairs, int]:
    """The pairs, but for a few that are far longer than the rest, and the most that they have."""
    if len(pairs) > 2 * _MOST_PAIRS:
        return pairs, 0
    lengths = np.array([max(len(unicodedata.normalize("NFD", x)) for x in pair) for pair in pairs])
    longest = int(np.clip(4 * np.quantile(lengths, 0.9, method="lower"), 64, _MOST_CHARACTERS))
    odd = lengths > longest
    if odd.sum() > max(0.02 * len(pairs), min(3, 0.1 * len(pairs))):
        return pairs, 0
    return [pair for pair, is_odd in zip(pairs, odd, strict=True) if not is_odd], longest


def _few_and_short(pairs: Pairs) -> bool:
    if len(pairs) > _MOST_PAIRS:
        return False
    lengths = [len(source) for source, _ in pairs]
    longest = max(len(side) for pair in pairs for side in pair)
    return sum(lengths) <= _MEAN_CHARACTERS * len(pairs) and longest <= _MOST_CHARACTERS


def _transduce(choice: Choice, pairs: Pairs, given: Mapping[str, Any]) -> None:
    """A transducer, if it was asked for or the targets follow their sources."""
    wanted = choice.settings | dict(given)
    kinds: dict[str, Any] = {s: "chars" if wanted[s] == "bpe" else wanted[s] for s in _SIDES}
    fields = find_fields([source for source, _ in pairs])  # tags have no place in the order
    sources = [" ".join(fields.texts(source))[:_MOST_CHARACTERS] for source, _ in pairs]
    targets = [target[:_MOST_CHARACTERS] for _, target in pairs]
    codec = fit_codec(TextConfig(normalize="nfd", **kinds), targets, sources)
    source, target = codec.pairs(list(zip(sources, targets, strict=True)))
    if "arch" not in given:
        order = survey.order(source, target)
        enough = _IN_ORDER_WITH_TAGS if fields.tags else _IN_ORDER
        if order < enough or codec.target.size > SMALL_VOCABULARY:
            return
        choice.add(f"a transducer, as targets follow their sources (order {order:.2f} of 1)")
    choice.add(arch="transducer", normalize="nfd", **kinds)
    letters = all(given.get(side, kinds[side]) == "chars" for side in _SIDES)
    may_copy = given.get("copy", not given.get("label_smoothing")) and given.get("shared_vocab", 1)
    share = survey.stem_share(source, target) if letters and may_copy else 0.0
    if share >= 0.2:
        reason = f"copying and made-up stems, as {share:.0%} of the targets is copied"
        choice.add("" if "stems" in given else reason, copy=True, stems=0.7)


def _copy_words(choice: Choice, pairs: Pairs) -> None:
    """A pointer, if many words are copied, and a vocabulary of words can write the others."""
    if suggest_copy_kind([target for _, target in pairs]) == "chars":
        return
    copied, new = survey.word_shares(pairs)
    if copied >= 0.2 and new <= 0.02:
        reason = f"copying, as {copied:.0%} of the targets' words are in their source"
        choice.add(reason, copy=True, **dict.fromkeys(_SIDES, "bare_words"))
        choice.settings.pop("vocab_size", None)  # that was for BPE
