import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from minitrans.errors import InputError
from minitrans.text.data import label_spelling, load_pairs

PAIRS = [("Yes, now.", "Ja, jetzt."), ("A door.", "Eine Tür.")]
TSV = "Yes, now.\tJa, jetzt.\nA door.\tEine Tür.\n"
CSV = '"Yes, now.","Ja, jetzt."\nA door.,Eine Tür.\n'
JSONL = '{"en": "Yes, now.", "de": "Ja, jetzt."}\n{"de": "Eine Tür.", "en": "A door."}\n'


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pairs")

    def read(files, columns=None, encoding="utf-8"):
        for name, text in files.items():
            (folder / name).write_bytes(text.encode(encoding))
        return load_pairs(
            [folder / name for name in files], columns and columns.split(","), encoding
        )

    return read


@pytest.mark.parametrize(
    "files",
    [
        {"a.TSV": TSV},
        {"a.txt": TSV},
        {"a.CSV": CSV},
        {"a.jsonl": JSONL},
        {"a.txt": JSONL},
        {"a.en": "Yes, now.\nA door.\n", "a.de": "Ja, jetzt.\nEine Tür.\n"},
    ],
    ids=lambda files: " ".join(files),
)
def test_every_way_of_saving_gives_the_same_pairs(read, files):
    for save in [
        lambda text: text,
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace("\n", "\r\n", 1),
        lambda text: text.rstrip(),
        lambda text: "\n" + text.replace("\n", "\n \n"),
        lambda text: " " + text.replace("\n", " \n ").replace("\t", " \t "),
    ]:
        assert read({name: save(text) for name, text in files.items()}) == PAIRS
    for encoding in ["utf-16", "gb18030"]:
        assert read(files, encoding=encoding) == PAIRS


@pytest.mark.parametrize(
    ("name", "text", "columns"),
    [
        ("a.csv", "source,target\n" + CSV, None),
        ("a.csv", "English,German\n" + CSV, "1,2"),
        ("a.csv", "source_text,Target Text\n" + CSV, None),
        ("a.csv", "English,Plattdeutsch\n" + CSV, None),
        ("a.csv", "en,de\n" + CSV.replace("\n", "\nen,de\n", 1), None),
        ("a.csv", "My phrases,\n,\nen,de\n" + CSV, None),
        ("a.csv", "Saved 3 May, 2024\nEINS,Zwei\n" + CSV, "eins,ZWEI"),
        ("a.csv", "sep=;\nen;de\nYes, now.;Ja, jetzt.\nA door.;Eine Tür.\n", None),
        ("a.csv", "Yes, now.;Ja, jetzt.\nA door.;Eine Tür.\n", None),
        ("a.csv", ' "Yes, now." , "Ja, jetzt." \nA door. , Eine Tür.\n', None),
        ("a.csv", CSV.replace("\n", ",,\n"), None),
        ("a.csv", TSV, None),
        ("a.tsv", '"Yes, now."\t"Ja, jetzt."\n"A door."\t"Eine Tür."\n', None),
        ("a.tsv", TSV.replace("\n", "\tCC-BY #1\n"), "1,2"),
        ("a.tsv", "nr\tSatz\tAntwort\n1\tYes, now.\tJa, jetzt.\n2\tA door.\tEine Tür.\n", "2,3"),
        ("a.tsv", "\tTarget\tSource\n0\tJa, jetzt.\tYes, now.\n1\tEine Tür.\tA door.\n", None),
        ("a.tsv", "Ja, jetzt.\tYes, now.\nEine Tür.\tA door.\n", "2,1"),
        ("a.jsonl", JSONL.replace("{", '{"id": 1, "translation": {').replace("}", "}}"), "en,de"),
    ],
)
def test_titles_headers_and_other_columns_are_left_out(read, name, text, columns):
    assert read({name: text}, columns) == PAIRS


@pytest.mark.parametrize(
    ("name", "text", "pairs"),
    [
        ("a.tsv", '"Wait\tWarte\nnow"\tjetzt\n', [('"Wait', "Warte"), ('now"', "jetzt")]),
        ("a.tsv", '"a\nb"\tc\nd\te\n', [("a\nb", "c"), ("d", "e")]),
        ("a.tsv", '"Go"\tLos\n', [('"Go"', "Los")]),
        ("a.tsv", '"Say ""go"""\tSag los\n', [('Say "go"', "Sag los")]),
        ("a.tsv", "a\rb\tc\u2028d\x85e\n", [("a\rb", "c\u2028d\x85e")]),
        ("a.csv", "NULL,NAN\n<s>price</s>,<pad>\n", [("NULL", "NAN"), ("<s>price</s>", "<pad>")]),
        ("a.jsonl", '{"text": "a\\nb", "label": 1.50}\n', [("a\nb", "1.50")]),
        ("a.jsonl", '{"text": "a", "label": false}\n', [("a", "False")]),
        ("a.csv", 'a,"b\r\nc"\n', [("a", "b\nc")]),
        ("a.csv", "one,1\none point zero,1.0\n", [("one", "1"), ("one point zero", "1.0")]),
        ("a.csv", "a,true\nb,untrue\n", [("a", "true"), ("b", "untrue")]),
        ("a.jsonl", '{"text": "a", "tags": ["x", 2]}\n', [("a", "x 2")]),
        ("a.txt", "__label__x a b\nc __label__y d __label__z\n", [("a b", "x"), ("c d", "y z")]),
        ("a.txt", "ox 1.0 AA K S\nox 0.25\tɒ k s\n", [("ox", "AA K S"), ("ox", "ɒ k s")]),
        ("a.tsv", "half\t0.5 kg\n", [("half", "0.5 kg")]),
        ("a.7b", ";;; note\nNULL  N AH L\nA(1)  EY\n", [("NULL", "N AH L"), ("A", "EY")]),
        ("a.txt", "cat K AE1 T # pet\n", [("cat", "K AE1 T")]),
        ("a.dict", "cat k æ t\n", [("cat", "k æ t")]),
    ],
)
def test_values_are_read_as_written(read, name, text, pairs):
    assert read({name: text}) == pairs


def test_aligned_files_keep_tabs_and_ignore_columns(read):
    assert read({"a.en": "a\tb\n", "a.de": "c\n\n"}, "en,de") == [("a\tb", "c")]


@pytest.mark.parametrize("odd", ["alone", "alone\t", "\talone"])
def test_a_few_rows_that_lack_a_side_are_left_out_and_counted(read, capsys, odd):
    rows = read({"a.tsv": f"{TSV * 50}{odd}\n{TSV * 50}{odd}\n"})
    assert rows == PAIRS * 100
    assert "2 of 202 rows lack a side, and are left out" in capsys.readouterr().err
    assert rows.spread(range(200), None) == [*range(100), None, *range(100, 200), None]
    with pytest.raises(InputError, match="3 of 203 rows lack a side"):
        read({"a.tsv": TSV * 100 + f"{odd}\n" * 3})


def test_aligned_files_leave_out_a_few_rows_without_shifting(read):
    rows = read({"a.en": "\n" + "a\nb\n" * 100, "a.de": "w\n" + "x\ny\n" * 100})
    assert rows == [("a", "x"), ("b", "y")] * 100
    assert rows.spread(range(200), None) == [None, *range(200)]
    with pytest.raises(InputError, match=r"201 lines but .* has 200"):
        read({"a.en": "a\n" * 201, "a.de": "x\n" * 200 + "\n"})


def test_two_files_of_labelled_lines_are_joined(read):
    assert read({"a": "__label__x a\n", "b": "__label__y b\n"}) == [("a", "x"), ("b", "y")]


def test_a_key_may_come_late(read):
    files = {"a.jsonl": '{"do": "greet", "out": "hi"}\n{"do": "say", "what": "a", "out": "A"}\n'}
    assert read(files, "do+what,out") == [("greet\t", "hi"), ("say\ta", "A")]
    with pytest.raises(InputError, match=r"more than two columns.*'what'"):
        read(files)


@pytest.mark.parametrize(
    ("files", "columns", "message"),
    [
        ({"a.tsv": TSV + "alone\n"}, None, r"a\.tsv, line 3: no target .*1 of 3"),
        ({"a.tsv": TSV + "\talone\n"}, None, r"a\.tsv, line 3: no source"),
        ({"a.tsv": TSV.replace("\n", "\tCC-BY\n")}, None, "more than two columns.*--columns"),
        ({"a.tsv": TSV.replace("\n", "\tCC-BY\n") + "a\tCC-BY\n"}, "1,2", "line 3: 2 columns"),
        ({"a.csv": CSV + "Oh, no.,Nein.\n"}, "1,2", "line 3: 3 columns where 2"),
        ({"a.csv": CSV + '"Wait,Warte\na,"b"\n'}, None, "line 3: not valid CSV"),
        ({"a.csv": "a,b;c\nd;e,f\n"}, None, "commas and semicolons"),
        ({"a.csv": "Saved 3 May, 2024\nen,de\n" + CSV}, None, "line 2: .* may be a header"),
        ({"a.csv": "label,text\n1,Good.\n"}, None, "target may come first"),
        ({"a.txt": "__label__x\ta\n"}, None, "target may come first"),
        ({"a.csv": "en,de\n"}, None, "no pairs"),
        ({"a.csv": ",\n"}, None, "no pairs"),
        ({"a.csv": ""}, None, r"a\.csv is empty"),
        ({"a.csv": "en,de\n" + CSV}, "en,fr", "no header holds en and fr.*'de'"),
        ({"a.csv": "en,de,de\na,b,c\n"}, "en,de", "several columns named de"),
        ({"a.csv": CSV}, "0,1", "columns 1 to 2"),
        ({"a.csv": CSV}, "1,1", "same column"),
        ({"a.csv": CSV}, "1", "two names or numbers"),
        ({"a.jsonl": JSONL + "{\n"}, None, "line 3: not valid JSON"),
        ({"a.jsonl": JSONL + '{"en": "a", "de": null}\n'}, None, "line 3: no target"),
        ({"a.jsonl": JSONL + '{"other": "a"}\n'}, None, "line 3: no text"),
        ({"a.jsonl": '{"en": "\\ud83d", "de": "a"}\n'}, None, "half of a character"),
        ({"a.dict": "CAT  K AE T\nDOG\n"}, None, "line 2: no target"),
        ({"a.en": "A man walks.\nA dog runs.\n"}, None, "found no columns"),
        ({"a.en": "a\nb\n", "a.de": "a\n"}, None, r"a\.en has 2 lines but .*a\.de has 1"),
        ({"a.en": "a\nb\nc\n", "a.de": "a\n\nc\n"}, None, r"a\.de, line 2: blank.*1 of 3"),
        ({"a": "a", "b": "b", "c": "c"}, None, "found no columns"),
    ],
)
def test_a_fault_is_named_in_one_line(read, files, columns, message):
    with pytest.raises(InputError, match=message) as error:
        read(files, columns)
    assert "\n" not in str(error.value)


letters = st.characters(codec="utf-8", exclude_characters="\0\t\r\n") | st.sampled_from('",; ')
values = st.text(letters, min_size=1).map(str.strip).filter(bool)
targets = values.filter(lambda text: label_spelling(text) == text)
sources = values.filter(lambda text: not text.startswith("__label__"))  # it looks like a target
corpora = st.lists(st.tuples(sources, targets), min_size=1, max_size=5)


@given(corpora, st.sampled_from(",;\t"))
def test_what_the_csv_module_writes_is_read_back(read, pairs, delimiter):
    file = io.StringIO()
    csv.writer(file, delimiter=delimiter).writerows([("source", "target"), *pairs])
    assert read({"a.csv": file.getvalue()}) == pairs


@given(corpora)
def test_tsv_json_lines_and_aligned_files_agree(read, pairs):
    tsv = "source\ttarget\n" + "".join(f"{a}\t{b}\n" for a, b in pairs)
    jsonl = "".join(json.dumps({"a": a, "b": b}, ensure_ascii=False) + "\n" for a, b in pairs)
    sources, targets = ("\ufeff" + "\n".join(side) for side in zip(*pairs, strict=True))
    assert read({"a.jsonl": jsonl}) == pairs
    assert read({"a.en": sources, "a.de": targets}) == pairs
    if '""' not in tsv:
        assert read({"a.tsv": tsv}) == pairs
