"""Which targets are labels, and how they are ranked."""

import random

import numpy as np
import pytest
from numpy.testing import assert_allclose

from minitrans import Sequences, train
from minitrans.decoding import Stepper
from minitrans.decoding.tree import along_tree
from minitrans.models import ModelConfig, Vocabulary, build_model
from minitrans.runs.labels import find_labels
from tests.support.toys import TINY

_rng = random.Random(0)
WORDS = sorted({"".join(_rng.choices("abdegiklmnoprstu", k=_rng.randint(4, 9))) for _ in range(60)})
LEMMAS = [(word + ending, word) for word in WORDS for ending in ("", "s", "en", "ing")]
GREEK = str.maketrans("abdegiklmnoprstu", "αβδεγικλμνοπρστυ")
FRAMES = ["my {} is {}", "the {} was {} again", "{} {}, please help"]
INTENTS = [
    (frame.format(thing, state), f"{thing}_{state}")
    for thing in ("bill", "order", "package", "password", "key", "bicycle", "seat")
    for state in ("gone", "broken", "slow")
    for frame in FRAMES
]


def without(word, i):
    return word[:i] + word[i + 1 :]


MADE = {
    "lemmas": LEMMAS,
    "a few lemmas": LEMMAS[:24],
    "lemmas from tagged forms": [(f"V;PST\t{form}", lemma) for form, lemma in LEMMAS],
    "infinitives": [(f"no {w}{end}", f"{w}ar") for w in WORDS for end in ("es", "emos", "en")],
    "another alphabet": [(form.translate(GREEK), lemma) for form, lemma in LEMMAS],
    "spelling": [(without(word, i), word) for word in WORDS for i in range(4)],
    "names": [(frame.format("name", word), word) for word in WORDS for frame in FRAMES],
}
CLASSES = {
    "three examples each": INTENTS,
    "moods that are named": [
        (f"so {mood} about {word}", mood) for mood in ("glad", "cross") for word in WORDS
    ],
    "topics that are often named": [
        (f"news of {topic if i % 4 else 'it'} from {_rng.choice(WORDS)}", topic)
        for topic in WORDS[:30]
        for i in range(8)
    ],
    "languages": [(w, "latin") for w in WORDS] + [(w.translate(GREEK), "greek") for w in WORDS],
    "many classes of words": [(form, f"class{i % 40}") for i, (form, _) in enumerate(LEMMAS)],
}


@pytest.mark.parametrize("kind", MADE)
def test_targets_that_are_made_from_their_sources_are_no_labels(kind):
    assert find_labels(MADE[kind], None) == ()
    assert find_labels(MADE[kind], True)


@pytest.mark.parametrize("kind", CLASSES)
def test_classes_are_labels(kind):
    assert set(find_labels(CLASSES[kind], None)) == {label for _, label in CLASSES[kind]}


def test_train_says_why_it_takes_labels_and_writes_no_other(tmp_path, capsys):
    trained = train(INTENTS, tmp_path, **TINY | {"steps": 1, "validations": 1, "quiet": False})
    assert "Took the 21 targets as labels, as they repeat" in capsys.readouterr().err
    assert set(trained.translate(["my cat is gone", "slow"])) <= set(trained.labels)


class Counting(Stepper):
    most_rows = 0

    def feed(self, tokens):
        self.most_rows = max(self.most_rows, len(tokens))
        return super().feed(tokens)


@pytest.mark.parametrize("confidence", [1, 8])
def test_a_beam_along_the_tree_keeps_its_promise_in_few_rows(confidence):
    rng = np.random.default_rng(0)
    model = build_model(ModelConfig(width=8, layers=1, tie_embeddings=False), Vocabulary(6, 6))
    model.initialize().decoder[-1].table.value[...] *= confidence
    model.weights.flat[:] += 0.3 * rng.standard_normal(len(model.weights.flat))
    labels = sorted({(*rng.integers(3, 6, rng.integers(1, 6)).tolist(), 1) for _ in range(300)})
    source, start = Sequences.of(rng.integers(3, 6, (20, 4))), np.zeros((20, 1), int)
    exact = along_tree(Stepper(model, source), start, labels)
    stepper = Counting(model, source)
    found = along_tree(stepper, start, labels, beam=4)
    reached = np.isfinite(found)
    assert stepper.most_rows <= 4 * len(source)
    assert_allclose(found[reached], exact[reached], atol=1e-4)
    assert (found.argmax(axis=1) == exact.argmax(axis=1)).all()
