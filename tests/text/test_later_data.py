"""A run reads later data as it read its own."""

import json
from dataclasses import asdict

import pandas as pd
import pytest

from minitrans.errors import InputError
from minitrans.text.data import Reader, load_pairs
from minitrans.text.reading import Reading

PAIRS = [("red", "rot"), ("green", "grün"), ("blue", "blau")]
SOURCES = ["red", "green", "blue"]
TSV = "red\trot\ngreen\tgrün\nblue\tblau\n"
FLIPPED = "rot\tred\ngrün\tgreen\nblau\tblue\n"
RECORDS = [{"en": en, "de": de} for en, de in PAIRS]
FRAME = pd.DataFrame(RECORDS, index=[7, 0, 3])


def saved(rows):
    return Reading.from_json(json.loads(json.dumps(asdict(rows.reading))))


def streamed(path, **options):
    return [line for group in Reader(**options).stream(path) for line in group]


@pytest.mark.parametrize("labels", [[True, False, True], [1.0, 0.0, 2.5], [1.0, 0.0, -1.0]])
def test_a_frame_gives_the_same_labels_in_every_format(tmp_path, labels):
    frame = pd.DataFrame({"text": SOURCES, "label": labels})
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    frame.to_csv(tmp_path / "a.csv", index=False)
    frame.to_excel(tmp_path / "a.xlsx", index=False)
    wanted = load_pairs(frame)
    assert [label for _, label in wanted] == [str(x).removesuffix(".0") for x in labels]
    for path in tmp_path.iterdir():
        assert load_pairs(path) == Reader(like=saved(wanted)).pairs(path) == wanted


def test_later_targets_are_respelled_only_if_the_run_s_were():
    like = saved(load_pairs([("a", "v2"), ("b", "1.0")]))
    assert Reader(like=like).pairs([("b", "1.0")]) == [("b", "1.0")]


@pytest.mark.parametrize(
    ("name", "text", "pairs"),
    [
        ("a.jsonl", '{"a": "x\\ny", "b": true}', [("x y", "true")]),
        ("a.csv", "x,1.0", [("x", "1.0")]),
        ("a.txt", "ox  1.0 AA K S", [("ox", "1.0 AA K S")]),
    ],
)
def test_runs_of_earlier_versions_read_as_they_did(file, name, text, pairs):
    like = Reading.from_json({"numbers": [1, 2], "names": []})
    assert Reader(like=like).pairs(file(name, text)) == pairs
    assert Reader("a+b,c", like=like).pairs([{"a": "x", "b": ["y"], "c": "z"}]) == [("x\t", "z")]


def test_a_run_on_labelled_lines_never_sees_a_label_in_its_input(file):
    like = saved(load_pairs(path := file("a.txt", "__label__x a b\n")))
    assert streamed(path, like=like) == ["a b"]


def test_several_columns_make_one_source(file, capsys):
    path = file("a.tsv", "lemma\tform\ttags\nsee\tsaw\tV;PST\n")
    for columns in ["1+3,2", "lemma+tags,form", [["lemma", 3], "form"]]:
        assert load_pairs(path, columns) == [("see\tV;PST", "saw")]
    like = saved(load_pairs(path, "1+3,2"))
    for data in [
        [("go", "V;PST")],
        [("go", "", "V;PST")],
        ["go\tV;PST"],
        [{"tags": "V;PST", "lemma": "go"}],
        file("b.tsv", "go\tV;PST\n"),
        file("c.txt", "go\twent\tV;PST\n"),
        file("d.txt", "go\tV;PST\n"),
    ]:
        assert Reader(like=like).sources(data) == ["go\tV;PST"]
    assert "2 columns" not in capsys.readouterr().err
    assert Reader(like=like).sources(["go", "be"]) == ["go", "be"]
    assert capsys.readouterr().err.count("2 columns") == 1
    assert load_pairs(file("e.csv", "C++,Go\na,b\n"), "C++,Go") == [("a", "b")]


def test_a_run_reads_later_data_as_it_read_its_own(file):
    like = saved(load_pairs(file("train.tsv", "Rot\tRed!\n" + FLIPPED), "Red!,Rot"))
    for data in [
        file("same.tsv", "Rot\tRed!\n" + FLIPPED),
        file("swapped.tsv", "red!\trot\n" + TSV),
        file("bare.tsv", FLIPPED),
        file("roles.tsv", "source\ttarget\n" + TSV),
        [{"Red!": en, "Rot": de} for en, de in PAIRS],
        PAIRS,
    ]:
        assert Reader(like=like).pairs(data) == PAIRS
        assert Reader(like=like).sources(data if data is not PAIRS else SOURCES) == SOURCES
    assert Reader("1,2", like=like).pairs(file("other.tsv", TSV)) == PAIRS
    with pytest.raises(InputError, match=r"the run reads Red! and Rot.*--columns"):
        Reader(like=like).pairs(RECORDS)


def test_other_names_are_never_read_backwards(file):
    with pytest.raises(InputError, match="target may come first"):
        Reader(like=saved(load_pairs(PAIRS))).pairs([{"label": "a", "text": "b"}])
    with pytest.raises(InputError, match="the run reads en"):
        Reader(like=saved(load_pairs(FRAME))).sources([{"de": "rot"}])
    like = saved(load_pairs([{"n": 1, "en": "a", "de": "b"}], "2,3"))
    assert Reader(like=like).pairs([{"id": 1, "eng": "c", "deu": "d"}]) == [("c", "d")]


def test_positions_and_no_header_are_remembered(file):
    flipped = [pair[::-1] for pair in PAIRS]
    assert Reader(like=saved(load_pairs(flipped, "2,1"))).pairs(flipped) == PAIRS
    path = file("a.tsv", "es\tit\n" + TSV)
    assert len(Reader(like=saved(load_pairs(path, header=False))).pairs(path)) == 4


def test_the_encoding_is_remembered_and_never_garbles_utf_8(file):
    path = file("a.tsv", TSV.encode("cp1252"))
    like = saved(load_pairs(path, encoding="cp1252"))
    assert Reader(like=like).pairs(path) == Reader(like=like).pairs(file("b.tsv", TSV)) == PAIRS


def test_a_table_gives_its_sources_and_plain_lines_stay_whole(file, pipe):
    like = saved(load_pairs(FRAME))
    assert streamed(file("a.tsv", "de\ten\nrot\tred\n\n\tblue\n"), like=like) == ["red", "", "blue"]
    assert streamed(file("a.csv", "en\nred\n"), like=like) == ["red"]
    assert streamed(pipe(f"de\ten\n{FLIPPED}".encode()), like=like) == SOURCES
    assert streamed(pipe(FLIPPED.encode()), columns="2") == SOURCES
    assert streamed(file("a.txt", "en\n\na, b\n"), like=like) == ["en", "", "a, b"]
    assert streamed(pipe(b""), like=like) == []


def test_pairs_are_running_text_only_on_request(file):
    path = file("a.csv", 'en,de\n"a, b",c\n')
    with pytest.raises(InputError, match=r"several columns.*--columns"):
        Reader().text(path)
    like = saved(Reader().text(path, raw=True))
    assert "".join(Reader(like=like).text(path)) == path.read_text()
