"""What someone with a card runs first: `gpu_check` and `bench`."""

import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import minitrans
from benchmarks import gpu_check
from minitrans.bench import TRAINING, workloads
from minitrans.models import ModelConfig
from minitrans.training.trainer import Trainer

TINY = ModelConfig(width=16, heads=1, layers=1, ff_width=16)
# A PyTorch environment may lack these, so the check must get by without them.
ABSENT = ["rapidfuzz", "sacrebleu", "sentencepiece", "typer", "webencodings", "xopen"]


def test_the_check_carries_on_past_a_failure_and_ends_with_its_table(card, capsys, monkeypatch):
    stages = {
        "broken": lambda: 1 / 0,
        "rnn": lambda: gpu_check.against_cpu("rnn", 1, 12),
        "fit": lambda: gpu_check.fit(2),
        "replay": lambda: gpu_check.replay("text"),
        "repeats": lambda: gpu_check.repeats("text"),
    }
    monkeypatch.setattr(gpu_check, "STAGES", stages)
    monkeypatch.setattr(gpu_check, "SMALL", replace(gpu_check.SMALL, config=TINY, sequences=1))
    monkeypatch.setattr(gpu_check, "STEPS", 2)
    for name in ABSENT:
        monkeypatch.setitem(sys.modules, name, None)
    assert gpu_check.main(isolated=False) == 1
    table = [line.split()[:2] for line in capsys.readouterr().out.splitlines()[-5:]]
    assert table == [[name, "FAILED" if name == "broken" else "ok"] for name in stages]


def test_the_check_has_no_more_processes_than_cores(monkeypatch):
    alive, counts = set(), []

    class Stage:
        def __init__(self, name):
            self.name = name
            alive.add(name)
            counts.append(len(alive))

        def listen(self, seconds):
            time.sleep(0.002)
            return self

        def result(self):
            alive.remove(self.name)
            return True, self.name

    monkeypatch.setattr(gpu_check, "Apart", Stage)
    monkeypatch.setattr(gpu_check, "available_cores", lambda: 2)
    assert gpu_check._apart(gpu_check.STAGES) == {name: (True, name) for name in gpu_check.STAGES}
    assert max(counts) == 2


def test_the_check_imports_nothing_unusual():
    code = f"import sys; sys.modules |= dict.fromkeys({ABSENT}); import benchmarks.gpu_check; "
    code += "from minitrans import load, trace, train"
    subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2], check=True)


def test_bench_replays_another_batch_at_every_step(card, monkeypatch, capsys):
    small = replace(TRAINING["lm"], config=TINY, symbols=9, sequences=2, lengths=(2, 9))
    monkeypatch.setitem(TRAINING, "lm", small)
    monkeypatch.setattr(workloads, "BATCHES", 2)
    step, seen = Trainer.step, []
    monkeypatch.setattr(Trainer, "step", lambda t, b, lr: (seen.append(b), step(t, b, lr)))
    assert minitrans.bench.bench(["lm"], "cuda", seconds=0)["lm"]["ms_per_step"] > 0
    assert capsys.readouterr().err == ""
    assert card.cuda.state.replays >= 2 * len(seen)
    assert seen[-1].inputs.tolist() != seen[-2].inputs.tolist()
    assert len({id(batch.inputs.packing) for batch in seen}) == len(seen)
