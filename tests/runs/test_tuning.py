"""Language models tuned on pairs, with adapters or with frozen weights."""

import csv

import numpy as np
import pytest
from safetensors.numpy import load_file

import minitrans
from minitrans import InputError, load, train
from tests.support.checkpoints import WRITERS
from tests.support.toys import TEXT, write_tsv

ANSWERS = [("the fox", "jumps"), ("the dog", "lazy, brown"), ("quick", "over the dog")]
FAST = {"lr": 0.03, "validations": 1, "dropout": 0, "quiet": True}


@pytest.fixture(scope="module")
def imported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("imported")
    return {
        family: getattr(minitrans, f"import_{family}")(
            write(folder / family), folder / f"{family}-run"
        )
        for family, write in WRITERS.items()
    }


@pytest.mark.parametrize("start", ["gpt2", "llama", "own"])
def test_a_table_of_pairs_is_learnt_as_prompts_and_answers(start, imported, runs, cli, tmp_path):
    start = runs("lm") if start == "own" else imported[start]
    with (table := tmp_path / "a.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("source", "target"), *ANSWERS])
    tuned = train(
        table,
        tmp_path / "run",
        init=start.folder.path,
        steps=80,
        **FAST | {"lr": 0.01 if start.codec.target.kind == "chars" else 0.03},
    )
    assert cli("translate", tmp_path / "run", table)[1].splitlines() == [b for _, b in ANSWERS]
    assert tuned.translate(["", "quick"]) == ["", "over the dog"]
    result = tuned.evaluate(table)
    batch = tuned.batch(ANSWERS)
    assert result.sequence_error == 0
    assert result.loss == pytest.approx(-sum(tuned.score(ANSWERS)) / batch.scored)
    assert train(table, tmp_path / "run", resume=True, steps=81, quiet=True).translates


def test_pairs_in_a_text_file_are_never_learnt_as_text_unasked(runs, tmp_path):
    table, settings = write_tsv(tmp_path / "a.txt", ANSWERS), {"steps": 1, "quiet": True}
    with pytest.raises(InputError, match="--task translate"):
        train(table, tmp_path / "a", init=runs("lm"), **settings)
    assert not train(table, tmp_path / "a", init=runs("lm"), task="lm", **settings).translates
    assert train(table, tmp_path / "b", init=runs("lm"), task="translate", **settings).translates
    assert train(table, tmp_path / "c", init=tmp_path / "b", **settings).translates


def test_the_loss_is_on_the_answer_alone_after_the_chat_template(imported, tmp_path):
    tuned = train(ANSWERS, tmp_path, init=imported["llama"].folder.path, steps=1, quiet=True)
    tokenizer, batch = tuned.codec.target, tuned.batch(ANSWERS[:1])
    prompt = tokenizer.chat("the fox").tolist()
    answer = [*tokenizer.encode_all(["jumps"])[0], tokenizer.end]
    assert batch.inputs.ids.tolist() == prompt + answer[:-1]
    assert batch.targets[batch.weights == 1].tolist() == answer


def test_a_tuned_language_model_writes_only_labels(imported, tmp_path):
    pairs = [(word, "long" if len(word) > 3 else "short") for word in set(TEXT.split())]
    tuned = train(sorted(pairs), tmp_path, init=imported["gpt2"].folder.path, steps=1, quiet=True)
    (ranked,) = tuned.hypotheses(["fox"], n_best=2)
    assert {output.text for output in ranked} == {"long", "short"}
    assert sum(output.probability for output in ranked) == pytest.approx(1)
    assert set(tuned.translate(["fox"] * 12, temperature=100)) == {"long", "short"}


def test_adapters_alone_are_trained_and_saved_and_then_merged(imported, tmp_path):
    start, stamps = imported["llama"], set()
    settings = FAST | {"init": start.folder.path, "lora": 2, "steps": 6, "validations": 3}
    frozen = tmp_path / "whole" / "frozen.safetensors"
    whole = train(
        ANSWERS, frozen.parent, callback=lambda _: stamps.add(frozen.stat().st_ino), **settings
    )
    assert stamps == {frozen.stat().st_ino}
    assert all(".lora_" in name for name in load_file(frozen.parent / "model.safetensors"))
    for name, weight in load_file(frozen).items():
        np.testing.assert_array_equal(weight, start.model.weights[name])
    assert list(whole.model.weights) == list(start.model.weights)
    validated = whole.folder.metrics()[-1]["valid_loss"]
    assert whole.evaluate(ANSWERS).loss == pytest.approx(validated, 1e-4)

    with pytest.raises(ZeroDivisionError):
        train(ANSWERS, tmp_path / "cut", callback=lambda step: 1 / (4 - step.step), **settings)
    resumed = train(ANSWERS, tmp_path / "cut", resume=True, quiet=True)
    np.testing.assert_array_equal(resumed.model.weights.flat, whole.model.weights.flat)

    again = train(ANSWERS, tmp_path / "again", init=frozen.parent, steps=1, lr=0, quiet=True)
    saved = load(whole.save(tmp_path / "saved").folder.path)
    assert again.score(ANSWERS) == saved.score(ANSWERS) == whole.score(ANSWERS)


def test_adapters_need_a_trained_model(tmp_path):
    with pytest.raises(InputError, match="--init"):
        train(ANSWERS, tmp_path, lora=2)


@pytest.mark.parametrize(
    ("arch", "method"),
    [("transformer", {"lora": 2}), ("transducer", {"lora": 2}), ("rnn", {"freeze": "*.embed"})],
)
def test_new_rows_of_a_frozen_table_are_learnt_and_its_old_rows_kept(arch, method, tmp_path):
    settings = {"validations": 1, "threads": 1, "quiet": True}
    small = {"arch": arch, "width": 16, "layers": 1, "steps": 1, "target_tokens": "chars"}
    start = train([("ab", "ba"), ("bc", "cb")], tmp_path / "start", **small, **settings)
    pairs = [("aø", "øa"), ("ßb", "bß")]
    settings |= method | {"init": start.folder.path, "steps": 4, "weight_decay": 0.1}
    drawn = train(pairs, tmp_path / "drawn", **settings | {"lr": 0, "steps": 1}).model.weights
    tuned = train(pairs, tmp_path / "tuned", **settings | {"validations": 2})
    saved, known = load_file(tmp_path / "tuned" / "model.safetensors"), start.codec.target.size
    grown = [name for name, old in start.model.weights.items() if old.shape != drawn[name].shape]
    frozen = [name for name in grown if "lora" in method or ".embed." in name]
    assert frozen
    for name in frozen:
        axis = 0 if name.endswith("table") else -1
        moved = (saved[name] != drawn[name]).swapaxes(0, axis)
        assert all(row.any() for row in moved[known:])
        assert not moved[:known].any()
    validated = [r["valid_loss"] for r in tuned.folder.metrics() if r.get("kept")][-1]
    assert tuned.evaluate(pairs).loss == pytest.approx(validated, 1e-4)

    cut = {"validations": 2, "callback": lambda step: 1 / (3 - step.step)}
    with pytest.raises(ZeroDivisionError):
        train(pairs, tmp_path / "cut", **settings | cut)
    resumed = train(pairs, tmp_path / "cut", resume=True, threads=1, quiet=True)
    np.testing.assert_array_equal(resumed.model.weights.flat, tuned.model.weights.flat)
