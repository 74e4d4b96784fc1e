"""What a workbook's or a Parquet file's values mean, and tables in parts."""

import io
import json
import zipfile
from datetime import timedelta

import duckdb
import polars
import pytest

from fanfold import Invalid, read_data
from fanfold.data.files import parse_data
from tests.data.documents import xlsx


def test_a_number_keeps_its_unit_and_all_its_digits():
    cells = [
        (0.07, "0%", "7%"),
        (0.04567, "0.0%", "4.567%"),
        (50, '0"%"', "50%"),
        (-1234.5, '"$"#,##0_);[Red]\\("$"#,##0\\)', "-$1234.5"),
        (100, "[$¥-411]#,##0", "¥100"),
        (9.5, "#,##0.00\\ [$€-407]", "9.5 €"),
        (3, '_("$"* #,##0.00_);_("$"* "-"??_)', "$3"),
        (2, '0.0 "kg"', "2 kg"),
        (-1.5, '"D +"0.0;"R +"0.0', -1.5),
        (-2, '0 "EUR";[Red]-0 "EUR"', "-2 EUR"),
        (5000, '0,"K"', 5000),
        (1234.5, "#,##0.00_);(#,##0.00)", 1234.5),
        (1234.5, "0.00E+00", 1234.5),
        (timedelta(seconds=61.25), "[h]:mm:ss.00", "0:01:01.25"),
    ]

    def style(sheet):
        for cell, (_, code, _) in zip(sheet[2], cells, strict=True):
            cell.number_format = code

    book = xlsx([[f"c{i}" for i in range(len(cells))], [each[0] for each in cells]], style)
    [row] = parse_data("a.xlsx", book)
    assert list(row.values()) == [each[2] for each in cells]


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [("a.xlsx", "/", "\\"), ("a.xlsx", "sheet1", "Sheet1"), ("a.xlsm", "", ""), ("a.xls", "", "")],
)
def test_a_workbook_is_read_however_it_is_packed_or_named(name, old, new):
    book = xlsx([["a"], [0.5]], lambda sheet: setattr(sheet["A2"], "number_format", "0%"))
    source = zipfile.ZipFile(io.BytesIO(book))
    with zipfile.ZipFile(file := io.BytesIO(), "w") as copy:
        for part in source.namelist():
            copy.writestr(part.replace(old, new), source.read(part))
    assert parse_data(name, file.getvalue()) == [{"a": "50%"}]


def test_an_opendocument_sheet_keeps_its_units_and_merged_cells():
    def cell(kind, more, text=""):
        start = f'<table:table-cell office:value-type="{kind}" {more}>'
        return f"{start}<text:p>{text}</text:p></table:table-cell>"

    rows = [
        cell("string", "", "team") + cell("string", "", "n"),
        cell("string", 'table:number-rows-spanned="2"', "red")
        + cell("percentage", 'office:value="0.25"'),
        "<table:covered-table-cell/>" + cell("currency", 'office:currency="EUR" office:value="3"'),
    ]
    body = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
    with zipfile.ZipFile(file := io.BytesIO(), "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest/>")
        book.writestr("content.xml", f'<d><table:table table:name="S">{body}</table:table></d>')
    assert parse_data("a.ods", file.getvalue()) == [
        {"team": "red", "n": "25%"},
        {"team": "red", "n": "3 EUR"},
    ]


@pytest.mark.parametrize("unit", ["ms", "us", "ns"])
def test_a_duration_in_parquet_keeps_its_unit(tmp_path, unit):
    waits = polars.Series([timedelta(minutes=90), timedelta(seconds=-1.5), None])
    frame = polars.DataFrame({"wait": waits.dt.cast_time_unit(unit), "n": [1, 2, 3]})
    frame.with_columns(all=polars.concat_list("wait")).write_parquet(tmp_path / "a.parquet")
    assert read_data(tmp_path / "a.parquet") == [
        {"wait": wait, "n": n, "all": [wait]}
        for n, wait in enumerate(["1:30:00", "-0:00:01.5", None], 1)
    ]


@pytest.mark.parametrize(
    ("name", "start", "added"), [("id", 101, {"id": 101}), (None, 5, {"index": 5}), (None, 0, {})]
)
def test_pandas_range_index_is_a_column_unless_it_only_counts(tmp_path, name, start, added):
    index = {"kind": "range", "name": name, "start": start, "stop": start + 1, "step": 1}
    about, path = json.dumps({"index_columns": [index]}), tmp_path / "a.parquet"
    duckdb.execute(f"COPY (SELECT 'jam' AS text) TO '{path}' (KV_METADATA {{pandas: '{about}'}})")
    assert read_data(path) == [{**added, "text": "jam"}]


def test_a_part_may_begin_with_an_underscore(tmp_path):
    for name, text in {"_2029.csv": "who\nAnn", "2030.csv": "who\nBo", "_SUCCESS": ""}.items():
        (tmp_path / name).write_text(text)
    with pytest.warns(UserWarning, match="joined 2 parts"):
        assert {row["who"] for row in read_data(tmp_path, parts=True)} == {"Ann", "Bo"}


def test_a_folder_of_parquet_is_one_table_with_its_partitions(tmp_path):
    rows = "SELECT * FROM (VALUES ('a', 9, 'x y'), ('b', 10, '007')) t(text, month, shop)"
    duckdb.execute(f"COPY ({rows}) TO '{tmp_path}/t' (FORMAT parquet, PARTITION_BY (month, shop))")
    (tmp_path / "t/_SUCCESS").touch()
    for path in (tmp_path / "t", tmp_path / "t/**/*.parquet"):
        with pytest.warns(UserWarning, match="joined 2 parts"):
            assert read_data(path) == [
                {"text": "a", "month": 9, "shop": "x y"},
                {"text": "b", "month": 10, "shop": "007"},
            ]


def test_csv_files_are_texts_unless_they_are_declared_to_be_parts(tmp_path):
    (tmp_path / "p10.csv").write_text("b,a\ny,x")
    (tmp_path / "p2.csv").write_text("a,b\nu,v")
    assert read_data(tmp_path)[1]["text"] == "a,b\nu,v"
    with pytest.warns(UserWarning, match="joined 2 parts: p2.csv, p10.csv"):
        assert read_data(tmp_path, parts=True) == [{"a": "u", "b": "v"}, {"a": "x", "b": "y"}]
    (tmp_path / "p11.csv").write_text("a,c\nu,v")
    with pytest.raises(Invalid, match=r"p11.csv and p2.csv differ in their columns \(b, c\)"):
        read_data(tmp_path, parts=True)
