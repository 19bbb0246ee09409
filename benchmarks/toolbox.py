"""Each method beside the plain model: on CMUdict at equal time, on small data at equal steps."""

import json
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import minitrans
from minitrans.text.data import load_pairs
from minitrans.workers import thread_count

from . import datasets
from .common import interleaved, print_table

MINUTES = 2  # unless a method sets its own
SHAPE = {"width": 64, "layers": 3}  # for every Transformer, unless its name says otherwise
NAT = SHAPE | {"arch": "nat", "nat_encoder": "transformer"}

# name: (seeds, settings)
METHODS = {
    "plain": (3, SHAPE),
    "nat ctc": (1, NAT),
    "nat ctc, glancing": (1, NAT | {"glancing": True}),
    "nat ctc, ByteNet encoder": (
        1,
        NAT | {"nat_encoder": "bytenet", "encoder_layers": 6},
    ),
    "nat ctc, ByteNet encoder, 1 decoder layer": (
        2,
        NAT | {"nat_encoder": "bytenet", "encoder_layers": 9, "layers": 1},
    ),
    "nat length": (1, NAT | {"nat_method": "length"}),
    "nat length, glancing": (1, NAT | {"nat_method": "length", "glancing": True}),
    "nat canvas": (1, NAT | {"nat_method": "canvas"}),
    "nat mask_predict": (1, NAT | {"nat_method": "mask_predict"}),
    "nat ctc, distilled": (1, NAT | {"teacher": "plain"}),
    **{
        f"rnn {kind}": (1, {"arch": "rnn", "attention": kind})
        for kind in ("none", "additive", "location", "monotonic")
    },
    "rnn additive, coverage": (1, {"arch": "rnn", "coverage": True, "coverage_loss": 0.1}),
    "guided attention": (2, SHAPE | {"guided_attention": 1}),
    "scheduled sampling": (2, SHAPE | {"scheduled_sampling": 0.25}),
    "token noise": (2, SHAPE | {"token_noise": 0.05}),
    "minimum risk": (2, SHAPE | {"objective": "risk", "reward": "edit"}),
    "self-critical": (2, SHAPE | {"objective": "self_critical", "reward": "edit"}),
    "averaging, choice by metric": (
        2,
        SHAPE | {"average": 3, "select_by": "sequence_error", "valid_tokens": 8192},
    ),
    "PowerNorm PN": (2, SHAPE | {"norm": "power"}),
    "PowerNorm PN-V": (2, SHAPE | {"norm": "power_v"}),
    **{
        f"wiring {kind}": (2, SHAPE | {"wiring": kind})
        for kind in ("consistent", "parallel", "fine", "full", "adaptive")
    },
    "ViGGO plain": (
        1,
        {"source_tokens": "bare_words", "target_tokens": "bare_words", "minutes": 3},
    ),
    "ViGGO copy": (1, {"copy": True, "minutes": 3}),
}


def _folder(options, name, seed):
    return options.out / "toolbox" / f"{name.replace(',', '').replace(' ', '-')}-{seed}"


def _split(options, name):
    return (datasets.viggo if "ViGGO" in name else datasets.cmudict)(options.data, None)


def _sources(split):
    return list(dict.fromkeys(source for source, _ in load_pairs(split.test)))


def _speeds(options, names):
    """Words a second with default decoding, text to text, on one thread of an idle machine."""
    words = _sources(_split(options, "plain"))[::6]
    runs = {name: minitrans.load(_folder(options, name, 0), threads=1) for name in names}
    jobs = {name: partial(run.translate, words) for name, run in runs.items()}
    return {name: len(words) / seconds for name, seconds in interleaved(jobs, 1, 0).items()}


def _measure(options, name, seed):
    """A finished run is not trained again, so the benchmark can be stopped and started."""
    out, settings = _folder(options, name, seed), dict(METHODS[name][1])
    if (saved := out.with_suffix(".json")).exists():
        return json.loads(saved.read_text())
    split = _split(options, name)
    if "teacher" in settings:
        settings["teacher"] = _folder(options, settings["teacher"], seed)
    settings = (
        {"minutes": MINUTES}
        | settings
        | {"seed": seed, "threads": 1, "quiet": True, "resume": True}
    )
    trained = minitrans.train(split.train, out, valid=split.valid, **settings)
    result = {"steps": trained.folder.metrics()[-1]["step"]}
    if "ViGGO" in name:
        result |= {
            "names copied %": datasets.names_copied(trained, split.test),
            "BLEU": trained.evaluate(split.test).bleu,
        }
    else:
        result["validation error %"] = trained.evaluate(split.valid).sequence_error
        result["word error %"] = trained.evaluate(split.test).sequence_error
    saved.write_text(json.dumps(result))
    return result


def run(options):
    """Runs go side by side, a thread each."""
    names = options.only or METHODS
    with ProcessPoolExecutor(thread_count(options.threads), get_context("spawn")) as pool:
        futures = {}
        for name in sorted(names, key=lambda name: "teacher" in METHODS[name][1]):
            for teacher in futures.get(METHODS[name][1].get("teacher"), []):
                teacher.result()
            futures[name] = [
                pool.submit(_measure, options, name, seed) for seed in range(METHODS[name][0])
            ]
        rows = []
        for name in names:
            results = [future.result() for future in futures[name]]
            row = {"method": name} | {
                key: statistics.fmean(r[key] for r in results) for key in results[0]
            }
            if len(results) > 1:
                row["by seed"] = ", ".join(f"{r['word error %']:.1f}" for r in results)
            rows.append(row)
    speeds = _speeds(options, [name for name in names if "ViGGO" not in name])
    rows = [row | {"words/s": speeds.get(row["method"])} for row in rows]
    print_table(rows)
    return rows


BRIEF = {"steps": 600, "batch_tokens": 256, "dropout": 0.3, "validations": 1, "select_by": "last"}
SMALL = {"width": 64, "layers": 2, "ff_width": 128}
RNN = {"arch": "rnn", "width": 64, "layers": 1}
TRANSDUCER = {"arch": "transducer", "ensemble": 1}

PRONOUNCING = {
    "plain": SMALL,
    "transducer": TRANSDUCER,
    "guided attention": SMALL | {"guided_attention": 1},
    "bytenet": {"arch": "bytenet", "width": 48, "layers": 3},
    "nat ctc": SMALL | {"arch": "nat", "encoder_layers": 3, "layers": 1, "width": 48},
    "rnn additive": RNN,
    "rnn monotonic": RNN | {"attention": "monotonic"},
    "token noise": SMALL | {"token_noise": 0.1},
    "scheduled sampling": SMALL | {"scheduled_sampling": 0.25},
    "transducer, no token dropout": TRANSDUCER | {"token_dropout": 0},
    "transducer, ensemble of 4": TRANSDUCER | {"ensemble": 4},
}
INFLECTING = {
    "plain": SMALL,
    "copy": SMALL | {"copy": True},
    "copy, stems": SMALL | {"copy": True, "stems": 0.7},
    "transducer": TRANSDUCER | {"stems": 0},
    "transducer, stems": TRANSDUCER,
}


def _briefly(split, settings):
    """The last weights' word error on the validation pairs, and the CPU seconds of training."""
    with tempfile.TemporaryDirectory() as out:
        start = time.process_time()
        trained = minitrans.train(
            split.train, out, valid=split.valid, threads=1, quiet=True, **BRIEF | settings
        )
        seconds = time.process_time() - start
        return trained.evaluate(split.valid).sequence_error, seconds


def small(options):
    """The seven languages of 800 words, and inflection from 100 examples."""
    spoken = {name: datasets.g2p(options.data, name) for name in datasets.SMALL_LANGUAGES}
    inflected = {n: datasets.inflection(options.data, n, "low") for n in ("spanish", "turkish")}
    every = []
    with ProcessPoolExecutor(thread_count(options.threads), get_context("spawn")) as pool:
        for methods, splits in (PRONOUNCING, spoken), (INFLECTING, inflected):
            rows = []
            for method in [name for name in methods if name in (options.only or methods)]:
                results = pool.map(partial(_briefly, settings=methods[method]), splits.values())
                errors, seconds = zip(*results, strict=True)
                row = {"method": method, "word error %": statistics.fmean(errors)}
                row |= dict(zip(splits, errors, strict=True))
                rows.append(row | {"CPU seconds": statistics.fmean(seconds)})
            if rows:
                print_table(rows)
            every += rows
    return every
