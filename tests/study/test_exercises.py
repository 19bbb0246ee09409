"""The course: its blanks fail, the engine's ops solve it, and a student's work is kept."""

import os
import subprocess
import sys

import pytest

from minitrans.errors import InputError
from minitrans.study.exercises import exercises
from tests.study.answers import BY_OPS, fill_in


def graded(folder):
    """What pytest prints there, for a student who has no plugins."""
    path = os.pathsep.join(map(os.path.abspath, sys.path))
    settings = {"PYTHONPATH": path, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "MINITRANS_KERNELS": "0"}
    command = [sys.executable, "-m", "pytest"]
    done = subprocess.run(command, cwd=folder, env=os.environ | settings, capture_output=True)
    return done.stdout.decode(errors="replace")


def test_every_blank_fails(cli, tmp_path):
    status, out, _ = cli("exercises", tmp_path / "new" / "course")
    assert (status, "pytest" in out) == (0, True)
    printed = graded(tmp_path / "new" / "course")
    assert " 11 failed in " in printed
    assert all(f"NotImplementedError: exercise {n}\n" in printed for n in range(1, 9))


def test_the_engines_ops_solve_it_and_train_a_model(tmp_path):
    fill_in(exercises(tmp_path), BY_OPS)
    printed = graded(tmp_path)
    assert " 11 passed in " in printed, printed


def test_a_students_work_is_never_overwritten(tmp_path, capsys):
    exercises(tmp_path)
    (tmp_path / "e01_linear.py").write_text("mine")
    (tmp_path / "e02_relu.py").unlink()
    exercises(tmp_path)
    assert (tmp_path / "e01_linear.py").read_text() == "mine"
    assert "exercise 2" in (tmp_path / "e02_relu.py").read_text()
    assert "e01_linear.py" in capsys.readouterr().err
    with pytest.raises(InputError, match="is a file"):
        exercises(tmp_path / "train.py")
