"""`python -m benchmarks.gpu_check`: everything on a GPU in under 8 minutes, from a bare checkout.

Each stage has its own process and time limit, so a crash or a hang costs that stage alone.
`python -m benchmarks.gpu_check STAGE` runs one, as under `compute-sanitizer`.
"""

import random
import subprocess
import sys
import tempfile
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "kernels"))

import numpy as np

import minitrans
from minitrans.backend import load_device
from minitrans.bench import DECODING, TRAINING
from minitrans.runs.demos import date_pairs
from minitrans.study.cases import GRADIENT_CHECKS, run_check
from minitrans.workers import Workers

from .common import interleaved

SECONDS = 460  # for all the stages
CHECKING_SECONDS = 170  # for those that time nothing, and so run side by side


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


def against_cpu(arch, steps=20):
    """Train on both devices; then decode and trace the same weights on both."""
    pairs = date_pairs(60)
    settings = {
        "arch": arch,
        "steps": steps,
        "width": 32,
        "layers": 1,
        "dropout": 0.1,
        "validations": 1,
    }
    with tempfile.TemporaryDirectory() as folder:
        cpu, gpu = (
            minitrans.train(pairs, Path(folder, d), device=d, threads=1, quiet=True, **settings)
            for d in ("cpu", "cuda")
        )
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


def training(name):
    from .peers import pytorch

    cupy, torch = load_device("cuda"), pytorch.torch
    torch.backends.cudnn.allow_tf32 = False  # float32 on both sides
    with Workers(device="cuda") as workers:
        jobs = {
            "ours": TRAINING[name].prepare(workers, "cuda"),
            "eager": pytorch.prepare(TRAINING[name], None, "cuda"),
        }
        seconds = interleaved(jobs, 2)
        memory = (
            cupy.get_default_memory_pool().total_bytes() >> 20,
            torch.cuda.max_memory_reserved() >> 20,
        )

        def report():
            times = ", ".join(f"{label} {1e3 * s:.2f} ms" for label, s in seconds.items())
            best = min(s for label, s in seconds.items() if label != "ours")
            return "{:.2f}x: {}; {} MB against {}".format(best / seconds["ours"], times, *memory)

        print(report(), flush=True)  # stands if compiling runs out of time
        jobs["graphs"] = pytorch.prepare(TRAINING[name], "reduce-overhead", "cuda")
        seconds = interleaved(jobs, 3)
    return report()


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
    return f"{cupy.cuda.runtime.getDeviceProperties(0)['name'].decode()}, CuPy {cupy.__version__}"


STAGES = {
    "card": card,
    **{f"gradients-{part + 1}": partial(gradients, part) for part in range(4)},
    "kernels": kernels,
    **{arch: partial(against_cpu, arch) for arch in ("transformer", "bytenet", "nat", "rnn")},
    "speed-decoding": decoding,
    **{f"speed-{name}": partial(training, name) for name in TRAINING},
}


def _here(name):
    try:
        return True, STAGES[name]()
    except Exception as error:
        traceback.print_exc()
        return False, f"{type(error).__name__}: {error}".strip().splitlines()[0]


def _apart(name, seconds):
    command = [sys.executable, "-m", "benchmarks.gpu_check", name]
    try:
        result = subprocess.run(
            command, stdout=subprocess.PIPE, timeout=seconds, cwd=Path(__file__).parents[1]
        )
    except subprocess.TimeoutExpired as error:
        return False, " ".join(["out of time", *(error.stdout or b"").decode().splitlines()[-1:]])
    return result.returncode == 0, (result.stdout.decode().splitlines() or ["crashed"])[-1]


def main(isolated=True):
    start, timed = time.monotonic(), [name for name in STAGES if name.startswith("speed")]
    checking = [name for name in STAGES if name not in timed]
    with ThreadPoolExecutor(len(checking)) as pool:
        found = (
            pool.map(partial(_apart, seconds=CHECKING_SECONDS), checking)
            if isolated
            else map(_here, checking)
        )
        results = dict(zip(checking, found, strict=True))
    for i, name in enumerate(timed):
        results[name] = _apart(name, (SECONDS - time.monotonic() + start) / (len(timed) - i))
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
