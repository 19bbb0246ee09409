"""A default run tries its approaches, and goes on while its error falls fast."""

import shlex
from unittest.mock import Mock

import numpy as np
import pytest

from minitrans import train
from minitrans.runs import pairs, trial
from minitrans.runs.defaults import sizes
from minitrans.runs.validation import Validator
from minitrans.training.measure import Validated, ratio_measure
from tests.support.toys import PAIRS, TINY, write_tsv

SHORT = {"steps": 3, "quiet": True}


@pytest.fixture(autouse=True)
def short_trials(monkeypatch):
    monkeypatch.setattr(trial, "_trial_seconds", lambda *_: 0.05)


def answering(monkeypatch, wrong):
    """In a trial, each architecture gets so many sources in 20 wrong. Returns the runs tried."""
    tried, right = [], dict(PAIRS)

    def outputs(run, sources, workers):
        tried.append(run.settings)
        errors = wrong[run.settings.model.arch]
        return ["x" if i % 20 < errors else right[source] for i, source in enumerate(sources)]

    monkeypatch.setattr(trial, "greedy_outputs", outputs)
    return tried


@pytest.mark.parametrize(
    ("transformer", "chosen"),
    [
        (2, "a Transformer, as it did best"),
        (18, "a transducer, as it did best"),
        (14, "a transducer, as no other was clearly better"),
    ],
)
def test_the_best_goes_on_and_a_near_tie_goes_to_the_first(
    transformer, chosen, monkeypatch, tmp_path, capsys
):
    answering(monkeypatch, {"transducer": 15, "transformer": transformer})
    trained = train(PAIRS, tmp_path, steps=1)
    said = capsys.readouterr().err
    assert f"Chose {chosen}" in said
    assert trained.settings.model.arch in chosen.lower()
    assert said.count("% exactly right") == 2
    assert trained.settings.train.hold_out == len(PAIRS) // 20  # the trial's own are given back


def test_the_users_settings_hold_in_the_trial_and_rule_approaches_out(monkeypatch, tmp_path):
    tried = answering(monkeypatch, {"transducer": 20, "transformer": 0})
    train(PAIRS, tmp_path / "both", lr=0.002, dropout=0.05, **SHORT)
    assert [(s.train.lr, s.model.dropout) for s in tried] == [(0.002, 0.05)] * 2
    only = train(PAIRS, tmp_path / "one", token_dropout=0.1, **SHORT)
    assert (only.settings.model.arch, len(tried)) == ("transducer", 2)


def test_a_trial_and_its_run_tokenise_the_data_once_for_each_vocabulary(monkeypatch, tmp_path):
    answering(monkeypatch, {"transducer": 20, "transformer": 0})
    encoded = Mock(wraps=pairs.pair_examples)
    monkeypatch.setattr(pairs, "pair_examples", encoded)
    assert train(PAIRS, tmp_path, **SHORT).settings.model.arch == "transformer"
    assert encoded.call_count == 2


def test_a_run_that_is_stopped_in_its_trial_resumes_to_the_same_bits(monkeypatch, tmp_path):
    data = write_tsv(tmp_path / "pairs.tsv")
    given = {"columns": "2,1", "header": False, "seed": 3} | SHORT
    whole = train(data, tmp_path / "whole", **given)

    def stop(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(trial, "greedy_outputs", stop)
        with pytest.raises(KeyboardInterrupt):
            train(data, tmp_path / "parts", **given)
    resumed = train(data, tmp_path / "parts", resume=True, quiet=True)
    assert resumed.settings == whole.settings
    np.testing.assert_array_equal(resumed.model.weights.flat, whole.model.weights.flat)


def falling(monkeypatch, until):
    """Validations whose error falls fast up to that step, and then not at all."""
    steps = []

    def validate(_):
        error = 90 * 0.8 ** min(steps[-1], until)
        return Validated(error / 50, ratio_measure([error], [1]), True)

    monkeypatch.setattr(Validator, "__call__", validate)
    return lambda step: steps.append(step.step)


@pytest.mark.parametrize(("until", "factor"), [(2, 1), (5, 2), (100, 4)])
def test_a_default_run_doubles_while_its_error_falls_fast(until, factor, monkeypatch, tmp_path):
    monkeypatch.setattr(sizes, "_rounded", lambda steps: 5)
    settings = TINY | {"steps": None, "validations": 5, "callback": falling(monkeypatch, until)}
    trained = train(PAIRS, tmp_path, **settings)
    assert trained.settings.train.steps == trained.folder.metrics()[-1]["step"] == 5 * factor


def test_a_given_length_stands_and_the_command_for_a_longer_run_works(
    monkeypatch, tmp_path, capsys, cli
):
    data, out = write_tsv(tmp_path / "my pairs.tsv"), tmp_path / "run"
    settings = TINY | {"steps": 5, "validations": 5, "quiet": False}
    with monkeypatch.context() as patch:
        trained = train(data, out, callback=falling(patch, 100), **settings)
    assert trained.settings.train.steps == 5
    command = capsys.readouterr().err.partition("A longer run would do better: minitrans ")[2]
    assert cli(*shlex.split(command))[0] == 0
    assert trained.folder.metrics()[-1]["step"] == 10
