"""Kill training at random moments and fill its disk. Each time it must open, and resume exactly."""

import random
import resource
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from safetensors.numpy import load_file

import minitrans
from minitrans.runs.demos import date_pairs

from .common import COMMAND, print_table

KILLS, FILLS = 100, 10


def _weights(folder):
    files = ("model.safetensors", "checkpoint.safetensors")
    return [{name: x.tobytes() for name, x in load_file(folder / file).items()} for file in files]


def run(options):
    rng, counts = (
        random.Random(0),
        {"kills": 0, "during a save": 0, "full disks": 0, "resumed exactly": 0},
    )
    with tempfile.TemporaryDirectory() as scratch:
        data, out = Path(scratch, "dates.tsv"), Path(scratch, "run")
        data.write_text("".join(f"{a}\t{b}\n" for a, b in date_pairs(1000)), "utf-8")
        # A save after every step, so that many kills land in one.
        settings = {
            "steps": 40,
            "width": 32,
            "layers": 1,
            "dropout": 0.1,
            "batch_tokens": 512,
            "save_seconds": 0,
            "average": 2,
        }
        command = [
            *COMMAND,
            "train",
            data,
            "--out",
            out,
            "--threads=2",
            *(f"--set={k}={v}" for k, v in settings.items()),
        ]

        def start():
            """Returns once the process has begun to write."""
            shutil.rmtree(out, ignore_errors=True)
            process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
            while not out.exists() and process.poll() is None:
                time.sleep(0.001)
            return process

        process, began = start(), time.perf_counter()
        while (
            not (out / "metrics.jsonl").exists()
            or '"step":40' not in (out / "metrics.jsonl").read_text()
        ):
            time.sleep(0.005)
        span = time.perf_counter() - began
        process.communicate()
        wanted, size = _weights(out), (out / "checkpoint.safetensors").stat().st_size

        while counts["kills"] < KILLS or counts["full disks"] < FILLS:
            process, killing = start(), counts["kills"] < KILLS
            time.sleep(rng.uniform(0, span))
            if killing:
                process.kill()
            elif process.poll() is None:  # from now on, a write fails part of the way through
                resource.prlimit(
                    process.pid, resource.RLIMIT_FSIZE, (rng.randrange(size // 2),) * 2
                )
            if b"Traceback" in (said := process.communicate()[1]):
                raise AssertionError(said.decode())
            if process.returncode == 0:  # it finished first
                continue
            counts["kills" if killing else "full disks"] += 1
            counts["during a save"] += killing and any(out.glob("*.partial"))
            if (out / "run.json").exists():
                minitrans.load(out).translate("1 May 2000")
            minitrans.train(data, out, resume=True, threads=2, quiet=True, **settings)
            counts["resumed exactly"] += _weights(out) == wanted
    print_table([counts])
    if counts["resumed exactly"] != KILLS + FILLS:
        raise AssertionError("a resumed run differs from the uninterrupted one")
    return counts
