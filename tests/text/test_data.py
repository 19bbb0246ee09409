"""Headers, formats, Python objects, lists and running text."""

import gzip
import io
import json
import lzma
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from minitrans.errors import InputError
from minitrans.text import corpus
from minitrans.text.data import Reader, load_pairs

PAIRS = [("red", "rot"), ("green", "grün"), ("blue", "blau")]
SOURCES = ["red", "green", "blue"]
TSV = "red\trot\ngreen\tgrün\nblue\tblau\n"
FLIPPED = "rot\tred\ngrün\tgreen\nblau\tblue\n"
RECORDS = [{"en": en, "de": de} for en, de in PAIRS]
FRAME = pd.DataFrame(RECORDS, index=[7, 0, 3])


@pytest.mark.parametrize("header", ["x\ty", "Source (EN)\tTarget (DE)", "0\t1", "singular\tplural"])
def test_usual_names_are_a_header(file, capsys, header):
    path = file("a.tsv", f"{header}\n{TSV}")
    assert load_pairs(path) == PAIRS
    assert "--no-header" in capsys.readouterr().err
    assert load_pairs(path, header=False) == [tuple(header.split("\t")), *PAIRS]


@pytest.mark.parametrize("columns", [None, "1,2"])
@pytest.mark.parametrize("first", ["French\tFrançais", "word\tWort", "text\ttext", "colour\tFarbe"])
def test_any_other_first_row_is_data_with_a_notice(file, capsys, first, columns):
    path = file("a.tsv", f"{first}\n{TSV}")
    assert load_pairs(path, columns) == [tuple(first.split("\t")), *PAIRS]
    assert "--header" in capsys.readouterr().err
    assert load_pairs(path, columns, header=True) == PAIRS
    assert len(load_pairs(path, columns, header=False)) == 4
    assert not capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("Satz,Note\ngut,1\nschlecht,6\n", 2),
        ("0,1\n1,2\n2,3\n", 3),
        ("big,big,ADJ\nbig,bigger,ADJ;CMPR\ngo,went,V;PST\n", 3),
        ("Hello,Hallo\nGo on.,Mach weiter.\nNot yet.,Noch nicht.\n", 3),
        ("Satz,Antwort,Ort\nGo on.,Mach weiter.,a\nNot yet.,Noch nicht.,b\n", 2),
    ],
)
def test_words_above_numbers_or_phrases(file, text, count):
    assert len(load_pairs(file("a.csv", text), "1,2")) == count


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.tsv", TSV.encode("utf-16")),
        ("a.tsv", ("\ufeff" + TSV).encode("utf-16-be")),
        ("a.tsv.gz", gzip.compress(TSV.encode(), mtime=0)),
        ("a.CSV.XZ", lzma.compress(TSV.replace("\t", ",").encode())),
        ("a.csv", FRAME.to_csv()),
        ("a.json", json.dumps(RECORDS)),
        ("a.txt", json.dumps(RECORDS, indent=1)),
        ("a.json", json.dumps({"version": 1, "data": RECORDS})),
        ("a.json", json.dumps(PAIRS, indent=1)),
        ("a.json", json.dumps(dict(PAIRS), indent=1)),
        ("a.json", FRAME.to_json()),
        ("a.jsonl", "\n".join(map(json.dumps, PAIRS))),
    ],
    ids=lambda value: value if str(value).startswith("a.") else "",
)
def test_other_ways_of_saving(file, name, content):
    assert load_pairs(file(name, content)) == PAIRS


@pytest.mark.parametrize("text", [TSV, "en,de\n" + TSV.replace("\t", ","), json.dumps(RECORDS)])
def test_standard_input(pipe, text):
    assert load_pairs(pipe(text.encode())) == PAIRS
    assert load_pairs(pipe(gzip.compress(text.encode()))) == PAIRS


def test_a_conversation_is_a_pair(file):
    messages = [{"role": "user", "content": "red"}, {"role": "assistant", "content": "rot"}]
    for record in (messages, {"messages": messages}):
        assert load_pairs([record]) == load_pairs(file("a.json", json.dumps(record))) == PAIRS[:1]
        assert load_pairs(file("a.jsonl", f"{json.dumps(record)}\n" * 2)) == PAIRS[:1] * 2


def test_parquet(tmp_path):
    FRAME.to_parquet(tmp_path / "a.parquet")
    pd.DataFrame({"translation": RECORDS}).to_parquet(tmp_path / "b.parquet")
    assert load_pairs([tmp_path / "a.parquet", tmp_path / "b.parquet"]) == 2 * PAIRS


@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet", "a.tsv.gz"])
def test_a_damaged_file_is_named(file, name):
    with pytest.raises(InputError, match=f"cannot read .*{name}"):
        load_pairs(file(name, gzip.compress(TSV.encode())[:-12]))


def test_a_missing_library_names_its_extra(file, monkeypatch):
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(InputError, match="install minitrans with its excel extra"):
        load_pairs(file("a.xlsx", "x"))


def test_pandas_is_never_imported(tmp_path):
    FRAME.to_parquet(tmp_path / "a.parquet")
    code = "import sys, minitrans.text.data as d; d.load_pairs(sys.argv[1]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code, tmp_path / "a.parquet"])
    assert b"pandas" not in modules.split()


@pytest.mark.parametrize(
    "make",
    [
        lambda: FRAME,
        lambda: FRAME.values,
        lambda: FRAME.to_records(index=False),
        lambda: FRAME.to_dict(),
        lambda: FRAME.to_dict("list"),
        lambda: [FRAME[:1], FRAME[1:]],
        lambda: pd.DataFrame(PAIRS),
        lambda: np.array(PAIRS),
        lambda: RECORDS,
        lambda: dict(PAIRS),
        lambda: (pair for pair in PAIRS),
        lambda: zip(FRAME.en, FRAME.de, strict=True),
        lambda: TSV,
        lambda: TSV.splitlines(),
        lambda: io.StringIO(TSV),
    ],
)
def test_python_objects_give_the_same_pairs(make):
    assert load_pairs(make()) == PAIRS
    assert load_pairs(make(), "2,1") == [pair[::-1] for pair in PAIRS]


def test_labels_may_be_numbers_and_missing_values_are_named():
    frame = pd.DataFrame({"text": ["good", "bad"], "label": [1, 0]})
    assert load_pairs(frame) == load_pairs(frame.astype({"label": float}).values)
    assert load_pairs(frame) == [("good", "1"), ("bad", "0")]
    for missing in [None, np.nan, pd.NA, pd.NaT]:
        with pytest.raises(InputError, match="row 2: no target"):
            load_pairs([("a", "b"), ("c", missing)])


def test_tables_are_joined_by_name_and_never_aligned(file):
    first, second = file("d/a.tsv", "en\tde\n" + TSV), file("d/b.tsv", "de\ten\n" + FLIPPED)
    assert load_pairs([first, second]) == load_pairs(first.parent) == 2 * PAIRS
    assert load_pairs([file("a.train", TSV), file("a.dev", TSV)]) == 2 * PAIRS
    entries = [file("lexicon.train", "AB  EY B\n"), file("more.train", "BA  B EY\n")]
    assert load_pairs(entries) == [("AB", "EY B"), ("BA", "B EY")]
    assert load_pairs([file("a.csv", "a\nb, c\n"), file("b.csv", "x\ny\n")])[1] == ("b, c", "y")


def test_a_language_model_tells_pairs_from_text(file):
    for data in [
        FRAME,
        iter(PAIRS),
        file("a.tsv", TSV),
        [{"text": a, "label": b} for a, b in PAIRS],
    ]:
        assert Reader().text_or_pairs(data) == PAIRS
    assert Reader("1,2").text_or_pairs(file("a.txt", TSV)) == PAIRS
    assert "".join(Reader().text_or_pairs(file("a.txt", TSV))) == TSV
    for data in [SOURCES, [{"id": 1, "text": text} for text in SOURCES]]:
        assert "".join(Reader().text_or_pairs(data)).split() == SOURCES


def test_every_row_keeps_its_place(file):
    rows = load_pairs(file("a.tsv", "\nen\tde\n\nred\trot\n\t\nblue\tblau\n\n"))
    assert rows.spread([1, 2], 0) == [0, 1, 0, 2, 0]
    assert load_pairs([file("a", "x\n\ny\n"), file("b", "x\n\ny\n")]).spread("ab", "") == [
        "a",
        "",
        "b",
    ]
    assert Reader().items("a\n\n b \n").spread([1, 2], 0) == [1, 0, 2]


def test_sources_go_by_position():
    assert (
        Reader().sources(FRAME.en)
        == Reader().sources(FRAME)
        == Reader().sources(iter(SOURCES))
        == SOURCES
    )
    assert Reader().sources(pd.Series([12, None, 3])) == ["12", "", "3"]
    assert Reader().sources("a.txt") == ["a.txt"]
    assert Reader().sources([]) == Reader().sources(FRAME[:0]) == []


def test_a_list_is_lines_or_one_column(file):
    for data in [
        file("a.txt", "red\n\n green\r\nblue"),
        file("a.csv", "name\nred\ngreen\nblue\n"),
        SOURCES,
        FRAME.en,
    ]:
        assert Reader().items(data) == SOURCES
    assert Reader("en").items(FRAME) == SOURCES
    assert Reader().items(file("b.csv", "it\nis\n")) == ["it", "is"]
    with pytest.raises(InputError, match=r"several columns.*--columns"):
        Reader().items(FRAME)


def test_running_text_comes_from_anywhere(file, pipe):
    file("d/.hidden", "no")
    files = [file("d/a.txt", "one"), file("d/b", ""), file("d/c.gz", gzip.compress(b"two\r\n"))]
    for data in [
        files,
        [str(path) for path in files],
        files[0].parent,
        "one\r\ntwo\n",
        ["one", "two\n"],
        pipe(b"one\ntwo\n"),
        file("a.jsonl", '{"id": 1, "text": "one\\ntwo"}'),
    ]:
        text = Reader().text(data)
        assert "".join(text) == "".join(text) == "one\ntwo\n"
    with pytest.raises(InputError, match=r"cannot read my notes\.txt"):
        Reader().text("my notes.txt")
    with pytest.raises(InputError, match="no data"):
        Reader().text("")


@pytest.mark.parametrize("joiner", ["\n", " ", ""])
def test_a_file_comes_in_the_chunks_of_its_text(file, joiner):
    text = joiner.join(f"wörd{i}" for i in range(30_000))
    assert list(Reader().text(file("a.txt", text))) == list(corpus.chunks(text))
