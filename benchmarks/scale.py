"""Time and memory of whole commands on large inputs, and of refusals under a memory cap."""

import random
import resource
import subprocess
import tempfile
import time
from pathlib import Path

from minitrans.runs.folder import RunFolder
from minitrans.text.lines import split_lines

from . import datasets
from .common import COMMAND, QUIET, print_table, resident_mb, timed_process


def _first_step(*arguments, **options):
    """Ten minutes' model and batch, stopped after one step."""
    return timed_process(
        [*COMMAND, "train", *arguments, "--steps=1", "--set=width=128", "--set=layers=4"],
        **QUIET,
        **options,
    )


def _memory_cap(gigabytes):
    return lambda: resource.setrlimit(resource.RLIMIT_AS, (gigabytes << 30,) * 2)


def _refusal(*arguments):
    cap = _memory_cap(2)
    start = time.perf_counter()
    result = subprocess.run([*COMMAND, *arguments], preexec_fn=cap, capture_output=True, text=True)
    said = [line for line in result.stderr.splitlines() if not line.startswith("notice:")]
    if result.returncode != 1 or "memory" in result.stderr or len(said) != 1:
        raise AssertionError(result.stderr)
    return time.perf_counter() - start, None


def run(options):
    rng, found = random.Random(0), {}
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        for side, path in zip("ab", datasets.multi30k(options.data, scratch).train, strict=True):
            lines = [
                line.split() for line in split_lines(path.read_text("utf-8")) for _ in range(10)
            ]
            (scratch / side).write_text(
                "".join(" ".join(rng.sample(w, len(w))) + "\n" for w in lines), "utf-8"
            )
        (scratch / "text").write_text(
            (options.data / "tinyshakespeare/input.txt").read_text("utf-8") * 90, "utf-8"
        )
        del lines
        found["first step, 290,000 pairs"] = _first_step(
            scratch / "a", scratch / "b", "--out", scratch / "pairs"
        )
        for kind in ("chars", "bpe"):
            found[f"first step, 100 MB as {kind}"] = _first_step(
                scratch / "text", "--task=lm", f"--target-tokens={kind}", "--out", scratch / kind
            )
        with (scratch / "huge").open("wb") as huge:
            huge.writelines([(scratch / "text").read_bytes()] * 10)
        found["first step, 1 GB as chars under a 4 GB cap"] = _first_step(
            scratch / "huge", "--task=lm", "--out", scratch / "1gb", preexec_fn=_memory_cap(4)
        )

        split, run = datasets.cmudict(options.data, scratch), scratch / "g2p"
        timed_process([*COMMAND, "train", split.train, "--out", run, "--minutes=0.05"], **QUIET)
        words = [line.split()[0] for line in split_lines(split.train.read_text("utf-8"))]
        for count in (1, 10_000, 100_000):
            (scratch / "words").write_text("\n".join(rng.sample(words, count)))
            found[f"translate {count:,} lines"] = timed_process(
                [*COMMAND, "translate", run, scratch / "words"], **QUIET
            )
        found["--help"] = timed_process([*COMMAND, "--help"], **QUIET)

        (scratch / "long").write_text("A" * 1_000_000)
        found["refuse a line of 1,000,000 tokens"] = _refusal("translate", run, scratch / "long")
        found["refuse a beam of 100,000"] = _refusal(
            "translate", run, scratch / "long", "--beam=100000"
        )
        found["refuse a width of 60,000"] = _refusal(
            "train", split.valid, "--out", scratch / "x", "--set=width=60000"
        )
    rows = [
        {"job": job, "seconds": seconds, "peak MB": peak} for job, (seconds, peak) in found.items()
    ]
    print_table(rows)
    return rows


def endurance(options):
    """Memory through an hour of training."""
    split, rows = datasets.cmudict(options.data, None), []
    with tempfile.TemporaryDirectory() as out:
        settings = [
            "--minutes=60",
            "--set=width=32",
            "--set=layers=1",
            "--set=batch_tokens=512",
            "--threads=2",
        ]
        with subprocess.Popen(
            [*COMMAND, "train", split.train, "--out", out, *settings], **QUIET
        ) as process:
            for wait in (10, 10, 10, 10, 10, 9.5):
                time.sleep(60 * wait)
                last = RunFolder(out).metrics()[-1]
                rows.append(
                    {
                        "minutes": last["seconds"] / 60,
                        "steps": last["step"],
                        "MB": resident_mb(process=process.pid),
                    }
                )
    print_table(rows)
    return rows
