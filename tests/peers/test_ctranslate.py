"""The benchmark's CTranslate2 models write what ours do, with the same scores."""

import numpy as np
import pytest

from benchmarks.peers.ctranslate import translator_of
from minitrans import Batch, Sequences
from minitrans.bench import TRAINING
from minitrans.decoding import Rules, Search, decode

SYMBOLS = {0: "<s>", 1: "</s>", 2: "<unk>"}


def tokens(ids):
    return [SYMBOLS.get(i, str(i)) for i in ids]


@pytest.mark.parametrize("name", ["mt", "g2p"])
def test_the_peer_gives_our_tokens_and_scores(name):
    model, rng = TRAINING[name].model(), np.random.default_rng(0)
    flat = model.weights.flat
    flat += 0.05 * rng.standard_normal(len(flat), np.float32)  # no gain of 1, or bias of 0
    peer = translator_of(model)
    source = Sequences.of(rng.integers(3, 70, length) for length in (8, 3, 12))
    target = Sequences.of(rng.integers(3, 70, length) for length in (5, 9, 2))
    sources = list(map(tokens, source.tolist()))

    scored = peer.score_batch(sources, list(map(tokens, target.tolist())))
    nats = model.negative_log_likelihood(Batch.of_pairs(source, target.ended(1)))
    assert [-sum(result.log_probs) for result in scored] == pytest.approx(nats, rel=1e-4)

    rules = Rules(Search(min_length=8), 1, np.array([0, 2]), np.full(3, 8))
    ours = decode(model, source, np.zeros((3, 1), int), rules)
    theirs = peer.translate_batch(
        sources,
        beam_size=1,
        min_decoding_length=8,
        max_decoding_length=8,
        suppress_sequences=[["<s>"], ["<unk>"]],
    )
    assert [result.hypotheses[0] for result in theirs] == [tokens(best.ids) for (best,) in ours]
