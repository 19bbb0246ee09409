"""Rewards for one translation, from 0 to 1. Any function of (hypothesis, reference) will do."""

import os
import pkgutil
import sys
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from ..errors import InputError
from .metrics import bleu_tokenizer_for

type Reward = Callable[[str, str], float]
NAMED = {"bleu": "bleu", "chrf": "chrf", "edit": "token_error"}  # and the metric that each serves


def _edit_similarity(in_words: bool, hypothesis: str, reference: str) -> float:
    from rapidfuzz.distance.Levenshtein import normalized_similarity

    units = str.split if in_words else str
    return normalized_similarity(units(hypothesis), units(reference))


@cache
def _metric(name: str, tokenizer: str) -> Any:
    from sacrebleu.metrics.bleu import BLEU
    from sacrebleu.metrics.chrf import CHRF

    return CHRF() if name == "chrf" else BLEU(tokenize=tokenizer, effective_order=True)


def _sentence_score(name: str, hypothesis: str, reference: str) -> float:
    metric = _metric(name, bleu_tokenizer_for([reference]))
    return float(metric.sentence_score(hypothesis, [reference]).score) / 100


def find_reward(name: str, in_words: bool = True) -> Reward:
    """One of NAMED, or "module:function". The module may lie in the working folder."""
    if name == "edit":
        return partial(_edit_similarity, in_words)
    if name in NAMED:
        return partial(_sentence_score, name)
    sys.path.append(os.getcwd())
    try:
        found: Reward = pkgutil.resolve_name(name if ":" in name else "")
    except (ValueError, ImportError, AttributeError) as error:
        wanted = f"{', '.join(NAMED)} or an importable module:function"
        raise InputError(f"reward {name} is not {wanted} ({error})") from None
    finally:
        sys.path.pop()
    return found
