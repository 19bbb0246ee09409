"""Validation data, and the choice of the best weights."""

import numpy as np
import pytest
from safetensors.numpy import load_file

from minitrans import train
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
    train(PAIRS[:100], tmp_path, valid=PAIRS[93:120], **TINY | {"quiet": False})
    assert "7 validation pairs have a source" in capsys.readouterr().err


def test_choice_by_a_metric_and_averaging(tmp_path):
    settings = TINY | {"steps": 60, "validations": 6, "average": 3, "select_by": "chrf"}
    trained = train(PAIRS, tmp_path, valid=PAIRS[:40], **settings)
    scores = [
        value for r in trained.folder.metrics() for name, value in r.items() if "chrf" in name
    ]
    assert len(scores) == 7
    assert trained.evaluate(PAIRS[:40], beam=1).chrf == pytest.approx(max(scores))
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
