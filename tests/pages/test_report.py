from html.parser import HTMLParser

import numpy as np
import pytest

from minitrans import InputError, inspect, trace, train
from tests.support.toys import TINY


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
