"""The kernel that draws tokens, against the ops that it replaces."""

import numpy as np
import pytest

from minitrans import use_kernels
from minitrans.decoding import Rules, Search
from minitrans.decoding.sampling import _next_tokens
from minitrans.decoding.search import Repeats


@pytest.mark.parametrize("size", [5, 33, 1000])
@pytest.mark.parametrize("temperature", [1e-40, 0.7, 50])
def test_it_draws_the_same_tokens(size, temperature):
    rng, rows = np.random.default_rng(0), 60
    logits, uniform = 3 * rng.standard_normal((rows, size), np.float32), list(rng.random(rows))
    rules = Rules(Search(temperature=temperature, min_length=2), 1, [0, 2], np.full(rows, 9))
    state = rules, np.arange(rows), np.zeros((rows, 0), int), Repeats()
    log_ps, tokens = _next_tokens(logits.copy(), uniform, *state)
    with use_kernels(False):
        wanted_log_ps, wanted = _next_tokens(logits.copy(), uniform, *state)
    np.testing.assert_array_equal(tokens, wanted)
    np.testing.assert_allclose(log_ps, wanted_log_ps, atol=1e-5)
    assert tokens.min() > 2
