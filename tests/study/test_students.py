"""The usual mistakes in the course's exercises: the grader fails each, and names its cause."""

import re
import runpy
import sys

import pytest

from minitrans.study.exercises import exercises
from tests.study.answers import BY_HAND, fill_in

# The exercise, a piece of its right answer, what a student writes instead, and the cause.
MISTAKES = [
    (1, "dweight += x.T @ dy", "dweight[...] = x.T @ dy", "in place of"),
    (1, "dweight += x.T @ dy", "dweight = dweight + x.T @ dy", "all zeros"),
    (1, "x.T @ dy", "x.T @ dy / len(x)", "a constant factor"),
    (1, "dy.sum(axis=0)", "dy.sum()", "an axis, a shift"),
    (1, "dy.sum(axis=0)", "dy[0]", "a term is missing"),
    (
        1,
        "dy @ weight.T",
        "dy @ weight.T if len(weight) != len(weight.T) else dy @ weight",
        "a transpose",
    ),
    (1, "dy @ weight.T", "dy @ dweight.T", "not proportional"),
    (2, "(y > 0)", "(y >= 0)", "passed on unchanged"),
    (2, "(y > 0)", "y", "the local derivative:"),
    (2, "(y > 0)", "(y <= 0)", "an axis, a shift"),
    (2, "(y > 0)", "(dy > 0)", "not proportional"),
    (3, "(dp - (p * dp).sum(axis=-1, keepdims=True))", "(1 - p) * dp", "diagonal"),
    (3, "(p * dp).sum", "dp.sum", "a denominator"),
    (3, "axis=-1", "axis=0", "an axis, a shift"),
    (3, "dp - (", "dp + (", "a denominator"),
    (3, "p * (dp", "(dp", "the local derivative:"),
    (4, "* dlosses[:, None]", "", "ignores dy"),
    (4, "dlosses[:, None]", "dlosses.mean()", "its own factor"),
    (4, "-= 1", "+= 1", "the local derivative:"),
    (4, "-= 1", "-= 0", "the local derivative:"),
    (4, "softmax(logits)", "logits.copy()", "the local derivative:"),
    (4, "np.arange(len(p)), targets", ":, targets", "the local derivative:"),
    (5, "np.add.at(dtable, ids, dy)", "dtable[ids] += dy", "repeated ids"),
    (5, "np.add.at(dtable, ids, dy)", "dtable[ids] = dy", "repeated ids"),
    (6, "dy * gain", "dy", "the local derivative:"),
    (6, "(dy * z).sum", "(dy * x).sum", "the local derivative:"),
    (6, "(dy * z).sum", "dy.sum", "the local derivative:"),
    (6, " - mean(dz)", "", "through a mean"),
    (6, " - z * mean(dz * z)", "", "a variance"),
    (6, "a.mean(axis=1", "a.sum(axis=1", "a variance"),
    (6, "a.mean(axis=1", "a.mean(axis=0", "an axis, a shift"),
    (6, ") / s", ")", "its own factor"),
    (7, " * q.shape[1] ** -0.5", "", "a constant factor"),
    (7, "ds.T @ q", "ds @ q", "the local derivative:"),
    (7, "a.T @ dy", "a @ dy", "a transpose"),
    (7, "softmax_backward(dy @ v.T, a)", "dy @ v.T", "an axis, a shift"),
    (7, "ds @ k, ds.T @ q", "ds @ q, ds.T @ k", "the local derivative:"),
    (8, "delayed(dy[::-1], delay)[::-1]", "delayed(dy, delay)", "an axis, a shift"),
    (8, "delayed(dy[::-1], delay)[::-1]", "np.roll(dy, -delay, 0)", "an axis, a shift"),
    (8, "dx += ", "dx = ", "a term is missing"),
    (8, "(len(weight) - 1 - j)", "j", "first axis is reversed"),
    (8, " * dilation", "", "an axis, a shift"),
    (8, "delayed(x, delay).T", "x.T", "an axis, a shift"),
    (9, " + value_backward(dv)", "", "the wrong dy"),
    (
        9,
        "query_backward(dq) + key_backward(dk)",
        "query_backward(dk) + key_backward(dq)",
        "the wrong dy",
    ),
    (9, "out_backward(dy)", "dy", "the wrong dy"),
    (10, "dh = dy + ", "dh = ", "the wrong dy"),
    (10, "return dh + ", "return ", "the local derivative:"),
    (10, "return dh + ", "return dy + ", "the local derivative:"),
    (10, "attention_backward(dh)", "attention_backward(dy)", "the wrong dy"),
    (10, "relu_backward(down_backward(dy))", "down_backward(dy)", "the wrong dy"),
]


@pytest.mark.parametrize(("number", "right", "wrong", "cause"), MISTAKES)
def test_a_usual_mistake_gets_its_cause(tmp_path, monkeypatch, number, right, wrong, cause):
    answers = list(BY_HAND)
    assert right in answers[number - 1]
    answers[number - 1] = answers[number - 1].replace(right, wrong)
    fill_in(exercises(tmp_path), answers)
    monkeypatch.syspath_prepend(tmp_path)
    for path in tmp_path.glob("e*.py"):  # an earlier test's
        sys.modules.pop(path.stem, None)
    tests = runpy.run_path(str(tmp_path / "test_course.py"))
    (grade,) = (test for name, test in tests.items() if name.startswith(f"test_{number:02}"))
    with pytest.raises(pytest.fail.Exception) as failure:
        grade()
    assert re.search(f"Likely cause: .*{cause}", str(failure.value)), failure.value
    if number == 10:  # no layer inside the block is blamed
        assert re.match(
            r"Block FAILED: (its own backward|the gradient of the input)", str(failure.value)
        )
        assert "each inner layer is right alone" in str(failure.value)
