import json
from pathlib import Path

import pytest

from minitrans import InputError, compare, train
from tests.support.toys import PAIRS, TINY

VALID = [("abcde", "EDCBA"), ("fedab", "BADEF")]


@pytest.fixture(scope="module")
def two(tmp_path_factory):
    folder = tmp_path_factory.mktemp("compared")
    fixed = TINY | {"dropout": 0.1, "steps": 6}
    return [
        train(PAIRS, folder / name / "run", valid=VALID, **fixed, lr=lr)
        for name, lr in [("a", 0.01), ("b", 0.002)]
    ]


def test_the_table_has_what_differs_and_the_kept_weights_scores(two):
    found = compare(*two)
    assert found.settings == {"lr": {"a/run": 0.01, "b/run": 0.002}}
    assert found.warnings == []
    for name, trained in zip(["a/run", "b/run"], two, strict=True):
        loss = trained.evaluate(VALID).loss
        assert found.results["valid loss"][name] == pytest.approx(loss, rel=1e-4)
        assert found.results["weights"][name] == trained.model.parameter_count()
        assert found.results["steps taken"][name] == 6
    scores = found.results["valid token_error"]
    _, *rows, rule = str(found).splitlines()
    assert [row.split()[0] for row in rows] == sorted(scores, key=scores.get)
    assert rows[0].split()[1] == "best"
    assert {row.split()[-1] for row in rows} == {"lr=0.01", "lr=0.002"}
    assert "validation token_error, lowest first" in rule


def test_a_run_that_was_validated_on_its_training_data_does_not_win(tmp_path):
    kinds = {"all": (0, 12), "held": (20, 2), "held-longer": (20, 12)}
    folders = [tmp_path / f"a-long-shared-start-{name}" for name in kinds]
    for folder, (held, steps) in zip(folders, kinds.values(), strict=True):
        fixed = TINY | {"arch": "transformer", "select_by": "loss", "steps": steps}
        train(PAIRS, folder, hold_out=held, **fixed)
    found = compare(folders)
    places = [line.split()[:2] for line in str(found).splitlines()[1:4]]
    assert places == [["…held-longer", "best"], ["…held", "2"], ["…all", "-"]]
    (warning,) = found.warnings
    assert "start-all was validated on its training data" in warning
    assert warning in found.html


def test_the_command_prints_the_table_and_writes_overlaid_curves(cli, two, runs, tmp_path):
    paths, page = [trained.folder.path for trained in two], tmp_path / "page.html"
    assert cli("compare", *paths, "--out", page) == (0, f"{compare(paths)}\n", "")
    first_chart = page.read_text("utf-8").split("<figure>")[1].split("</svg>")[0]
    assert first_chart.count("<polyline") == 2
    _, out, err = cli("compare", paths[0], runs("lm").folder.path, "--json")
    assert "differ in their data" in err
    assert set(json.loads(out)["settings"]["task"].values()) == {"translate", "lm"}


def test_a_run_of_format_1_shows_its_best_validation():
    found = compare(Path(__file__).parents[1] / "saved_runs/format-1/transformer")
    assert found.results["valid loss"] == {"transformer": pytest.approx(0.2179388)}


def test_what_is_no_run_is_named(tmp_path):
    with pytest.raises(InputError, match="not a run folder"):
        compare(tmp_path)
    with pytest.raises(InputError, match="give the runs"):
        compare([])
