"""Labels and tags by an encoder, from scratch and from a BERT, in all that a run can do."""

import random
import runpy
import subprocess
import sys

import numpy as np
import pytest

import minitrans
from minitrans import InputError
from minitrans.cli import main
from minitrans.models import Encoder
from minitrans.study.pages.deciding import word_effects
from tests.support.checkpoints import write_bert
from tests.support.toys import reviews, tagged, write_tsv

DATA = {"labels": reviews, "tags": tagged}
KINDS = [(task, body) for task in DATA for body in ("ngrams", "bert")]
QUIET = {"quiet": True, "threads": 1}


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bert")
    return minitrans.import_bert(write_bert(folder / "checkpoint"), folder / "run").folder.path


@pytest.fixture(scope="module", params=KINDS, ids="-".join)
def run(request, bert, tmp_path_factory):
    task, body = request.param
    tuning = {"init": bert, "lr": 0.02, "steps": 150} if body == "bert" else {}
    return minitrans.train(DATA[task](200), tmp_path_factory.mktemp(task), **QUIET, **tuning)


def unseen(run):
    return DATA[run.settings.text.task](30, seed=1)


def test_it_is_chosen_and_learns(run):
    assert isinstance(run.model, Encoder)
    result = run.evaluate(unseen(run))
    assert min(result.accuracy, result.macro_f1) > 95
    assert result.bleu is None
    assert (result.span_f1 is None) == (run.settings.text.task == "labels")


def test_every_line_gets_its_own_number_of_outputs(run):
    lines = ["", "zebra", "今天 \u200b qq , \tthe  Oslo", "a b " * 12]
    counts = [len(output.split()) for output in run.translate(lines)]
    assert counts == ([0, 1, 6, 24] if run.settings.text.task == "tags" else [0, 1, 1, 1])


def test_scores_are_the_outputs_log_probabilities(run):
    source, _ = unseen(run)[0]
    ((best,),) = run.hypotheses([source])
    assert run.score([(source, best.text)]) == pytest.approx([best.score * len(best.ids)], abs=1e-4)


def test_a_class_that_training_lacked_is_wrong_and_reported(run, capsys):
    pairs = [(source, " ".join("new" for _ in target.split())) for source, target in unseen(run)]
    assert run.evaluate(pairs).accuracy == 0
    assert "'new'" in capsys.readouterr().err


def test_a_class_that_only_validation_has_is_reported(tmp_path, capsys):
    minitrans.train(reviews(50), tmp_path, valid=[("the table", "new")], steps=1)
    assert "The validation data has 1 token that the model does not" in capsys.readouterr().err


def test_commands(run, tmp_path, capsys):
    data, folder = str(write_tsv(tmp_path / "test.tsv", unseen(run))), str(run.folder.path)

    def printed(*arguments):
        with pytest.raises(SystemExit) as ended:
            main([*arguments])
        assert not ended.value.code
        return capsys.readouterr().out.splitlines()

    lines = printed("evaluate", folder, data, "--predictions", str(tmp_path / "p.tsv"))
    assert lines[0].startswith("span_f1" if run.settings.text.task == "tags" else "accuracy")
    assert not any("bleu" in line for line in lines)
    assert "probability" in (tmp_path / "p.tsv").read_text("utf-8-sig").partition("\n")[0]
    output, probability = printed("translate", folder, data, "--probability")[0].split("\t")
    assert output == run.translate(unseen(run)[0][0])
    assert 0.5 < float(probability) <= 1


def test_pages(run):
    source, _ = unseen(run)[0]
    report = minitrans.inspect(run, source)
    assert "The words that decided" in report.html
    assert all(name in report.views["translation"].markup for name in run.translate(source).split())
    steps = minitrans.explain(run, source).steps
    assert all(step.check is None or step.check.passed for step in steps)
    pooling = [(step, f) for step in steps if step.title == "Pool" for f in step.formulas]
    assert [formula.name for _, formula in pooling] == ["y", "dmemory"]
    for step, formula in pooling:
        np.testing.assert_allclose(formula.evaluate(), step.grids[formula.name].values, 1e-9, 1e-12)


def test_onnx(run, tmp_path):
    folder = minitrans.export(run, "onnx", tmp_path / "out")
    lines = [*(source for source, _ in unseen(run)[:5]), "", "Zürich"]
    command = [sys.executable, "-I", str(folder / "run.py"), "--probability"]
    done = subprocess.run(command, input="\n".join(lines), capture_output=True, encoding="utf-8")
    for line, (best,) in zip(done.stdout.splitlines(), run.hypotheses(lines), strict=True):
        text, _, probability = line.partition("\t")
        assert text == best.text
        assert float(probability or 1) == pytest.approx(best.probability, abs=1e-3)
    assert runpy.run_path(str(folder / "run.py"))["load"]()(lines) == run.translate(lines)


@pytest.mark.parametrize(("task", "body"), KINDS)
def test_resuming_is_exact(task, body, bert, tmp_path):
    settings = {"init": bert if body == "bert" else None, "steps": 8, "save_seconds": 0} | QUIET

    def stop(step):
        if step.step == 5:
            raise KeyboardInterrupt

    whole = minitrans.train(DATA[task](80), tmp_path / "a", **settings)
    with pytest.raises(KeyboardInterrupt):
        minitrans.train(DATA[task](80), tmp_path / "b", callback=stop, **settings)
    resumed = minitrans.train(DATA[task](80), tmp_path / "b", resume=True, **settings)
    np.testing.assert_array_equal(resumed.model.weights.flat, whole.model.weights.flat)


def test_the_adjective_decides_in_any_case(tmp_path):
    run, text = minitrans.train(reviews(200), tmp_path, **QUIET), "we open the awful table"
    assert run.hypotheses([text.upper()]) == run.hypotheses([text])
    assert word_effects(run.model, run.codec, run.batch([(text, "sad")]), text).argmax() == 3


def test_a_new_word_is_known_by_its_spelling(tmp_path):
    run = minitrans.train(tagged(200), tmp_path, **QUIET)
    assert run.translate("the river in Lima jumped a table").split()[4] == "B-act"


def test_other_tasks_of_equal_length_are_not_taken_for_tags(tmp_path):
    rng = random.Random(0)
    rows = [rng.choices("abcdefgh", k=6) for _ in range(300)]
    for i, change in enumerate([sorted, reversed, lambda row: map(str.upper, row[::-1])]):
        pairs = [(" ".join(row), " ".join(change(row))) for row in rows]
        run = minitrans.train(pairs, tmp_path / str(i), steps=1, **QUIET)
        assert run.settings.text.task == "translate"


def test_the_task_and_the_model_can_be_overruled(tmp_path, capsys):
    def arch(name, pairs, **settings):
        return minitrans.train(pairs, tmp_path / name, steps=1, **settings).settings.model.arch

    assert arch("a", reviews(50)) == "encoder"
    assert "Took the targets as labels" in capsys.readouterr().err
    assert arch("b", reviews(50), task="translate") != "encoder"
    assert arch("e", reviews(50), cap_extra=3) != "encoder"
    assert arch("c", reviews(50), arch="transformer") == "transformer"
    assert arch("d", [("a b", "x"), ("c", "y")], task="labels", width=8) == "encoder"


@pytest.mark.parametrize(
    ("pairs", "settings", "message"),
    [
        ([*tagged(5), ("a b", "O")], {"task": "tags"}, "pair 6 has 2 words but 1 tags"),
        ([("a", "x"), ("b", "x")], {"task": "labels"}, "nothing to tell apart"),
        ([("ab", "ba"), ("cd", "dc")], {"arch": "encoder"}, "needs labels or tags"),
        (reviews(9), {"task": "labels", "arch": "rnn"}, "tasks of arch=encoder"),
        (reviews(9), {"task": "labels", "body": "bert"}, "needs --init"),
        (reviews(9), {"task": "labels", "copy": True}, "no meaning"),
        (reviews(9), {"task": "labels", "layers": 2}, "no meaning"),
    ],
)
def test_refusals(pairs, settings, message, tmp_path):
    with pytest.raises(InputError, match=message):
        minitrans.train(pairs, tmp_path, **settings, **QUIET)


def test_tuning_never_ends_worse_than_the_head_alone(bert, tmp_path):
    settings = {"init": bert, "valid": reviews(12, 1), "lr": 3.0, "steps": 5, "clip": 0} | QUIET
    run = minitrans.train(reviews(200), tmp_path, **settings)
    first, *later = (r["valid_accuracy"] for r in run.folder.metrics() if "valid_accuracy" in r)
    assert first > max(later)
    assert run.evaluate(reviews(12, 1)).accuracy == pytest.approx(first)


@pytest.mark.parametrize("settings", [{"lora": 2}, {"freeze": "encoder"}])
def test_lora_and_freeze_train_the_head(bert, tmp_path, settings):
    seen = []
    options = {"steps": 3, "callback": lambda step: seen.extend(step.grads)} | settings | QUIET
    run = minitrans.train(reviews(100), tmp_path, init=bert, **options)
    assert "decoder.head.weight" in seen
    assert all("lora" in name for name in seen if name.startswith("encoder"))
    assert run.evaluate(reviews(100)).accuracy > 60  # chance is 50, and this BERT is random


def test_a_run_goes_on_with_new_words_and_new_classes(run, tmp_path):
    pairs = [(f"{s} zebra", t.replace("glad", "good")) for s, t in reviews(100)]
    if run.settings.text.task == "tags":
        pairs = [(f"{s} zebra", f"{t} B-beast") for s, t in tagged(100)]
    tuned = minitrans.train(pairs, tmp_path, init=run.folder.path, steps=60, lr=0.01, **QUIET)
    assert tuned.evaluate(pairs).accuracy > 85


def test_new_pieces_are_learnt_in_a_frozen_table(tmp_path):
    first = minitrans.train(reviews(100), tmp_path / "a", **QUIET)
    pairs = [("xyzzy", "glad"), ("qwqwq", "sad")] * 20
    tuned = minitrans.train(pairs, tmp_path / "b", init=first, freeze="encoder,decoder", **QUIET)
    old, new = (run.model.weights["encoder.embed.table"] for run in (first, tuned))
    np.testing.assert_array_equal(new[: len(old)], old)
    assert tuned.translate(["xyzzy", "qwqwq"]) == ["glad", "sad"]


def test_a_bert_cuts_no_text(bert, tmp_path, capsys):
    long = ("ab " * 40, "sad")
    with pytest.raises(InputError, match="no head yet"):
        minitrans.load(bert).translate("the")
    run = minitrans.train([*reviews(50), long], tmp_path, init=bert, steps=1)
    assert "1 left out for being over 64 tokens" in capsys.readouterr().err
    with pytest.raises(InputError, match="has 82 tokens; the limit is 64"):
        run.translate(long[0])
