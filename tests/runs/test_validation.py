"""Validation data, and the choice of the best weights."""

from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import load_file

from minitrans import train
from minitrans.models import Transformer
from minitrans.models.objective import TeacherForcing
from minitrans.runs.validation import Validator
from minitrans.training.measure import Validated, ratio_measure
from minitrans.training.trainer import Trainer
from tests.support.toys import PAIRS, TINY, WORDS


def test_the_best_weights_are_kept_and_patience_stops_the_run(tmp_path):
    contrary = [(word, word.upper()) for word in WORDS[:50]]
    trained = train(
        PAIRS,
        tmp_path,
        valid=contrary,
        **TINY | {"steps": 2000, "validations": 200},
        patience=5,
        select_by="loss",
    )
    records = [r for r in trained.folder.metrics() if "valid_loss" in r]
    losses = [r["valid_loss"] for r in records]
    assert records[-1]["step"] < 2000
    assert np.argmin(losses) == len(losses) - 6
    kept = [r["valid_loss"] for r in records if r["kept"]][-1]
    assert trained.evaluate(contrary).loss == pytest.approx(kept, 1e-5)
    assert kept < min(losses[-1], 1.05 * min(losses))


def test_validation_sources_that_training_has_are_counted(tmp_path, capsys):
    valid = [*PAIRS[93:120], ("e\u0301", "E")]
    train([*PAIRS[:100], ("\u00e9", "E")], tmp_path, valid=valid, **TINY | {"quiet": False})
    assert "8 validation pairs have a source" in capsys.readouterr().err


def test_choice_by_a_metric_and_averaging(tmp_path):
    settings = TINY | {"steps": 60, "validations": 6, "average": 3, "select_by": "chrf"}
    trained = train(PAIRS, tmp_path, valid=PAIRS[:40], **settings)
    records = [r for r in trained.folder.metrics() if "kept" in r]
    assert len(records) == 7
    kept = [r.get("valid_chrf", r.get("averaged_chrf")) for r in records if r["kept"]][-1]
    assert trained.evaluate(PAIRS[:40], beam=1).chrf == pytest.approx(kept)
    saved = load_file(tmp_path / "checkpoint.safetensors")
    trained.model.weights.flat[:] = np.mean([saved[f"snapshot.{i}"] for i in range(3)], axis=0)
    assert trained.evaluate(PAIRS[:40]).loss == pytest.approx(
        trained.folder.metrics()[-1]["averaged_loss"], 1e-4
    )


def test_held_out_sources_never_train(tmp_path, monkeypatch):
    seen, step = set(), Trainer.step
    monkeypatch.setattr(
        Trainer,
        "step",
        lambda s, b, *a: (seen.update(map(tuple, b.source.tolist())), step(s, b, *a))[1],
    )
    train(PAIRS + [(s, t + "A") for s, t in PAIRS], tmp_path, **TINY | {"batch_tokens": 10**5})
    assert len(seen) == len(WORDS) - len(WORDS) // 20


def errors(*rates, examples=200):
    """Validations in which that percentage of the examples is wrong, while the loss rises."""
    return [
        (1.0 + i, 100 * (np.arange(examples) < rate * examples / 100))
        for i, rate in enumerate(rates)
    ]


NOISY = [
    (1.0, np.tile([0, 100, 0, 0], 50)),
    (1.0, np.tile([100, 0, 0, 0], 50) | (np.arange(200) == 2) * 100),
]


@pytest.mark.parametrize(
    ("script", "kept"),
    [
        pytest.param(errors(50, 30, 20), 3, id="the error falls while the loss rises"),
        pytest.param(errors(20, 20, 20), 3, id="a tie"),
        pytest.param(errors(40, 20, 30), 2, id="clearly worse at the end"),
        pytest.param(errors(20, 21, 22, 23, 24), 2, id="small steps down add up"),
        pytest.param(errors(0, 50, 50, examples=10), 3, id="too few examples"),
        pytest.param(NOISY, 2, id="noise"),
        pytest.param(errors(80, 100), 2, id="the early model has learnt nothing"),
    ],
)
def test_the_latest_weights_are_kept_unless_clearly_worse(script, kept, tmp_path, monkeypatch):
    found = iter(
        Validated(loss, ratio_measure(wrong, np.ones(len(wrong))), len(wrong) >= 30)
        for loss, wrong in script
    )
    monkeypatch.setattr(Validator, "__call__", lambda _: next(found))
    seen = {}
    trained = train(
        PAIRS[:20],
        tmp_path,
        callback=lambda step: seen.update({step.step: step.weights.flat.copy()}),
        **TINY | {"steps": len(script), "validations": len(script), "select_by": "token_error"},
    )
    np.testing.assert_array_equal(trained.model.weights.flat, seen[kept])


def test_five_validation_pairs_never_choose_an_early_model(tmp_path):
    contrary = [(word, word.upper()) for word in WORDS[:5]]
    settings = TINY | {"steps": 40, "validations": 8, "select_by": "loss"}
    records = train(PAIRS, tmp_path, valid=contrary, **settings).folder.metrics()
    assert all(record["kept"] for record in records if "kept" in record)


SENTENCES = [(word, " ".join(WORDS[i : i + 5])) for i, word in enumerate(WORDS[:40])]


@pytest.mark.parametrize(
    ("data", "settings", "metric"),
    [
        (PAIRS[:40], {}, "token_error"),
        (PAIRS[:40], {"objective": "risk"}, "token_error"),
        (SENTENCES, {"target_tokens": "chars"}, "chrf"),
        ([(word, word[0]) for word in WORDS[::4]], {}, "sequence_error"),
        (WORDS[:40], {"task": "lines"}, "loss"),
    ],
)
def test_the_measure_suits_the_data(data, settings, metric, tmp_path):
    trained = train(data, tmp_path, **TINY | {"steps": 1} | settings)
    assert f"valid_{metric}" in trained.folder.metrics()[-1]
    assert trained.settings.train.select_by == metric


@pytest.mark.parametrize(
    ("rates", "said"), [((50, 40, 30, 20, 10), True), ((9, 0, 0, 0, 0), False)]
)
def test_a_run_that_ends_while_improving_says_so(rates, said, tmp_path, monkeypatch, capsys):
    found = iter(Validated(1 / i, ratio_measure([r], [1]), True) for i, r in enumerate(rates, 1))
    monkeypatch.setattr(Validator, "__call__", lambda _: next(found))
    settings = TINY | {"steps": 5, "validations": 5, "quiet": False}
    train(PAIRS[:20], tmp_path, valid=PAIRS[20:30], **settings)
    assert ("A longer run" in capsys.readouterr().err) == said


class Copier(Transformer):
    """It learns to repeat its input, so its next-token loss only rises."""

    def objective(self, smoothing=0.0):
        def copying(model, batch, run, progress=0.0):
            return TeacherForcing()(model, replace(batch, targets=batch.inputs.ids), run)

        return copying


def test_a_model_s_own_objective_validates_and_evaluates(tmp_path):
    settings = {name: value for name, value in TINY.items() if name != "arch"}
    settings |= {"task": "lines", "steps": 60, "validations": 6, "valid": WORDS[:90]}
    trained = train(WORDS[90:], tmp_path, model=Copier, **settings)
    last = trained.folder.metrics()[-1]
    assert last["kept"]
    assert last["valid_loss"] < 0.2
    assert trained.evaluate(WORDS[:90]).loss == pytest.approx(last["valid_loss"], 1e-4)
