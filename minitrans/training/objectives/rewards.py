"""Rewards for one translation, from 0 to 1. Any function of (hypothesis, reference) will do."""

import os
import pkgutil
import sys
from collections.abc import Callable
from typing import TypeAlias

from ...errors import InputError
from ...text.metrics import bleu_tokenizer_for

Reward: TypeAlias = Callable[[str, str], float]
NAMED = ("bleu", "chrf", "edit")


def find_reward(name: str, by_words: bool = True) -> Reward:
    """One of NAMED, or "module:function". The module may lie in the working folder."""
    if name == "edit":
        from rapidfuzz.distance.Levenshtein import normalized_similarity

        units = str.split if by_words else str
        return lambda hypothesis, reference: normalized_similarity(
            units(hypothesis), units(reference)
        )
    if name in NAMED:
        from sacrebleu.metrics.bleu import BLEU
        from sacrebleu.metrics.chrf import CHRF

        bleu = {kind: BLEU(tokenize=kind, effective_order=True) for kind in ("13a", "zh")}
        chrf = CHRF()

        def reward(hypothesis: str, reference: str) -> float:
            metric = chrf if name == "chrf" else bleu[bleu_tokenizer_for([reference])]
            return float(metric.sentence_score(hypothesis, [reference]).score) / 100

        return reward
    sys.path.append(os.getcwd())
    try:
        found: Reward = pkgutil.resolve_name(name if ":" in name else "")
    except (ValueError, ImportError, AttributeError) as error:
        wanted = f"{', '.join(NAMED)} or an importable module:function"
        raise InputError(f"reward {name} is not {wanted} ({error})") from None
    finally:
        sys.path.pop()
    return found
