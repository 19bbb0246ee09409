"""`python -m benchmarks.gpu_check`: everything on a GPU, from a bare checkout.

Each stage has its own process and time limit, so a crash or a hang costs that stage alone. There
are never more processes than cores. `python -m benchmarks.gpu_check STAGE` runs one, as under
`compute-sanitizer`.
"""

import io
import random
import subprocess
import sys
import tempfile
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stderr
from dataclasses import replace
from functools import partial
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "kernels"))

import numpy as np

import minitrans
from minitrans.backend import kernels_for, load_device, to_host
from minitrans.bench import DECODING, TRAINING, queued_seconds
from minitrans.bench.workloads import Training
from minitrans.layers import GELU, Dropout, Linear, MeanPool, Sequential
from minitrans.models import ModelConfig
from minitrans.runs.demos import date_pairs
from minitrans.study.cases import GRADIENT_CHECKS, run_check
from minitrans.workers import Workers, available_cores

from .common import interleaved

CHECKING_SECONDS = 200  # for each stage that times nothing; these run side by side
PREPARING_SECONDS = 300  # for each of the others to compile, side by side
TIMING_SECONDS = 30  # for each of those in turn
READY = "ready to be timed"

WORKLOADS = TRAINING | {
    "nanogpt": Training(ModelConfig(width=384, layers=6, heads=6, dropout=0.2), 65, 64, (256, 256))
}
MODERN = {
    "norm": "rms",
    "activation": "swiglu",
    "positions": "rotary",
    "kv_heads": 2,
    "bias": False,
}
SMALL = Training(ModelConfig(width=64, layers=2, dropout=0.1), 72, 16, (3, 40))
MODELS = {  # each kind that `train` chooses by itself, and the other architectures
    **{arch: {"arch": arch} for arch in ("transformer", "bytenet", "nat", "rnn", "transducer")},
    "ensemble": {"arch": "transducer", "ensemble": 2, "copy": True, "stems": 0.7},
    "copy": {"copy": True},
    "labels": {"labels": True},
    "classifier": {"task": "labels", "layers": None, "select_by": None},
    "tagger": {"task": "tags", "select_by": None},
    "lora": {"lora": 2},
}
STEPS = 8  # of a small workload, whose batches have several sizes
REPLAYED = {  # whether it has pairs, changes to its model, and how it is trained
    "text": (False, {"positions": "learned", "activation": "gelu"}, {}),
    "modern": (False, MODERN, {"optimizer": "sgd", "accumulate": 2}),
    "pairs": (True, {"positions": "rotary"}, {"optimizer": "muon"}),
    "bytenet": (True, {"arch": "bytenet"}, {"optimizer": "muon"}),
}


def _summary(checks):
    failed = [str(check) for check in checks if not check]
    if failed:
        print(*failed, sep="\n", file=sys.stderr)
        raise AssertionError(f"{len(failed)} of {len(checks)}: {failed[0]}")
    return f"{len(checks)} checks, worst {max(check.relative_error for check in checks):.1e}"


def gradients(part):
    return _summary(
        [run_check(name, random.Random(0), "cuda") for name in GRADIENT_CHECKS[part::4]]
    )


def kernels():
    return _summary(
        [check for seed in range(3) for check in minitrans.gradcheck(["kernel"], seed, "cuda")]
    )


def against_cpu(name, steps=20, count=60):
    """Train on both devices; then decode and trace the same weights on both."""
    pairs = date_pairs(count)
    if name in ("labels", "classifier"):
        pairs = [(source, f"{target[:2]}00s") for source, target in pairs]
    elif name == "tagger":
        pairs = [(s, " ".join(str(word.isalpha()) for word in s.split())) for s, _ in pairs]
    settings = {
        "steps": steps,
        "width": 32,
        "layers": 1,
        "dropout": 0.1,
        "validations": 1,
        "precision": "float32",
        "select_by": "loss",  # other measures need packages that may be missing
        "trains_on": "cuda",  # even where the CPU is faster
    }
    with tempfile.TemporaryDirectory() as folder:
        train = partial(minitrans.train, pairs, threads=1, quiet=True, **settings)
        if name == "lora":
            train = partial(train, init=train(Path(folder, "first")).folder.path)
        cpu, gpu = (train(Path(folder, d), device=d, **MODELS[name]) for d in ("cpu", "cuda"))
        moved = minitrans.load(gpu.folder.path)
    gap = np.abs(np.divide(gpu.score(pairs[:8]), cpu.score(pairs[:8])) - 1).max()
    sources = [source for source, _ in pairs[:4]]
    grads = [minitrans.trace(m.model, m.batch(pairs[:4])).grads.flat for m in (gpu, moved)]
    np.testing.assert_allclose(*grads, atol=1e-4 * np.abs(grads[1]).max())
    if gap > 0.02 or any(
        gpu.translate(sources, **o) != moved.translate(sources, **o) for o in ({}, {"beam": 1})
    ):
        raise AssertionError(f"the devices disagree; scores differ by {gap:.1e}")
    return f"scores within {gap:.1e} after {steps} steps; the same translations and gradients"


def fit(steps=20):
    """A regression on arrays: replayed, and with the CPU's predictions."""
    kernels_for(np)  # compiling them says so, which would count as a notice
    x = np.random.default_rng(0).standard_normal((64, 6, 3))
    data, predictions, notices = (x, np.tanh(x).mean(axis=(1, 2))), [], io.StringIO()
    for device in ("cuda", "cpu"):
        model = Sequential(Linear(3, 32), GELU(), Dropout(0.1), MeanPool(), Linear(32, 1))
        with redirect_stderr(notices):
            options = {"steps": steps, "precision": "float32", "threads": 1, "quiet": True}
            minitrans.fit(model, data, loss="mse", valid=data, device=device, **options)
        predictions.append(minitrans.predict(model, x, device=device))
    gap = _distance(*predictions)
    if notices.getvalue() or not gap < 1e-3:
        raise AssertionError(notices.getvalue() or f"the predictions differ by {gap:.1e}")
    return f"replayed; predictions within {gap:.1e} after {steps} steps"


def _distance(found, wanted):
    return float(np.linalg.norm(to_host(found) - to_host(wanted)) / np.linalg.norm(to_host(wanted)))


def _small(name):
    """(a maker of trainers, their batches)"""
    pairs, changes, settings = REPLAYED[name]
    workload = replace(SMALL, config=SMALL.config.changed(**changes), pairs=pairs)
    return partial(workload.trainer, Workers(1), **settings), [*map(workload.batch, range(STEPS))]


def _replaying(trainer):
    if trainer.replay is None:
        raise AssertionError("it ran op by op: see the notice above")
    return trainer


def replay(name):
    """Each step's gradient at equal weights, against the op-by-op path's and the CPU's."""
    make, batches = _small(name)
    found = []
    for precision, usual, most in [("float32", 1e-4, 0.02), ("tf32", 0.1, 0.25)]:
        replayed, op_by_op, cpu = (make(d, precision=precision) for d in ("cuda", "cuda", "cpu"))
        errors = []
        for i, batch in enumerate(batches):
            weights = replayed.model.weights.flat
            op_by_op.model.weights.flat[...], cpu.model.weights.flat[...] = (
                weights,
                to_host(weights),
            )
            for other in (op_by_op, cpu):
                other.optimizer.steps = i
                other.gradients(batch)
            replayed.step(batch, 1e-4 * (i + 1))
            errors.append([_distance(replayed.grads.flat, t.grads.flat) for t in (op_by_op, cpu)])
        _replaying(replayed)
        medians = np.median(errors, axis=0)  # now and then a ReLU near zero flips, and more in TF32
        found.append("{} {:.0e} from op by op, {:.0e} from the CPU".format(precision, *medians))
        if not (medians.max() < usual and np.max(errors) < most):
            raise AssertionError(f"{found[-1]}; at worst {np.max(errors):.0e}")
    return f"{replayed.replay.captures} graphs; " + "; ".join(found)


def repeats(name):
    """Twice over, and once with all its graphs made anew half way, as after resuming."""
    make, batches = _small(name)
    weights = []
    for restart in (None, None, len(batches) // 2):
        trainer = make("cuda")
        for i, batch in enumerate(batches):
            if i == restart:
                _replaying(trainer).replay.graphs.clear()
            trainer.step(batch, 1e-3)
        weights.append(to_host(_replaying(trainer).model.weights.flat))
    if not all(np.array_equal(weights[0], other) for other in weights[1:]):
        raise AssertionError("the weights differ")
    return f"the same bits after {len(batches)} steps, three times"


def _await_turn():
    """Under `main`, wait until no other stage is busy."""
    if "--turn" in sys.argv:
        print(READY, flush=True)
        input()


def training(name):
    from .peers import pytorch

    workload, wait = WORKLOADS[name], load_device("cuda").cuda.Device().synchronize
    trainer = workload.trainer(Workers(1), "cuda")
    jobs = workload.queue(trainer), pytorch.prepare_graph(workload, trainer.config.precision)
    _await_turn()
    ours, peer = np.median([[queued_seconds(j, wait, 0.5) for j in jobs] for _ in range(2)], axis=0)
    _replaying(trainer)
    return f"{peer / ours:.2f}x: {1e3 * ours:.3f} ms a step, and PyTorch {1e3 * peer:.3f}"


def decoding():
    import torch
    import transformers

    c, symbols = TRAINING["mt"].config, TRAINING["mt"].symbols
    sizes = {"layers": c.layers, "attention_heads": c.heads, "ffn_dim": c.ff_width}
    sizes = {
        f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sizes.items()
    }
    config = transformers.M2M100Config(vocab_size=symbols, d_model=c.width, **sizes)
    peer, found = transformers.M2M100ForConditionalGeneration(config).cuda().eval(), []
    _await_turn()
    with Workers(device="cuda") as workers:
        for name, workload in DECODING.items():
            source, n = torch.tensor(workload.source().tolist()).cuda(), workload.length
            generate = partial(
                peer.generate, source, num_beams=workload.beam, min_new_tokens=n, max_new_tokens=n
            )
            seconds = interleaved(
                {"ours": workload.prepare(workers, "cuda"), "peer": lambda g=generate: g().cpu()}, 2
            )
            found.append(f"{name} {seconds['peer'] / seconds['ours']:.1f}x")
    return ", ".join(found)


def card():
    cupy = load_device("cuda")
    name = cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
    return f"{name}, sm_{cupy.cuda.Device().compute_capability}, CuPy {cupy.__version__}"


STAGES = {
    "card": card,
    **{f"gradients-{part + 1}": partial(gradients, part) for part in range(4)},
    "kernels": kernels,
    **{name: partial(against_cpu, name) for name in MODELS},
    "fit": fit,
    **{f"replay-{name}": partial(replay, name) for name in REPLAYED},
    **{f"repeats-{name}": partial(repeats, name) for name in ("pairs", "bytenet")},
    "speed-decoding": decoding,
    **{f"speed-{name}": partial(training, name) for name in WORKLOADS},
}


def _here(name):
    try:
        return True, STAGES[name]()
    except Exception as error:
        traceback.print_exc()
        return False, f"{type(error).__name__}: {error}".strip().splitlines()[0]


class Apart:
    """A stage in a process of its own."""

    def __init__(self, name):
        command = [sys.executable, "-m", "benchmarks.gpu_check", name, "--turn"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.process = subprocess.Popen(command, cwd=Path(__file__).parents[1], **pipes)
        self.said = "crashed"

    def listen(self, seconds):
        """Until it ends, or is ready to be timed."""
        timer = threading.Timer(seconds, self.process.kill)
        timer.start()
        for line in self.process.stdout:
            self.said = line.strip()
            if self.said == READY:
                break
        if self.said != READY and self.process.wait() < 0:
            self.said = "crashed, or ran out of time"
        timer.cancel()
        return self

    def result(self):
        if self.said == READY:
            self.said = "crashed"
            print(file=self.process.stdin, flush=True)
            self.listen(TIMING_SECONDS)
        return self.process.wait() == 0, self.said


def _apart(names):
    timed = [name for name in names if name.startswith("speed")]
    checking = [name for name in names if name not in timed]
    cores = available_cores()
    with ThreadPoolExecutor(cores) as pool:
        results = list(pool.map(lambda n: Apart(n).listen(CHECKING_SECONDS).result(), checking))
        for first in range(0, len(timed), cores):  # each stays alive until it has been timed
            group = timed[first : first + cores]
            ready = list(pool.map(lambda n: Apart(n).listen(PREPARING_SECONDS), group))
            results += [stage.result() for stage in ready]
    return dict(zip(checking + timed, results, strict=True))


def main(isolated=True):
    results = _apart(STAGES) if isolated else {name: _here(name) for name in STAGES}
    print(f"\n{'stage':16}{'result':8}details")
    for name, (passed, details) in results.items():
        print(f"{name:16}{'ok' if passed else 'FAILED':8}{details[:150]}")
    return int(not all(passed for passed, _ in results.values()))


if __name__ == "__main__":
    if len(sys.argv) > 1:
        passed, details = _here(sys.argv[1])
        print(details)
        sys.exit(not passed)
    sys.exit(main())
