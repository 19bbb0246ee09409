"""Text outside the vocabulary is learnt under --init, and elsewhere reported and charged for."""

import math

import numpy as np
import pytest

from minitrans import InputError, train
from minitrans.models import ARCHITECTURES
from tests.support.toys import PAIRS, TEXT, TINY, WORDS

WRITERS = [arch for arch in ARCHITECTURES if arch != "encoder"]
DASHED = [(word, f"{answer[0]}-{answer[1:]}") for word, answer in PAIRS]


def test_new_symbols_are_learnt_under_init(runs, tmp_path):
    settings = {"steps": 80, "batch_tokens": 256, "lr": 5e-3, "validations": 1, "quiet": True}
    tuned = train(DASHED, tmp_path, init=runs("transformer").folder.path, **settings)
    assert tuned.translate("abc") == "C-BA"


@pytest.mark.parametrize(
    "settings",
    [*({"arch": arch} for arch in WRITERS), {"copy": True}, {"shared_vocab": False}],
    ids=str,
)
def test_grown_tables_keep_their_old_rows(settings, tmp_path):
    old = train(PAIRS[::20], tmp_path / "a", **TINY | {"steps": 1} | settings)
    data = [("é" + source, target) for source, target in DASHED[::20]]
    new = train(data, tmp_path / "b", init=tmp_path / "a", steps=1, lr=0, quiet=True)
    assert not new.codec.unknown_sources(["é"])
    assert not new.codec.unknown_targets(["-"])
    assert new.model.parameter_count() > old.model.parameter_count()
    for name, before in old.model.weights.items():
        after = new.model.weights[name]
        kept = tuple(
            slice(12 if a != b else None) for a, b in zip(before.shape, after.shape, strict=True)
        )
        if len(before) > 12 or before.shape == after.shape:
            np.testing.assert_array_equal(after[kept], before[kept])
        assert np.isin(before, after).all()
    if settings.get("copy"):  # the spare rows stay at the end
        name = next(name for name in old.model.weights if name.endswith("table"))
        np.testing.assert_array_equal(new.model.weights[name][-16:], old.model.weights[name][-16:])


def test_a_language_model_grows_too(runs, tmp_path):
    text = "кот спит на окне.\n" * 20
    tuned = train(text, tmp_path, init=runs("lm").folder.path, steps=1, quiet=True)
    assert tuned.evaluate(text).unknown == 0
    assert tuned.codec.target.decode(tuned.codec.target.encode(TEXT)) == TEXT


def test_unknown_input_is_reported_once_with_its_count(runs, cli, tmp_path):
    (lines := tmp_path / "in.txt").write_text("ab☃\nabc\n☃☃d\n", "utf-8")
    status, out, err = cli("translate", runs("transformer").folder.path, lines)
    assert (status, out.count("\n"), err.count("\n")) == (0, 3, 1)
    assert "3 characters that the model does not know" in err
    assert "'☃' (U+2603)" in err
    assert "the prompt has 1 character" in cli("generate", runs("lm").folder.path, "--prompt=☃")[2]


def test_a_stream_reports_at_once_and_then_in_all(runs, capsys):
    results = runs("transformer").stream([["ab☃"], ["☃cd"], ["☃ef"]])
    next(results)
    assert "the input has 1 character" in capsys.readouterr().err
    list(results)
    assert capsys.readouterr().err.startswith("notice: in all, the input has 3 characters")


def test_unknown_text_never_scores_as_predicted(tmp_path, capsys):
    """The small vocabulary makes the unknown id the likeliest token."""
    text = " ".join(WORDS) + "\n"
    settings = {"task": "lm", "target_tokens": "words", "vocab_size": 6, "steps": 20}
    trained = train(text, tmp_path, **TINY | settings)
    foreign = "кот спит на окне\n" * 20
    result = trained.evaluate(foreign)
    assert result.bits_per_char > max(8, trained.evaluate(text).bits_per_char)
    assert result.unknown > 70
    assert "does not know" in capsys.readouterr().err
    assert trained.score(["кот спит"])[0] < -14 * math.log(256)
    assert trained.folder.metrics()[-1]["valid_loss"] > 3 * math.log(256)


def test_an_unknown_target_or_prefix(runs):
    trained = runs("transformer")
    known, unknown = trained.score([("abc", "CBF"), ("abc", "CB☃")])
    assert unknown < min(known, -3 * math.log(256))
    with pytest.raises(InputError, match="☃"):
        trained.translate("abc", prefix="☃")


def test_the_cap_never_shrinks_and_reaching_it_is_reported(runs, tmp_path, capsys):
    long = train([("a", "A" * 30), ("b", "B" * 30)], tmp_path / "a", **TINY)
    tuned = train(
        [("a", "A"), ("b", "B")], tmp_path / "b", init=tmp_path / "a", steps=1, quiet=True
    )
    before, after = long.settings.text, tuned.settings.text
    assert (after.cap_ratio >= before.cap_ratio, after.cap_extra >= before.cap_extra) == (
        True,
        True,
    )
    runs("transformer").translate(["abcd", "abc"])
    assert "cap" not in capsys.readouterr().err
    runs("transformer").translate(["abcd", "abc"], max_length=3, beam=1)
    assert "1 output was cut" in capsys.readouterr().err
    assert runs("transformer").evaluate(PAIRS[:5], max_length=2).capped == 5
