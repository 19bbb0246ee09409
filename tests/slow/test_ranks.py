"""Two MPI ranks on this machine."""

import os
import shutil
import subprocess
import sys
import time
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from minitrans import load, train
from minitrans.errors import InputError
from minitrans.runs.folder import RunFolder
from minitrans.training import ranks
from tests.support.toys import COMMAND, PAIRS, write_tsv

pytest.importorskip("mpi4py")
MPIEXEC = shutil.which(
    "mpiexec", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
)
pytestmark = pytest.mark.skipif(not MPIEXEC, reason="needs mpiexec")
SETTINGS = {
    "width": 16,
    "layers": 1,
    "dropout": 0.1,
    "optimizer": "sgd",
    "branch_gain": 1,
    "validations": 2,
}


def job(tmp_path, *more, **settings):
    options = [f"--set={name}={value}" for name, value in (SETTINGS | settings).items()]
    data = write_tsv(tmp_path / "a.tsv")
    return [MPIEXEC, "-n", "2", *COMMAND, "train", data, "--out", tmp_path / "run", *options, *more]


@pytest.mark.parametrize(
    "method",
    [{"batch_tokens": 1}, {"objective": "risk", "target_tokens": "bpe", "reward": "edit"}],
    ids=str,
)
def test_two_ranks_give_one_process_s_weights(method, tmp_path):
    result = subprocess.run(
        job(tmp_path, steps=10, **method), capture_output=True, text=True, timeout=120
    )
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("First pair") == 1
    alone = train(PAIRS, tmp_path / "alone", steps=10, quiet=True, **SETTINGS | method)
    np.testing.assert_allclose(
        load(tmp_path / "run").model.weights.flat, alone.model.weights.flat, atol=1e-5
    )


def test_a_dead_rank_ends_the_job_and_leaves_it_resumable(tmp_path):
    """Rank 1 dies when told to."""
    command, flag = job(tmp_path, minutes=5, save_seconds=0), tmp_path / "die"
    code = (
        "import os, threading, time\n"
        "def watch():\n"
        f"    while not os.path.exists({str(flag)!r}): time.sleep(0.01)\n"
        "    os.kill(os.getpid(), 9)\n"
        "from mpi4py import MPI\n"
        "if MPI.COMM_WORLD.rank: threading.Thread(target=watch, daemon=True).start()\n"
        "from minitrans.cli import main; main()"
    )
    command[4:6] = "-c", code
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not RunFolder(tmp_path / "run").metrics():
            time.sleep(0.02)
        flag.touch()
        assert process.wait(30) != 0
    step = RunFolder(tmp_path / "run").notes("checkpoint.safetensors", dict)["step"]
    assert step > 0
    subprocess.run(
        job(tmp_path, "--resume", steps=step + 3), check=True, capture_output=True, timeout=120
    )
    assert RunFolder(tmp_path / "run").metrics()[-1]["step"] == step + 3


def test_an_error_on_one_rank_ends_the_job(tmp_path):
    result = subprocess.run(
        job(tmp_path, norm="power"), capture_output=True, text=True, timeout=120
    )
    assert result.returncode != 0
    assert not (tmp_path / "run").exists()


def test_a_launcher_that_gives_a_rank_but_no_size_still_makes_one_job(tmp_path):
    """As `srun --mpi=pmix` does. MPI has started before its own variables are taken away."""
    command = job(tmp_path, steps=2)
    code = (
        "import os\n"
        "from mpi4py import MPI\n"
        "for name in ('PMI_RANK', 'PMI_SIZE', 'OMPI_COMM_WORLD_RANK', 'OMPI_COMM_WORLD_SIZE'):\n"
        "    os.environ.pop(name, None)\n"
        "os.environ['PMIX_RANK'] = str(MPI.COMM_WORLD.rank)\n"
        "from minitrans.cli import main; main()"
    )
    command[4:6] = "-c", code
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("First pair") == 1
    lines = (result.stdout + result.stderr).splitlines()
    assert len(lines) == len(set(lines))


@pytest.mark.parametrize(("tasks", "refused"), [("1", False), ("4", True)])
def test_ranks_that_mpi_cannot_join_do_not_train_alone(tasks, refused, monkeypatch):
    monkeypatch.setenv("PMIX_RANK", "0")
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", tasks)
    monkeypatch.setattr(ranks, "_mpi", lambda: SimpleNamespace(COMM_WORLD=SimpleNamespace(size=1)))
    expected = pytest.raises(InputError, match="MPI sees only one") if refused else nullcontext()
    with expected, ranks.mpi_job() as world:
        assert world is None


def test_two_ranks_of_fit_end_with_one_process_s_weights(tmp_path):
    """The ranks start from different weights, with a loss that could not be pickled."""
    script = """
import os, sys, numpy as np, minitrans
from minitrans.layers import Dropout, Linear, Sequential
rank = os.environ.get("PMI_RANK") or os.environ.get("OMPI_COMM_WORLD_RANK", "0")
model = Sequential(Linear(3, 8), Dropout(0.2), Linear(8, 1)).initialize(int(rank), float)
x = np.random.default_rng(0).standard_normal((50, 3))
loss = lambda out, y: ((out[:, 0] - y) ** 2, lambda d: (2 * d * (out[:, 0] - y))[:, None])
data = x, x[:, 0]
history = minitrans.fit(model, data, loss=loss, valid=data, steps=9, out=sys.argv[1], quiet=True)
np.save(sys.argv[1] + rank, np.append(model.weights.flat, history["valid_loss"]))
"""
    options = {"check": True, "timeout": 120, "env": os.environ | {"MINITRANS_KERNELS": "0"}}
    subprocess.run([MPIEXEC, "-n", "2", sys.executable, "-c", script, tmp_path / "job"], **options)
    subprocess.run([sys.executable, "-c", script, tmp_path / "alone"], **options)
    for rank in "01":
        found = np.load(tmp_path / f"job{rank}.npy")
        np.testing.assert_allclose(found, np.load(tmp_path / "alone0.npy"), atol=1e-12)
