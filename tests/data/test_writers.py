import csv
import json
import tempfile
import zipfile
from html import unescape

import duckdb
import openpyxl
import pytest
from markdown_it import MarkdownIt
from openpyxl.utils.escape import unescape as unescape_controls

from fanfold import limits
from fanfold.data.writers import FORMATS, xlsx
from fanfold.data.writers.table import SpooledTable
from fanfold.errors import Invalid

FORMULAS = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\t=1", "\r=1", "\uff1d1", "-5e", "{=1}"]
TEXTS = [*FORMULAS, "007", "2026-01-02", "文字 مرحبا 🙂", 'a,"b"\r\nc', "http://a.example", "null"]
TEXTS += ["<r></r></is><f>1</f><is><r></r>", "a\x00\x07\ufffe", "_x0041_", " padded "]


@pytest.fixture
def write(tmp_path):
    def write(format, rows):
        with tempfile.TemporaryFile() as spool:
            table = SpooledTable(spool, [""])
            table.add([row] for row in rows)
            FORMATS[format].write_table(table, path := tmp_path / f"it's [1].{format}")
        return path

    return write


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def read_sheets(path):
    def value(cell):
        assert cell.data_type != "f" and not cell.hyperlink
        return unescape_controls(cell.value) if cell.data_type in ("s", "inlineStr") else cell.value

    return [[list(map(value, row)) for row in sheet] for sheet in openpyxl.load_workbook(path)]


def read_parquet(path):
    found = duckdb.read_parquet(str(path.rename(path.with_name("plain.parquet"))))
    return dict(zip(found.columns, map(str, found.types), strict=True)), found.fetchall()


def test_a_csv_cell_is_never_a_formula_and_a_number_stays_one(write):
    numbers = [-5, -1.5e-7, "-5", "+3.5", "-1,200.50", "-12%"]
    path = write("csv", [{"=name": each} for each in [*FORMULAS[:-1], *numbers, *TEXTS[10:]]])
    expected = ["'=name", *(f"'{each}" for each in FORMULAS[:-1]), "-5", "-1.5e-7", *numbers[2:]]
    assert [cell for (cell,) in read_csv(path)] == [*expected, *TEXTS[10:]]
    assert path.read_bytes().startswith(b"\xef\xbb\xbf")


def test_a_workbook_keeps_texts_and_numbers_as_they_are(write):
    path = write("xlsx", [{"=name": each} for each in [*TEXTS, -5, 0.25, True, 10**15 + 1, [1]]])
    [sheet] = read_sheets(path)
    assert [cell for (cell,) in sheet] == ["=name", *TEXTS, -5, 0.25, True, f"{10**15 + 1}", "[1]"]
    assert b"<f>" not in zipfile.ZipFile(path).read("xl/worksheets/sheet1.xml")


def test_what_excel_cannot_hold_goes_on_in_the_next_column_and_sheet(write, monkeypatch):
    monkeypatch.setattr(xlsx, "SHEET_ROWS", 2)
    long = "🙂" * 20_000 + "x" * 30_000
    first, second = read_sheets(write("xlsx", [{"a": a, "n": 1} for a in (long, "b", "c")]))
    assert first[0] == second[0] == ["a", "a (2)", "a (3)", "n"]
    assert "".join(first[1][:3]) == long
    assert max(len(cell.encode("utf-16-le")) for cell in first[1][:3]) <= 2 * 32_767
    assert [first[2], *second[1:]] == [["b", None, None, 1], ["c", None, None, 1]]


def test_parquet_has_the_type_that_holds_each_column_exactly(write):
    columns = {
        "date": ("VARCHAR", "2026-01-02", "2026-01-03"),
        'a "b".c': ("BIGINT", 2**60, None),
        "share": ("DOUBLE", 1, 0.1),
        "ok": ("BOOLEAN", True, False),
        "none": ("VARCHAR", None, None),
    }
    odd = [{"mixed": 1, "huge": 2**70, "tags": ["x"]}, {"mixed": "a\x00", "huge": 0.5, "tags": {}}]
    rows = [{name: each[n + 1] for name, each in columns.items()} | odd[n] for n in (0, 1)]
    types, found = read_parquet(write("parquet", rows))
    plain = {name: each[0] for name, each in columns.items()}
    assert types == plain | {"mixed": "VARCHAR", "huge": "VARCHAR", "tags": "JSON"}
    assert found == [
        ("2026-01-02", 2**60, 1, True, None, "1", str(2**70), '["x"]'),
        ("2026-01-03", None, 0.1, False, None, "a\x00", "0.5", "{}"),
    ]


def test_text_stays_text_in_a_markdown_table(write):
    texts = ["a|b", "\\|", "<b>x</b>", "![i](http://a.example)", "*a* _b_ c_d `e` ~~f~~ &amp;"]
    source = write("md", [{"<h>": each} for each in [*texts, "one\ntwo"]]).read_text()
    html = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(source)
    cells = [line[4:-5] for line in html.split("\n") if line.startswith(("<td>", "<th>"))]
    assert cells.pop() == "one<br>two"
    assert not any("<" in cell for cell in cells)
    assert list(map(unescape, cells)) == ["<h>", *texts]


def test_json_keeps_every_value_and_gives_each_row_every_column(write):
    rows = [{"a": text} for text in TEXTS] + [{"b": {"c": [2**70]}}]
    expected = [{"a": None, "b": None} | row for row in rows]
    assert json.loads(write("json", rows).read_bytes()) == expected
    assert list(map(json.loads, write("jsonl", rows).read_bytes().splitlines())) == expected


def test_a_line_of_a_text_cannot_pass_for_a_column(write):
    written = write("txt", [{"a": "x\nstatus: completed"}, {"a": 1}]).read_text()
    assert written == "a: x\n  status: completed\n\na: 1\n\n"


def test_names_that_clash_lose_nothing():
    with tempfile.TemporaryFile() as spool:
        table = SpooledTable(spool, ["source_", "data_", ""])
        source = {"Status": 1, "source_status": 2, "kind": 3, "": 4}
        table.add([[source, {"kind": 5, "status": 6}, {"status": 7}]])
        assert list(table) == [[1, 2, 3, 4, 5, 6, 7]]
    names = "source_Status_2 source_status kind source_unnamed data_kind data_status status"
    assert table.columns == names.split()


def test_a_table_with_too_many_columns_is_refused(write):
    with pytest.raises(Invalid, match="over 16,384 columns"):
        write("csv", [{str(n): n} for n in range(limits.TABLE_COLUMNS + 1)])
