"""Small data and models that tests share."""

import random
import sys

import numpy as np
from hypothesis import strategies as st

from minitrans.study.cases.draw import Draw
from minitrans.study.cases.models import small_model

ARCHS = ["transformer", "bytenet", "nat", "rnn"]
_rng = random.Random(0)
WORDS = sorted({"".join(_rng.sample("abcdef", _rng.randint(3, 4))) for _ in range(900)})
PAIRS = [(word, word[::-1].upper()) for word in WORDS]
TEXT = "the quick brown fox jumps over the lazy dog.\n" * 80
TINY = {"width": 16, "layers": 1, "steps": 4, "batch_tokens": 128, "validations": 2, "quiet": True}
COMMAND = [sys.executable, "-m", "minitrans"]

choosers = st.randoms(use_true_random=False)
draws = choosers.map(Draw)

# Every kind of model that writes token by token.
STEPWISE = {
    "transformer": {"layers": 2},
    "transformer lm": {"pairs": False, "layers": 2},
    "power lm": {"pairs": False, "norm": "power"},
    "wired": {"wiring": "full", "layers": 2},
    "copy": {"copy": True},
    "bytenet": {"arch": "bytenet", "layers": 3},
    "bytenet lm": {"pairs": False, "arch": "bytenet", "layers": 2, "block": "multiplicative"},
    "rnn none": {"arch": "rnn", "attention": "none", "layers": 2},
    "rnn location": {"arch": "rnn", "attention": "location"},
    "rnn monotonic": {"arch": "rnn", "attention": "monotonic"},
    "rnn lm": {"pairs": False, "arch": "rnn"},
    "transducer": {"arch": "transducer", "heads": 1, "width": 4},
    "transducer copy": {"arch": "transducer", "heads": 2, "width": 4, "copy": True},
}


def random_model(d, **fixed):
    """In float64, with no weight left at 0 or 1."""
    model = small_model(d, **fixed).initialize(d.seed, np.float64)
    model.weights.flat[:] += 0.1 * d.normal(len(model.weights.flat))
    return model


_NOUNS = ["table", "garden", "river", "pencil", "window", "market", "letter", "forest"]
_VERBS = ["paint", "follow", "visit", "open", "clean", "watch"]
_MOODS = {"glad": ["lovely", "splendid", "fine"], "sad": ["dreadful", "awful", "poor"]}
_CITIES = ["Oslo", "New York", "Lima", "Cape Town", "Rio de Janeiro"]


def reviews(count, seed=0):
    """Sentences whose adjective decides their label."""
    pick = random.Random(seed).choice
    moods = [pick(list(_MOODS)) for _ in range(count)]
    return [
        (f"we {pick(_VERBS)} the {pick(_MOODS[m])} {pick(_NOUNS)} by a {pick(_NOUNS)}", m)
        for m in moods
    ]


def tagged(count, seed=0):
    """Sentences with a city of one to three words, and a verb in -ed."""
    pick, pairs = random.Random(seed).choice, []
    for _ in range(count):
        city = pick(_CITIES)
        words = f"the {pick(_NOUNS)} in {city} {pick(_VERBS)}ed a {pick(_NOUNS)}"
        pairs.append((words, f"O O O B-city{' I-city' * city.count(' ')} B-act O O"))
    return pairs


def write_tsv(path, pairs=PAIRS):
    path.write_text("".join(f"{source}\t{target}\n" for source, target in pairs), "utf-8")
    return path
