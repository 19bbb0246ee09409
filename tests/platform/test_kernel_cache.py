"""The cache of compiled kernels, and machines on which the kernels cannot load."""

import subprocess
import sys
from pathlib import Path

import pytest

from minitrans_kernels.cpu import cache, jit


def double(x):
    return 2 * x


def compiles():
    """Whether making the kernel compiled it, rather than loaded it."""
    kernel = jit.kernel(jit.INT)(double)
    assert kernel(21) == 42
    return bool(kernel.stats.cache_misses)


@pytest.fixture
def folders(tmp_path, monkeypatch):
    both = [tmp_path / "install", tmp_path / "home"]
    monkeypatch.setattr(cache, "folders", lambda: both)
    return both


@pytest.mark.parametrize(
    "damage",
    [lambda code: b"", lambda code: code[:-9], lambda code: code[:900] + bytes(99) + code[999:]],
    ids=["empty", "cut short", "zeroed"],
)
def test_a_damaged_cache_heals(damage, folders):
    assert compiles()
    (path,) = folders[0].iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert compiles()
    assert not compiles()


def test_a_change_to_any_kernel_file_is_a_miss(folders, monkeypatch):
    assert compiles()
    monkeypatch.setattr(cache, "SOURCES", "other")
    assert compiles()


def test_a_cache_that_cannot_be_written_to_is_still_read(folders, monkeypatch):
    def refuse(path, *_, **__):
        raise PermissionError(path)

    folders[0].touch()  # so no folder can be made there
    assert compiles()
    assert len(list(folders[1].iterdir())) == 1
    for name in ("mkdir", "write_bytes"):
        monkeypatch.setattr(Path, name, refuse)
    assert not compiles()
    monkeypatch.setattr(cache, "SOURCES", "other")
    assert compiles()


@pytest.mark.parametrize(
    "harm",
    [
        "import os; os.environ['NUMBA_DISABLE_JIT'] = '1'",
        "import numba.core.caching; del numba.core.caching.NullCache",
    ],
    ids=["no JIT", "a moved name"],
)
def test_kernels_that_cannot_load_give_way_with_one_notice(harm, tmp_path):
    code = (
        f"{harm}\n"
        "import minitrans\n"
        "pairs = [(word, word[::-1]) for word in ('one', 'two', 'three', 'four')]\n"
        f"run = minitrans.train(pairs, {str(tmp_path / 'run')!r}, width=8, layers=1, steps=2,"
        " valid=pairs, quiet=True)\n"
        "print(len(run.translate(['one', 'two'])))"
    )
    result = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, timeout=120
    )
    assert result.stdout == "2\n", result.stderr
    assert result.stderr.count("the kernels cannot load") == 1
