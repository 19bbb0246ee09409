"""The course: its blanks fail, the engine's ops solve it, and a student's work is kept."""

import os
import re
import runpy
import subprocess
import sys
import textwrap

import pytest

from minitrans.errors import InputError
from minitrans.study.exercises import exercises

ANSWERS = [
    "return ops.linear_backward(dy, x, weight, dweight, dbias)",
    "return ops.relu_backward(dy, y)",
    "return ops.softmax_backward(dp, p)",
    "return ops.cross_entropy_backward(dlosses, logits, targets)",
    "ops.gather_rows_backward(dy, ids, dtable)",
    "return ops.layer_norm_backward(dy, x, gain, dgain, dbias, EPS)",
    "return ops.attention_backward(dy, q, k, v, *[Packing([len(q)])] * 2, 1, True)",
    """
    window = ops.Window(len(weight), dilation)
    return ops.convolve_backward(dy, x, weight, dweight, dbias, Packing([len(x)]), window)
    """,
    """
    dmixed, (dq, dk, dv) = out_backward(dy), np.zeros((3, *q.shape), q.dtype)
    for tile in tiles:
        dq[tile], dk[tile], dv[tile] = attention_backward(dmixed[tile], q[tile], k[tile], v[tile])
    return query_backward(dq) + key_backward(dk) + value_backward(dv)
    """,
    """
    dh = dy + second_norm_backward(convolution_backward(relu_backward(down_backward(dy))))
    return dh + first_norm_backward(attention_backward(dh))
    """,
]


def fill_in(folder):
    for path, answer in zip(sorted(folder.glob("e*.py")), ANSWERS, strict=True):
        text = path.read_text("utf-8")
        blank = re.search(r"( +)raise NotImplementedError.*", text)
        filled = text.replace(blank[0], textwrap.indent(textwrap.dedent(answer), blank[1]))
        path.write_text(f"from minitrans import Packing, ops\n{filled}", "utf-8")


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
    fill_in(exercises(tmp_path))
    printed = graded(tmp_path)
    assert " 11 passed in " in printed, printed


def test_a_mistake_in_the_block_is_not_blamed_on_a_layer_inside_it(tmp_path, monkeypatch):
    fill_in(exercises(tmp_path))
    block = tmp_path / "e10_block.py"
    block.write_text(block.read_text().replace("attention_backward(dh)", "attention_backward(dy)"))
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(pytest.fail.Exception, match="Block FAILED: its own backward pass is wrong"):
        runpy.run_path(str(tmp_path / "test_course.py"))["test_10_block"]()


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
