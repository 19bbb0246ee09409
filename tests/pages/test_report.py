import re
from html.parser import HTMLParser
from itertools import groupby

import numpy as np
import pytest

from minitrans import InputError, inspect, ops, trace, train
from minitrans.decoding.feeder import Feeder
from minitrans.study.pages.page import visible
from tests.support.toys import PAIRS, TEXT, TINY, reviews


class Page(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.attributes, self.texts = set(), set(), []
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.texts.append(data)


@pytest.mark.parametrize(
    ("name", "own"),
    [
        ("transformer", "attention"),
        ("nat", "attention receptive_field"),
        ("rnn", "attention"),
        ("lm", "attention"),
        ("bytenet", "receptive_field"),
        ("lm-bytenet", "receptive_field"),
    ],
)
def test_each_architecture_gets_its_views(runs, name, own):
    report = inspect(runs(name), "abc")
    assert set(report.views) == {"translation", "saliency", *own.split(), "gradients", "training"}
    assert "<svg" in report.views[own.split()[0]]._repr_html_()
    assert "nan" not in report.markup


def test_users_text_stays_text_and_the_page_needs_nothing_else(tmp_path):
    words = ["<script>alert(1)</script>", "$x^$", '"><img/src=x>', "今天", "ʃiːp"]
    sentence = " ".join(words)
    kinds = {"source_tokens": "words", "target_tokens": "words"}
    trained = train([(sentence, sentence)], tmp_path / "<b>run", **TINY, **kinds)
    inspect(trained, sentence, sentence).save(tmp_path / "page.html")
    page = Page((tmp_path / "page.html").read_text("utf-8"))
    assert not page.tags & {"script", "img", "link", "image"}
    assert not page.attributes & {"src", "href"}
    assert {*words, "<b>run"} <= set(page.texts)


@pytest.mark.parametrize(("source", "message"), [(" ", "empty"), ("a" * 300, "limit is 256")])
def test_a_sentence_that_cannot_be_shown_is_refused(runs, source, message):
    with pytest.raises(InputError, match=message):
        inspect(runs("transformer"), source)


def test_attention_comes_as_labelled_data(runs):
    trained = runs("transformer")
    cross = inspect(trained, "abc", "CBA").attention["decoder.blocks.1.cross"]
    traced = trace(trained.model, trained.batch([("abc", "CBA")]))["decoder.blocks.1.cross.branch"]
    assert np.array_equal(cross.weights, traced.weights[0])
    assert (cross.queries, cross.keys) == ([*"CBA", "</s>"], [*"abc", "</s>"])
    rows = [row for row in cross.records() if (row["query"], row["key"]) == ("C", "c")]
    assert [row["weight"] for row in rows] == cross.weights[:, 0, 2].tolist()


def test_a_wrong_token_has_the_right_one_below_it_and_layers_are_named(runs):
    views = inspect(runs("transformer"), "abc", "FBA").views
    texts = Page(views["translation"].markup).texts
    wrong, chance, best, its_chance = texts[texts.index("F") :][:4]
    assert (wrong, best) == ("F", "C")
    assert float(chance) < float(its_chance)
    assert "blocks.1.feed_forward" in Page(views["gradients"].markup).texts


def tokens(report):
    """Each token of the output, with its probability."""
    found = re.findall(r"<div><b>(.*?)</b><small>(.*?)<", report.views["translation"].markup)
    return [name for name, _ in found], [float(chance) for _, chance in found]


def test_a_transducers_alignment_comes_first(tmp_path):
    report = inspect(train(PAIRS, tmp_path / "run", arch="transducer", **TINY), "abc", "CBA")
    assert list(report.views)[:3] == ["translation", "alignment", "saliency"]
    assert {"output", "source", *"abcCBA"} <= set(Page(report.views["alignment"].markup).texts)
    assert "&lt;/s&gt; ends a text" in report.markup


@pytest.mark.parametrize("length", [9, 28, 80], ids=["short", "filling", "past the context"])
def test_a_language_models_probabilities_are_those_of_generation(runs, length, monkeypatch):
    trained, prompt, feed, best = runs("lm"), TEXT[:length], Feeder.feed, []
    names, chances = tokens(inspect(trained, prompt))

    def watched_feed(self, ids):
        logits = feed(self, ids)
        best.append(ops.softmax(logits).max())
        return logits

    monkeypatch.setattr(Feeder, "feed", watched_feed)
    assert "".join(names) == visible(trained.generate(prompt, 12, temperature=0))
    assert chances == [round(float(chance), 2) for chance in best[:12]]


def test_a_target_is_marked_as_given_and_its_unknown_tokens_are_named(runs, capsys):
    trained = runs("transformer")
    texts = Page(inspect(trained, "abc", "CZ").views["translation"].markup).texts
    assert texts[texts.index("Model output: ") + 1] == trained.translate("abc")
    assert texts[texts.index("Given target: ") + 1] == "CZ"
    assert any("does not know" in text for text in texts)
    assert "the target has 1 character that the model does not know" in capsys.readouterr().err


def test_a_model_with_slots_shows_the_given_target(runs):
    names, _ = tokens(inspect(runs("nat"), "abc", "FED"))
    assert [name for name, _ in groupby(names) if name != "·"] == [*"FED"]


def test_a_target_is_not_glued_to_a_word_models_prompt(tmp_path):
    (tmp_path / "text.txt").write_text(TEXT)
    kind = {"task": "lm", "target_tokens": "words", "context": 8}
    trained = train(tmp_path / "text.txt", tmp_path / "run", **kind, **TINY)
    assert tokens(inspect(trained, "the quick", "brown fox"))[0] == ["brown", "fox"]


def test_a_classifier_shows_its_labels_probabilities(tmp_path):
    trained = train(reviews(40), tmp_path / "run", arch="transformer", labels=True, **TINY)
    source = reviews(1)[0][0]
    texts = Page(inspect(trained, source).views["translation"].markup).texts
    (ranked,) = trained.hypotheses([source], n_best=2)
    assert texts[-4:] == [x for found in ranked for x in (found.text, f"{found.probability:.2f}")]


def test_a_page_has_its_own_title_and_can_be_saved_again(runs, tmp_path):
    report = inspect(runs("transformer"), "a<c")
    for _ in range(2):
        report.save(tmp_path / "page.html")
    assert "<title>run: a&lt;c · minitrans</title>" in (tmp_path / "page.html").read_text("utf-8")
