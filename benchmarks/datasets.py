"""The public data sets, under one folder. docs/recipes.md says where each comes from."""

import random
import re
import zlib
from dataclasses import dataclass, field
from typing import Any

from minitrans.text.data import load_pairs


@dataclass(frozen=True)
class Split:
    train: Any
    valid: Any  # None: held out by `train`
    test: Any
    scoring: dict = field(default_factory=dict)


def cmudict(data, scratch):
    parts = ("train-dev-20-21", "train-dev-1-21", "test")
    return Split(*(data / f"cmudict/cmudict-0.7b.{part}" for part in parts))


def multi30k(data, scratch):
    parts = ("train", "val", "test_2016_flickr")
    files = (
        [data / f"multi30k/tok/{part}.lc.norm.tok.{side}" for side in ("en", "de")]
        for part in parts
    )
    return Split(*files, {"bleu_tokenizer": "none"})


def shakespeare(data, scratch):
    """`train` holds out the last tenth by itself. The published figures are on that same tenth."""
    path = data / "tinyshakespeare/input.txt"
    text = path.read_text("utf-8")
    (scratch / "last-tenth.txt").write_text(text[len(text) * 9 // 10 :], "utf-8")
    return Split(path, None, scratch / "last-tenth.txt")


def _by_hash(pairs, key, parts):
    tested = [zlib.crc32(key(pair).encode(), 1) % parts == 0 for pair in pairs]
    train, test = (
        [p for p, t in zip(pairs, tested, strict=True) if t == want] for want in (False, True)
    )
    return Split(train, None, test)


def tatoeba(data, scratch):
    """Chinese to English. No English sentence, and no Chinese one, is on both sides."""
    split = _by_hash(load_pairs(data / "tatoeba/cmn.txt", "2,1"), lambda pair: pair[1], 25)
    tested = {source for source, _ in split.test}
    return Split([pair for pair in split.train if pair[0] not in tested], None, split.test)


def sentiment(data, scratch):
    files = sorted((data / "sentiment").glob("*_labelled.txt"))
    return _by_hash([pair for path in files for pair in load_pairs(path)], lambda pair: pair[0], 5)


SMALL_LANGUAGES = "ady", "gre", "ice", "khm", "lav", "mlt_latn", "slv"


def g2p(data, language):
    parts = ("train", "dev", "test")
    return Split(*(load_pairs(data / f"g2p/{language}_{p}.tsv", header=False) for p in parts))


def inflection(data, language, amount):
    """From a lemma and its tags to the form. `amount` is "low" or "medium"."""
    files = (data / f"inflection/{language}-{p}.tsv" for p in (f"train-{amount}", "dev", "test"))
    return Split(*(load_pairs(path, "1+3,2", header=False) for path in files))


def segmentation(data):
    files = (data / f"segmentation/mon.word.{part}.tsv" for part in ("train", "dev", "test.gold"))
    return Split(*(load_pairs(path, "1,2", header=False) for path in files))


def spelling(data):
    files = (data / f"spelling/swedish-gaw.{part}.txt" for part in ("train", "dev", "test"))
    return Split(*(load_pairs(path, header=False) for path in files))


def reversed_pairs(split):
    parts = split.train, split.valid, split.test
    return Split(*([(target, source) for source, target in part] for part in parts))


def tenth(split):
    """Of the training rows, and with no validation file."""
    return Split(split.train[::10], None, split.test)


def lemmas(split):
    """From an inflected form alone to its lemma."""
    parts = split.train, split.valid, split.test
    return Split(*([(form, source.split("\t")[0]) for source, form in part] for part in parts))


def noisy(split):
    """One training target in five is another row's."""
    rng = random.Random(0)
    rows = [(s, rng.choice(split.train)[1] if rng.random() < 0.2 else t) for s, t in split.train]
    return Split(rows, split.valid, split.test)


def intents(data, train="train.csv"):
    header = train.endswith(".csv")
    files = (data / "intents" / train, header), (data / "intents/test.csv", True)
    train, test = (load_pairs(path, header=header) for path, header in files)
    return Split(train, None, test)


def yelp(data):
    """Every fifth row is the test."""
    pairs = load_pairs(data / "sentiment/yelp_labelled.txt", header=False)
    return Split([pair for i, pair in enumerate(pairs) if i % 5 != 4], None, pairs[4::5])


def parts_of_speech(data):
    return Split(*(data / f"tagging/en_partut-ud-{p}.conllu" for p in ("train", "dev", "test")))


def slots(data):
    parts = ("train", "valid", "test")
    return Split(*([data / f"tagging/snips/{p}.{side}" for side in ("in", "out")] for p in parts))


def names(data):
    """The test is 1,000 names drawn at random, as makemore's is."""
    items = (data / "names/names.txt").read_text("utf-8").split()
    random.Random(0).shuffle(items)
    return Split(items[1000:], None, items[:1000])


def names_copied(trained, pairs):
    """The percentage of ViGGO's meanings whose game is named exactly in the output."""
    sources = list(dict.fromkeys(source for source, _ in pairs))
    outputs = zip(sources, trained.translate(sources), strict=True)
    return 100 * sum(game_name(source) in output for source, output in outputs) / len(sources)


def game_name(meaning):
    found = re.search(r"name\[(.*?)\]", meaning)
    return found[1] if found else ""


def viggo(data, scratch):
    """All three files, split again so that no test game is named anywhere in training."""
    pairs = [
        pair
        for part in ("train", "valid", "test")
        for pair in load_pairs(data / f"viggo/{part}.csv")
    ]
    games = sorted({game_name(meaning) for meaning, _ in pairs} - {""})
    tested, checked = games[::8], games[4::16]

    def about(chosen):
        return [pair for pair in pairs if game_name(pair[0]) in chosen]

    train = [pair for pair in pairs if not any(name in " ".join(pair) for name in tested + checked)]
    return Split(train, about(checked), about(tested))
