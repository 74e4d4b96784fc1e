import csv
import io
import re
from datetime import date, datetime, time, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fanfold import Invalid, limits, read_data
from fanfold.data.files import parse_data, read_content
from fanfold.data.readers.layout import parse_layout
from tests.data.documents import parquet, with_xml, xlsx


def delimited(rows, separator=",", **options):
    csv.writer(file := io.StringIO(), delimiter=separator, **options).writerows(rows)
    return file.getvalue().encode()


@pytest.fixture(params=["a.csv", "a.tsv", "a.xlsx"])
def read(request):
    name = request.param
    write = {"a.csv": delimited, "a.tsv": lambda rows: delimited(rows, "\t"), "a.xlsx": xlsx}[name]
    return lambda *rows, **options: read_content(name, write(rows), parse_layout(**options))


def refusal(read, *given, **options):
    with pytest.raises(Invalid) as caught:
        read(*given, **options)
    return str(caught.value)


def test_a_title_is_left_out_and_named(read):
    table = [["who", "what", "", "how"], ["Ann", "jam", "", "mail"]]
    found = read(["Tickets, March"], ["Exported by Bo", "", "", ""], [], *table)
    assert found.value == [{"who": "Ann", "what": "jam", "how": "mail"}]
    assert found.notes == ["left out the title above row 4: Tickets, March, Exported by Bo"]


def test_an_index_and_repeated_columns_get_names_of_their_own(read):
    found = read(["", "a", "a", "a_2", "index", "a"], list("uvwxyz"))
    names = ["index_2", "a", "a_3", "a_2", "index", "a_4"]
    assert found.value == [dict(zip(names, "uvwxyz", strict=True))]
    assert "A is index_2, C is a_3, F is a_4" in found.notes[0]


def test_the_header_of_a_pandas_series_is_no_title(read):
    assert read(["", "text"], ["k", "jam"]).value == [{"index": "k", "text": "jam"}]


def test_an_error_gives_the_row_that_a_spreadsheet_shows(read):
    rows = ["a", "b"], ["x", "two\nlines"], [], ["a", "b"]
    assert "row 4: this (a, b) may start footnotes or a second table" in refusal(read, *rows)


def test_a_stray_cell_does_not_make_a_title_of_the_rows_above_it(read):
    rows = ["text", ""], ["jam", ""], ["fire", "see me"], ["flood", ""]
    assert [tuple(row.items()) for row in read(*rows).value] == [
        (("text", text), ("column_B", remark)) for text, remark in rows[1:]
    ]


def test_an_unnamed_column_is_in_every_row_however_late_its_first_value_is(read):
    found = read(["a", "", "c"], *[["x", "", "z"]] * 50, ["x", "late", "z"]).value
    assert list(found[0].items()) == [("a", "x"), ("column_B", ""), ("c", "z")]
    assert found[50] == {"a": "x", "column_B": "late", "c": "z"}


@pytest.mark.parametrize(
    ("rows", "names"),
    [
        (
            [["Shop", "Sales", "", "Returns", ""], ["", "Web", "Store", "Web", "Store"]],
            ["Shop", "Sales Web", "Sales Store", "Returns Web", "Returns Store"],
        ),
        (
            [["", "Sales", "", "", ""], ["Shop", "a", "b", "c", "d"]],
            ["Shop", "Sales a", "Sales b", "Sales c", "Sales d"],
        ),
        (
            [["Shop", "a", "b", "c", "d"], ["name", "kg", "kg", "m", "m"]],
            ["Shop name", "a kg", "b kg", "c m", "d m"],
        ),
        (
            [["Shop", "In", "", "Out", ""], ["", "2029", "2030", "2029", "2030"]],
            ["Shop", "In 2029", "In 2030", "Out 2029", "Out 2030"],
        ),
    ],
)
def test_a_header_of_two_rows_is_refused_until_it_is_declared(read, rows, names):
    body = [["north", *"1234"], ["south", *"5678"]]
    assert "--header-row 1,2 if both" in refusal(read, *rows, *body)
    found = read(*rows, *body, header_row=(1, 2)).value
    assert found == [dict(zip(names, row, strict=True)) for row in body]


@pytest.mark.parametrize(
    "below",
    [
        [[], ["Note: one may count twice."], ["Source: the census"]],
        [["* estimated"]],
        [[], ["Source", "census"]],
        [[], ["city", "share"], ["North", "51%"]],
        [["city", "share"], ["North", "51%"]],
        [[], ["team", "points"], ["red", "3"]],
        [["Second game"], ["team", "points"], ["red", "3"]],
    ],
)
def test_footnotes_and_a_second_table_are_refused_until_the_end_is_declared(read, below):
    rows = [["city", "share"], ["North", "47%"], ["South", "30%"], *below]
    assert re.search(r"add --last-row [34] to end", refusal(read, *rows))
    assert read(*rows, last_row=3).value == [
        {"city": "North", "share": "47%"},
        {"city": "South", "share": "30%"},
    ]


def test_a_table_that_is_declared_to_go_on_loses_only_its_repeated_header(read):
    found = read(["a", "b"], ["x", "1"], ["a", "b"], ["y", "2"], last_row=4)
    assert found.value == [{"a": "x", "b": "1"}, {"a": "y", "b": "2"}]
    assert found.notes == ["left out the header where it is repeated, in row 3"]


def test_blank_rows_short_rows_and_missing_values_are_plain(read):
    rows = [["Ann", "n/a"], ["Bo", "2"], ["Cy", "3"], [], ["Di", "4"], ["Ed"]]
    found = read(["who", "n"], *rows).value
    assert [(row["who"], row["n"]) for row in found] == [
        (*row, "")[:2] for row in filter(None, rows)
    ]


def test_tables_side_by_side_are_refused(read):
    assert "second table" in refusal(read, ["a", "b", "", "a", "b"], ["u", "v", "", "x", "y"])


def test_a_declared_header_is_taken_whatever_it_holds(read):
    found = read(["By", "Ann"], ["1", "2"], ["3", "4"], header_row=2)
    assert found.value == [{"1": "3", "2": "4"}]
    assert found.notes == ["left out the title above row 2: By, Ann"]
    assert "row 9, which is blank or past the end" in refusal(read, ["a"], ["b"], header_row=9)


@pytest.mark.parametrize("last", [["Total", "", "3"], ["", "GRAND TOTAL:", "$3"]])
def test_a_total_is_counted_only_if_it_is_declared(read, last):
    rows = ["who", "where", "n"], ["Ann", "Oslo", "1"], ["Bo", "Rome", "2"], last
    assert "--last-row 3 to leave it out" in refusal(read, *rows)
    assert [len(read(*rows, last_row=end).value) for end in (3, 4)] == [2, 3]


def test_the_word_total_without_a_number_is_a_record(read):
    assert len(read(["word", "french"], ["Half", "Moitié"], ["Total", "Total"]).value) == 2


def test_a_table_without_a_header_does_not_lose_its_first_row(read):
    assert "row 1: this holds values (1, jam)" in refusal(read, [1, "jam"], [2, "fire"])
    assert read(["1", "jam"], ["2", "fire"], no_header=True).value == [
        {"column_A": "1", "column_B": "jam"},
        {"column_A": "2", "column_B": "fire"},
    ]


@pytest.mark.parametrize(
    "value", ["https://example.test/{}", "u{}@example.test", "2030-01-0{}", "T-{}", "{}.5"]
)
def test_a_list_without_a_header_is_refused(value):
    text = "\n".join(value.format(n) for n in (1, 2, 3))
    assert "add --no-header" in refusal(parse_data, "a.csv", text.encode())


@pytest.mark.parametrize(
    ("name", "text", "rows"),
    [
        ("a.csv", "sep=|\na|b,c\nx|y,z", [{"a": "x", "b,c": "y,z"}]),
        ("a.csv", "Name, First;Town\nDoe, J;Bonn", [{"Name, First": "Doe, J", "Town": "Bonn"}]),
        ("a.csv", "a;b\n1,5;2,5", [{"a": "1,5", "b": "2,5"}]),
        ("a.csv", "a,b\nx,p;q\ny,r;s", [{"a": "x", "b": "p;q"}, {"a": "y", "b": "r;s"}]),
        ("a.csv", "Sales, March\n\na;b\nx;y", [{"a": "x", "b": "y"}]),
        ("a.csv", "a,b\nx,y,\nz", [{"a": "x", "b": "y"}, {"a": "z", "b": ""}]),
        ("a.csv", "a, b\nx, y", [{"a": "x", "b": "y"}]),
        ("a.csv", "id,tags|a|b\n1,x|y|z", [{"id": "1", "tags|a|b": "x|y|z"}]),
        ("a.csv", "Name, First|Town\nDoe, J|Bonn", [{"Name, First": "Doe, J", "Town": "Bonn"}]),
        ("a.csv", "land,202901\nx,5", [{"land": "x", "202901": "5"}]),
        ("a.csv", "note\nx;y\nplain\nmore", [{"note": "x;y"}, {"note": "plain"}, {"note": "more"}]),
        ("a.csv", "land,2029,2030\nx,5,6", [{"land": "x", "2029": "5", "2030": "6"}]),
        ("a.csv", ",0,1\n0,5,6", [{"index": "0", "0": "5", "1": "6"}]),
        (
            "a.csv",
            ",,v\na,b,c\nd,e,f",
            [{"index": i, "index_2": j, "v": v} for i, j, v in ("abc", "def")],
        ),
        ("a.csv", "code\nx;\ny;", [{"code": "x;"}, {"code": "y;"}]),
        ("a.csv", "a,b", []),
        ("a.tsv", "a (b, c)\td\nx, y\tz", [{"a (b, c)": "x, y", "d": "z"}]),
        ("a.tsv", "name\nDoe, J", [{"name": "Doe, J"}]),
        ("a.tsv", "Doe, or not\nDoe, J", [{"Doe, or not": "Doe, J"}]),
        ("a.tsv", 'a\tb\nx\t"Help\ny\t24"', [{"a": "x", "b": '"Help'}, {"a": "y", "b": '24"'}]),
        ("a.tsv", 'a\tb\nx\t"No" she said', [{"a": "x", "b": '"No" she said'}]),
        ("a.tsv", 'a\tb\nx\t"say ""no"""', [{"a": "x", "b": 'say "no"'}]),
    ],
)
def test_the_separator_and_the_quoting_are_found(name, text, rows):
    assert parse_data(name, text.encode()) == rows


@pytest.mark.parametrize(
    "text", ["name\nDoe, J\nRoe, K", "id,text\n1,a,b,c\n2,d,e,f", "a,b\nx,y,z\nu,v,w"]
)
def test_a_header_is_not_taken_for_a_title_when_values_lack_their_quotes(text):
    assert "a.csv:2: row 2:" in refusal(parse_data, "a.csv", text.encode())


@pytest.mark.parametrize("title", ["Sales", "# Exported: 2030-01-02\n# Source: Shop, Bonn"])
@pytest.mark.parametrize("separator", ";|\t")
def test_names_above_numbers_show_a_table_right_below_its_title(title, separator):
    table = "what;price\nJam, red;1,50\nTea;2,00\nSalt;0,25".replace(";", separator)
    found = read_content("a.csv", f"{title}\n{table}".encode())
    assert found.value[0] == {"what": "Jam, red", "price": "1,50"}
    assert len(found.value) == 3 and "left out the title" in found.notes[0]


@pytest.mark.parametrize("text", ["cmd\nls|wc\nps|wc", "cmd\n\nls|wc\n\nps|wc"])
def test_one_column_that_may_be_a_table_below_a_title_is_refused_until_declared(tmp_path, text):
    (path := tmp_path / "a.csv").write_text(text)
    assert "--header-row 1 if it holds values" in refusal(read_data, path)
    rows = [{"cmd": "ls|wc"}, {"cmd": "ps|wc"}]
    assert read_data(path, header_row=1) == read_data(path, separator="tab") == rows


def test_text_is_utf_16_by_its_mark_and_anything_else_by_declaration(tmp_path):
    (path := tmp_path / "a.csv").write_bytes("a\tb\r\né\t€".encode("utf-16"))
    assert read_data(path) == [{"a": "é", "b": "€"}]
    path.write_bytes("a:b\né:€".encode("cp1252"))
    assert "a.csv:2" in refusal(read_data, path) and "--encoding" in refusal(read_data, path)
    assert read_data(path, encoding="cp1252", separator=":") == [{"a": "é", "b": "€"}]
    path.write_bytes("a,b\nx,y".encode("utf-16-le"))
    assert "--encoding utf-16-le" in refusal(read_data, path)


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("a.csv", {"sheet": "May"}, "--sheet does not apply to a .csv file"),
        ("a.xlsx", {"separator": ";"}, "--separator does not apply"),
        ("a.parquet", {"no_header": True}, "--no-header does not apply"),
        ("a.json", {"last_row": 1}, "--last-row does not apply"),
        ("a.csv", {"parts": True}, "--parts does not apply"),
        ("*.csv", {"header_row": 1}, "unless --parts"),
        ("a.csv", {"header_row": 1, "no_header": True}, "cannot go with"),
        ("a.csv", {"header_row": (2, 1)}, "expected N or N,M"),
        ("a.csv", {"header_row": 0}, "counting rows from 1"),
        ("a.csv", {"header_row": 3, "last_row": 2}, "above the header"),
        ("a.csv", {"separator": "::"}, "one character"),
        ("a.csv", {"encoding": "zlib"}, "name of an encoding"),
        ("a.csv", {"encoding": "unicode_escape"}, "name of an encoding"),
    ],
)
def test_an_option_that_is_wrong_or_does_not_apply_is_refused(tmp_path, name, options, words):
    (tmp_path / name.replace("*", "a")).write_text("1")
    assert words in refusal(read_data, tmp_path / name, **options)


def test_quotes_that_may_have_swallowed_rows_are_named():
    found = read_content("a.csv", b'id,text\n1,"two\nlines"\n2,"Help\n3,jam\n4,a new 24"')
    assert found.notes == ["quotes take in what look like further rows, in row 3"]


def test_too_many_columns_are_refused():
    assert "the limit is 16,384" in refusal(parse_data, "a.csv", b"a," * 20_000)


def test_the_line_is_the_editors_and_the_row_is_excels():
    assert "a.csv:5: row 3:" in refusal(parse_data, "a.csv", b'sep=,\na,b\nx,"y\nz"\nx,y,z')


CELLS = st.text('ab ,;|"\n', max_size=6).map("x{}".format)


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.integers(1, 3), st.lists(st.tuples(CELLS, CELLS, CELLS)), st.sampled_from(",;\t"))
def test_what_the_standard_writer_writes_is_read_back(width, rows, separator):
    rows = [row[:width] for row in [("p", "q", "r"), *rows]]
    separator = "," if width == 1 and separator == ";" else separator
    # One column with a separator in most of its values could be a table below a title.
    name, layout = (
        "a.tsv" if separator == "\t" else "a.csv",
        {"header_row": 1} if width == 1 else {},
    )
    found = read_content(name, delimited(rows, separator), parse_layout(**layout)).value
    assert found == [dict(zip(rows[0], row, strict=True)) for row in rows[1:]]


def test_a_table_that_outgrows_the_limit_as_json_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "INPUT_BYTES", limits.MB)
    assert "the limit is 1 MB" in refusal(parse_data, "a.csv", b"a_long_name\n" + b"x\n" * 100_000)


def test_a_sheets_cells_keep_their_meaning():
    cells = {
        "whole": (42.0, 42),
        "fraction": (1.5, 1.5),
        "text": ("007", "007"),
        "zip": (501, "00501"),
        "long": (987654, 1234567890123456789),
        "rounded": (1.23456789012346e18, 1234567890123460000),
        "day": (date(2030, 1, 2), "2030-01-02"),
        "moment": (datetime(2030, 1, 2, 3, 4, 5), "2030-01-02 03:04:05"),
        "clock": (time(3, 4), "03:04:00"),
        "lasted": (timedelta(hours=30), "30:00:00"),
        "yes": (True, True),
        "formula": ("=1+1", 2),
        "error": ("#N/A", "#N/A"),
    }

    def as_zip_code(sheet):
        sheet["D2"].number_format = "00000"

    book = xlsx([list(cells), [written for written, _ in cells.values()]], as_zip_code)
    book = with_xml(book, b">987654<", b">1234567890123456789<")
    found = read_content("a.xlsx", with_xml(book, b"<v />", b"<v>2</v>"))
    assert repr(found.value) == repr([{name: read for name, (_, read) in cells.items()}])
    assert [note.split()[-1] for note in found.notes] == ["M2", "F2"]


def test_a_merged_cell_is_in_each_of_its_rows_and_a_blank_suits_its_column():
    def merge(sheet):
        for cells in ("B1:D1", "B3:B4"):
            sheet.merge_cells(cells)

    rows = [["Title"], ["team", "note", "n"], ["red", "x", 1], [None, None, 2], ["blue", "y", None]]
    assert parse_data("a.xlsx", xlsx([[None, *row] for row in rows], merge)) == [
        {"team": "red", "note": "x", "n": 1},
        {"team": "red", "note": "", "n": 2},
        {"team": "blue", "note": "y", "n": None},
    ]


@pytest.mark.parametrize("placeholder", [b"<v />", b"<v>0</v>"], ids=["openpyxl", "XlsxWriter"])
def test_a_formula_without_a_result_is_not_taken_for_a_blank_or_zero(placeholder):
    book = with_xml(xlsx([["a", "b"], [1, "=A2*2"]]), b"<v />", placeholder)
    found = refusal(parse_data, "a.xlsx", book)
    assert "sheet 'Sheet', row 2: the formula in column B has never been calculated" in found


def test_other_sheets_are_named_and_can_be_chosen(tmp_path):
    book = xlsx([["Read me"]], May=[["a", "b"], [1, 2]], June=[["c", "d"], [3, 4]], Empty=[])
    (path := tmp_path / "a.XLSX").write_bytes(book)
    with pytest.warns(UserWarning, match="read the sheet May, and left out Sheet, June;"):
        assert read_data(path) == [{"a": 1, "b": 2}]
    assert read_data(f"{path}#June") == read_data(path, sheet="June") == [{"c": 3, "d": 4}]
    assert "did you mean 'June'?" in refusal(read_data, f"{path}#Jun")


@pytest.mark.parametrize("far", ["Z1000000", "XFD1048576"])
def test_a_huge_sparse_sheet_is_refused(far):
    book = xlsx([["a", "b"], [1, 2]], lambda sheet: sheet.__setitem__(far, "x"))
    assert "spans too many cells" in refusal(parse_data, "a.xlsx", book)


def test_a_zip_bomb_is_refused_unopened():
    book = bytearray(xlsx([["a"], ["x"]]))
    size = book.rindex(b"PK\x01\x02") + 24
    book[size : size + 4] = (limits.UNPACKED_BYTES + 1).to_bytes(4, "little")
    assert "the limit is 512 MB" in refusal(parse_data, "a.xlsx", bytes(book))


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.xlsx", b"\xd0\xcf\x11\xe0" + "EncryptedPackage".encode("utf-16-le"), "password"),
        ("a.xlsx", b"a,b\n1,2", "not a .xlsx file"),
        ("a.xlsx", xlsx(), "empty"),
        ("a.parquet", b"PAR1 cut short", "damaged"),
    ],
    ids=["encrypted", "misnamed", "empty", "truncated"],
)
def test_an_unreadable_table_is_refused_with_the_cause(name, content, words):
    assert words in refusal(parse_data, name, content)


def test_parquet_keeps_its_types(tmp_path):
    columns = {
        "id": ("1234567890123456789", 1234567890123456789),
        '"a.b c"': ("'007'", "007"),
        "price": ("1.10::DECIMAL(38, 18)", 1.1),
        "exact": ("1234567890123456789.01", "1234567890123456789.01"),
        "missing": ("'nan'::DOUBLE", None),
        "far": ("'-inf'::DOUBLE", "-Infinity"),
        "day": ("DATE '2030-01-02'", "2030-01-02"),
        "moment": ("TIMESTAMPTZ '2030-01-02 03:04:05+01'", "2030-01-02 02:04:05+00"),
        "nested": ("{tags: ['é', NULL]}", {"tags": ["é", None]}),
    }
    select = ", ".join(f"{sql} AS {name}" for name, (sql, _) in columns.items())
    found = parse_data("a.parquet", parquet(tmp_path, f"SELECT {select}, 7 AS __index_level_0__"))
    assert found == [{name.strip('"'): read for name, (_, read) in columns.items()} | {"index": 7}]


def test_a_small_parquet_file_that_stands_for_too_much_is_refused(tmp_path):
    bomb = parquet(tmp_path, f"SELECT 0 AS {'a' * 200} FROM range(1000000)")
    assert "the limit is 128 MB" in refusal(parse_data, "a.parquet", bomb)
