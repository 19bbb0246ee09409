"""`train` with no settings on small public data, beside each task's published baseline."""

import statistics
import tempfile
import time
from functools import partial

import minitrans

from . import datasets
from .common import print_table


def _wrong(trained, test):
    return trained.evaluate(test).sequence_error


def _right(trained, test):
    return 100 - _wrong(trained, test)


def _rows_right(trained, test):
    """A word counts as often as it comes."""
    sources = list(dict.fromkeys(source for source, _ in test))
    outputs = dict(zip(sources, trained.translate(sources), strict=True))
    return 100 * statistics.fmean(outputs[source] == target for source, target in test)


def _nats(trained, test):
    return trained.evaluate(test).loss


def _classes(trained, test):
    result = trained.evaluate(test)
    return result.accuracy if result.span_f1 is None else result.span_f1


def _g2p(**baselines):
    return {name: (partial(datasets.g2p, language=name), b) for name, b in baselines.items()}


def _inflection(amount, **baselines):
    return {
        f"{name}-{amount}": (partial(datasets.inflection, language=name, amount=amount), baseline)
        for name, baseline in baselines.items()
    }


ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
CLASSES = {  # the baselines are TF-IDF with a linear SVM for labels, and a CRF for tags
    "intents": (datasets.intents, 91.2),
    "intents-10": (partial(datasets.intents, train="train-10.tsv"), 74.7),
    "yelp": (datasets.yelp, 85.0),
    "parts-of-speech": (datasets.parts_of_speech, 93.8),
    "slots": (datasets.slots, 83.3),
}

# group: (measure, its function, {row: (data, published baseline)})
GROUPS = {
    "g2p-800": (
        "word error %",
        _wrong,
        _g2p(ady=22, gre=21, ice=12, khm=34, lav=55, mlt_latn=19, slv=49),
    ),
    "g2p-8000": ("word error %", _wrong, _g2p(dut=14.7, jpn_hira=5.2, vie_hanoi=2.5)),
    "inflection-1000": ("right %", _right, _inflection("medium", spanish=86.3, turkish=32.8)),
    "inflection-100": ("right %", _right, _inflection("low", spanish=61.8, turkish=13.2)),
    "segmentation": ("right %", _right, {"mongolian": (datasets.segmentation, 97.0)}),
    "spelling": ("right %", _rows_right, {"swedish": (datasets.spelling, 85.1)}),
    "names": ("nats a character", _nats, {"names": (datasets.names, 1.92)}),
    "viggo": (
        "unseen names copied %",
        datasets.names_copied,
        {"viggo": (partial(datasets.viggo, scratch=None), None)},
    ),
    "classes": ("accuracy or span F1 %", _classes, CLASSES),
    "minilm": ("accuracy or span F1 %", _classes, {f"{n}-minilm": v for n, v in CLASSES.items()}),
}


# Jobs that no rule was chosen on: (how it is made, from which data)
CARRY_OVER = {
    "Icelandic sounds to spelling": (
        datasets.reversed_pairs,
        partial(datasets.g2p, language="ice"),
    ),
    "Mongolian morphemes to words": (datasets.reversed_pairs, datasets.segmentation),
    "A tenth of Mongolian": (datasets.tenth, datasets.segmentation),
    "A tenth of Japanese": (datasets.tenth, partial(datasets.g2p, language="jpn_hira")),
    "Turkish forms to lemmas": (
        datasets.lemmas,
        partial(datasets.inflection, language="turkish", amount="medium"),
    ),
    "Greek with wrong targets": (datasets.noisy, partial(datasets.g2p, language="gre")),
}


def imported_encoder(options):
    """The first call downloads it."""
    if not (folder := options.out / "minilm").exists():
        minitrans.import_bert(ENCODER, folder)
    return folder


def _measure(options, name, split, score, **settings):
    """The seconds are those of `train` alone, with its validations."""
    with tempfile.TemporaryDirectory() as out:
        task = "lines" if name == "names" else None
        init = imported_encoder(options) if name.endswith("-minilm") else None
        start = time.perf_counter()
        trained = minitrans.train(
            split.train,
            out,
            valid=split.valid,
            task=task,
            init=init,
            threads=options.threads,
            **settings,
        )
        seconds = time.perf_counter() - start
        return {
            "result": score(trained, split.test),
            "model": trained.settings.model.arch,
            "steps": trained.settings.train.steps,
            "seconds": seconds,
        }


def run(options):
    """`--only` takes a group or a row."""
    rows = []
    for group, (measure, score, members) in GROUPS.items():
        done = [
            {"data": name, "measure": measure, "baseline": baseline}
            | _measure(options, name, read(options.data), score)
            for name, (read, baseline) in members.items()
            if not options.only or {group, name} & set(options.only)
        ]
        if len(done) == len(members) > 1 and score is not _classes:
            means = {key: statistics.fmean(r[key] for r in done) for key in ("baseline", "result")}
            done.append({"data": f"{group}, mean", "measure": measure} | means)
        rows += done
    print_table([row | {"result": f"{row['result']:#.4g}"} for row in rows])
    return rows


def carry_over(options):
    """The percentage of outputs that are right, by default and with a Transformer named."""
    rows = []
    for name, (make, read) in CARRY_OVER.items():
        if not options.only or name in options.only:
            split = make(read(options.data))
            default = _measure(options, name, split, _right)
            named = _measure(options, name, split, _right, arch="transformer")
            named = {f"Transformer's {key}": named[key] for key in ("result", "seconds")}
            rows.append({"job": name} | default | named)
    print_table(rows)
    return rows
