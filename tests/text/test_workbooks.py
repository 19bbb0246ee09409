import datetime
import tracemalloc

import openpyxl
import pytest

from minitrans.errors import InputError
from minitrans.text import workbooks
from minitrans.text.data import Reader, load_pairs
from minitrans.text.reading import Reading

PAIRS = [("red", "rot"), ("green", "grün"), ("blue", "blau")]


def sheet_of(*rows):
    sheet = openpyxl.Workbook().active
    for row in rows:
        sheet.append(row)
    return sheet


@pytest.fixture
def save(tmp_path):
    def save(sheet, name="a.xlsx"):
        sheet.parent.save(tmp_path / name)
        return tmp_path / name

    return save


# calamine knows a workbook by its contents, so the name .xls sends the same one through it.
both_libraries = pytest.mark.parametrize("name", ["a.xlsx", "a.xls"])


@both_libraries
@pytest.mark.filterwarnings("error")
def test_the_sheet_with_the_most_filled_rows_is_read(save, name, capsys):
    values = [12, 1.5], [datetime.date(2024, 5, 3), True]
    sheet = sheet_of(["Colours"], [], ["en", "de"], *PAIRS, *values)
    notes = sheet.parent.create_sheet("Notes", 0)
    notes["A1"], notes["A80"] = "a note", "another"
    assert load_pairs(save(sheet, name)) == [*PAIRS, ("12", "1.5"), ("2024-05-03", "True")]
    assert "2 sheets" in capsys.readouterr().err


@both_libraries
def test_merged_cells_have_their_range_s_value_but_a_title_stays_one(save, name):
    rows = ["go", "PST", "went"], [None, "PTCP", "gone"], ["be", None, "been"], ["put", "-"]
    sheet = sheet_of(["Verbs"], ["lemma", "tags", "form"], *rows)
    for cells in ("A1:C1", "A3:A4", "B4:B5", "B6:C6"):
        sheet.merge_cells(cells)
    wanted = [("go\tPST", "went"), ("go\tPTCP", "gone"), ("be\tPTCP", "been"), ("put\t-", "-")]
    assert load_pairs(save(sheet, name), "1+2,3") == wanted


@pytest.mark.parametrize(
    ("value", "code", "shown"),
    [
        (42, "00000", "00042"),
        (1234567, "00000", "1234567"),
        (123456, r"000\-0000", "012-3456"),
        (7, '"ID"000', "ID007"),
        ("7", "000", "7"),
    ],
)
def test_digits_fill_their_mask(save, capsys, value, code, shown):
    sheet = sheet_of(["source", "target"], ["a", value])
    sheet["B2"].number_format = code
    assert load_pairs(save(sheet)) == [("a", shown)]
    assert not capsys.readouterr().err


def test_a_format_that_is_not_applied_is_named(save, capsys):
    sheet = sheet_of(["source", "target"], ["a", 0.125])
    sheet["B2"].number_format = "0%"
    assert load_pairs(save(sheet)) == [("a", "0.125")]
    assert "B2 (0.125 in the format 0%)" in capsys.readouterr().err


def test_a_far_cell_takes_little_memory_and_adds_no_rows(save, monkeypatch):
    sheet = sheet_of(*PAIRS)
    sheet["XFD300"] = " "
    path = save(sheet)
    tracemalloc.start()
    rows = load_pairs(path)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert rows.spread(rows, None) == PAIRS
    assert peak < 5e6
    sheet["XFD300"] = "x"
    monkeypatch.setattr(workbooks, "MOST_CELLS", 1000)
    with pytest.raises(InputError, match="row 300 has 16,384 columns"):
        load_pairs(save(sheet))


def test_runs_of_earlier_versions_read_cells_as_they_are_stored(save):
    sheet = sheet_of(["a", "x", 1], ["b", None, 2])
    sheet.merge_cells("B1:B2")
    sheet["C1"].number_format = "000"
    pairs = Reader("1+2,3", like=Reading(revision=1)).pairs(save(sheet))
    assert pairs == [("a\tx", "1"), ("b\t", "2")]
