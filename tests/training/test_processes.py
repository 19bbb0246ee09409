"""Teams of threads, and the worker processes that take their place."""

import signal

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from minitrans import Batch, Sequences, ops
from minitrans.errors import InputError
from minitrans.layers import ReLU
from minitrans.models import ModelConfig, Transformer, Vocabulary
from minitrans.models.objective import TeacherForcing
from minitrans.training import processes, shards
from minitrans.training.shards import Shards
from minitrans.workers import Workers


@pytest.fixture(autouse=True)
def small_teams(monkeypatch):
    monkeypatch.setattr(shards, "TEAM_VALUES", 1)


def language_model():
    config = ModelConfig(width=16, layers=1, heads=2, dropout=0.1)
    return Transformer(config, Vocabulary(20, None, False)).initialize()


def text(sequences, seed=0):
    return Batch.of_text(Sequences.of(np.random.default_rng(seed).integers(0, 20, (sequences, 9))))


def results(sharer, batch):
    loss, norm = sharer.gradients(batch, 7)
    return np.append(sharer.grads.flat, [loss, *norm])


def in_threads(sharer, batch):
    return results(Shards(sharer.model, sharer.objective, sharer.workers), batch)


def test_processes_give_the_threads_bits_until_one_dies_and_after(capsys):
    model = language_model()
    with Workers(3) as workers:
        sharer = Shards(model, TeacherForcing(0.1), workers)
        sharer.warm_up(text(6))
        assert sharer.processes.trusted > 0
        tasks = []
        for step in range(1, 5):
            if step == 3:
                assert not sharer.processes.closed
                assert_array_equal(sharer.processes.grads, sharer._in_threads(tasks)[1])
                sharer.processes._workers[1].kill()
            model.weights.flat[...] *= 0.9
            batch = text(6, step)
            tasks = sharer._tasks(batch, 0, 6, 7, 0.0)
            assert_array_equal(results(sharer, batch), in_threads(sharer, batch))
    assert capsys.readouterr().err.count("goes on in threads") == 1
    assert all(worker.returncode is not None for worker in sharer.processes._workers)


@pytest.mark.skipif(not hasattr(signal, "SIGSTOP"), reason="needs POSIX signals")
def test_a_suspended_worker_is_ended_and_threads_go_on(monkeypatch, capsys):
    with Workers(2) as workers:
        sharer = Shards(language_model(), TeacherForcing(), workers)
        sharer.warm_up(text(6))
        monkeypatch.setattr(processes, "PATIENCE", 0.2)
        sharer.processes._workers[0].send_signal(signal.SIGSTOP)
        assert_array_equal(results(sharer, text(6)), in_threads(sharer, text(6)))
        assert sharer.processes._workers[0].returncode is not None
    assert "goes on in threads" in capsys.readouterr().err


def test_what_a_script_has_patched_is_not_ignored(monkeypatch, capsys):
    plain = ops.dot_rows
    monkeypatch.setattr(ops, "dot_rows", lambda *arguments: 2 * plain(*arguments))
    with Workers(3) as workers:
        sharer = Shards(language_model(), TeacherForcing(), workers)
        sharer.warm_up(text(6))
        assert_array_equal(results(sharer, text(6)), in_threads(sharer, text(6)))
    assert "another gradient" in capsys.readouterr().err


def test_an_error_in_a_worker_is_raised_here_and_the_workers_end():
    batch = text(6)
    with Workers(3) as workers:
        sharer = Shards(language_model(), TeacherForcing(), workers)
        sharer.warm_up(batch)
        batch.targets[-1] = 99
        with pytest.raises(InputError, match="id 99"):
            sharer.gradients(batch, 0)
    assert all(worker.returncode is not None for worker in sharer.processes._workers)


def test_workers_that_cannot_start_leave_the_work_to_threads(monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(processes, "COMMAND", [str(tmp_path / "missing")])
    with Workers(3) as workers:
        sharer = Shards(language_model(), TeacherForcing(), workers)
        sharer.warm_up(text(6))
        assert_array_equal(results(sharer, text(6)), in_threads(sharer, text(6)))
    assert capsys.readouterr().err.count("goes on in threads") == 1


class Mine(ReLU):
    pass


def test_a_user_s_own_layer_stays_in_this_process():
    model = language_model()
    assert processes.portable(model)
    next(x for x in model.layers().values() if type(x) is ReLU).__class__ = Mine
    with Workers(8) as workers, Workers(1) as one:
        sharer = Shards(model, TeacherForcing(), workers)
        sharer.warm_up(text(8))
        assert sharer.processes is None
        alone = results(Shards(model, TeacherForcing(), one), text(8))
        assert_allclose(results(sharer, text(8)), alone, atol=1e-5)


@pytest.mark.parametrize(
    ("sequences", "room", "teams", "threads"),
    [(1, 9, 1, 8), (2, 9, 2, 4), (16, 9, 8, 1), (16, 0, 1, 8)],
)
def test_every_thread_has_work_and_buffers_are_bounded(
    sequences, room, teams, threads, monkeypatch
):
    model = language_model()
    monkeypatch.setattr(shards, "BUFFER_VALUES", room * len(model.weights.flat))
    tasks = Shards(model, TeacherForcing(), Workers(8))._tasks(text(sequences), 0, sequences, 0, 0)
    assert [task.threads for task in tasks] == [threads] * teams
