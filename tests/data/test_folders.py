import os
import sys

import pytest

from fanfold import Invalid, limits, read_data
from fanfold.data.files import parse_data, read_path
from fanfold.folder_rows import as_texts
from tests.data.documents import SCAN, docx, pdf, xlsx


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return root


def paths(path):
    return [file["path"] for file in read_path(path).value]


def test_a_folder_gives_its_texts_in_order_and_says_what_it_left_out(tmp_path):
    files = {
        "z.py": b"\xef\xbb\xbfz\r\n",
        "sub/é.csv": "a,b",
        "sub/keep.log": "kept",
        "sub/.gitignore": "!keep.log",
        "a.pdf": pdf("One", SCAN),
        "b.pdf": "broken",
        "c.PDF": pdf("Two"),
        "empty": "",
        ".gitignore": "*.log\r\nbuild/\r\n",
        ".env": "KEY=1",
        "local.settings.json": "{}",
        "x.log": "x",
        "build/out.txt": "x",
        "lib.so": b"\x7fELF\0",
        "old.txt": b"caf\xe9",
    }
    found = read_path(write(tmp_path, files))
    assert [(file["path"], file["text"]) for file in found.value] == [
        (
            "a.pdf",
            "One\f\n\n[Text is missing on page 2: it has a scan or a picture in place of text.]",
        ),
        ("c.PDF", "Two"),
        ("empty", ""),
        ("sub/keep.log", "kept"),
        ("sub/é.csv", "a,b"),
        ("z.py", "z\n"),
    ]
    assert [note.split(";")[0] for note in found.notes] == [
        "could not read a.pdf: page 2 has a scan or a picture in place of text",
        "could not read b.pdf: this is not a .pdf file, or it is damaged",
        "could not read old.txt: this is not UTF-8 text",
        "left out 3 hidden: .env, .gitignore, sub/.gitignore",
        "left out 2 ignored: build/, x.log",
        "left out 1 binary: lib.so",
        "left out 1 with keys: local.settings.json",
    ]
    assert [(row.index, row.source) for row in as_texts(found.value).omissions.failed] == [
        (1, {"path": "a.pdf", "pages": [2]}),
        (2, {"path": "b.pdf"}),
        (5, {"path": "old.txt"}),
    ]


def test_documents_become_text_and_a_web_page_keeps_its_source_if_that_is_asked(tmp_path):
    html = "<h1>Hi</h1><script>eval(x)</script>"
    book = xlsx([("id", "sum"), ("a", 3)], June=[("id", "sum"), ("b", 4)])
    write(tmp_path, {"a.docx": docx("Lease"), "b.xlsx": book, "c.html": html})
    sheet = "## {}\n\n| id | sum |\n| --- | --- |\n| {} | {} |".format
    texts = ["# Lease", f"{sheet('Sheet', 'a', 3)}\n\n{sheet('June', 'b', 4)}"]
    found, source = read_path(tmp_path), read_path(tmp_path / "**#source")
    assert [row["text"] for row in found.value] == [*texts, "# Hi"]
    assert f"give '{tmp_path / '**#source'}'" in found.notes[0]
    assert ([row["text"] for row in source.value], source.notes) == ([*texts, html], [])


def test_a_binary_file_has_failed_if_it_is_a_document_or_was_asked_for(tmp_path):
    def failed(path):
        return [row.source["path"] for row in read_path(path).value.omissions.failed]

    binary = dict.fromkeys(("a.DOCX", "b.bin", "c.so"), b"\0")
    write(tmp_path, binary | {"d.py": "x", "e.log": "x".encode("utf-16")})
    assert failed(tmp_path) == failed(tmp_path / "*") == ["a.DOCX"]
    assert failed(tmp_path / "*.{py,bin}") == ["b.bin"]
    assert read_path(tmp_path / "*.log").value == [{"path": "e.log", "text": "x"}]


@pytest.mark.skipif(sys.platform != "linux", reason="Links, pipes and names of any bytes")
def test_links_and_odd_files_bring_nothing_in(tmp_path):
    write(tmp_path, {"secret/key": "x", "in/a": "a", "in/.env": "x", "in/caf\udce9": "x"})
    folder = tmp_path / "in"
    for name, target in {"file": "../secret/key", "dir": "../secret", "env": ".env"}.items():
        (folder / name).symlink_to(target)
    (folder / "loop").symlink_to("loop")
    os.mkfifo(folder / "pipe")
    for path in (folder, folder / "**/*"):
        assert paths(path) == ["a"]
        assert "left out 4 linked: dir/, env, file, loop" in read_path(path).notes


def test_the_repositorys_rules_apply_but_not_to_the_folder_that_is_named(tmp_path):
    files = {".gitignore": "*", "repo/.git/HEAD": "", "repo/.gitignore": "data/\n*.log"}
    write(tmp_path, files | {"repo/data/a.txt": "a", "repo/data/b.log": "b"})
    assert paths(tmp_path / "repo/data") == ["a.txt"]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("src/*.py", ["a.py"]),
        ("src/**/*.py", ["a.py", "deep/b.py"]),
        ("*/*/*.{py,md}", ["src/deep/b.py", "src/deep/c.md"]),
        (".github/*", ["ci.yml"]),
        ("[id]", ["d.txt"]),
        ("[id]/*.txt", ["d.txt"]),
    ],
)
def test_a_glob_gives_paths_from_its_first_wildcard(tmp_path, monkeypatch, pattern, expected):
    names = "src/a.py src/.h.py src/deep/b.py src/deep/c.md .github/ci.yml [id]/d.txt"
    monkeypatch.chdir(write(tmp_path, dict.fromkeys(names.split(), "x")))
    assert paths(type(tmp_path)(pattern)) == paths(tmp_path / pattern) == expected


def test_nothing_to_read_is_refused_with_the_reason(tmp_path):
    write(tmp_path, {"a.xlsx": b"PK\0"})
    with pytest.raises(Invalid, match=r"no text file here; could not read a\.xlsx"):
        read_data(tmp_path)
    with pytest.raises(Invalid, match=r"there is no .*missing \[file_unreadable"):
        read_data(tmp_path / "missing/*.py")


@pytest.mark.parametrize(
    ("limit", "value"), [("FOLDER_FILES", 2), ("INPUT_BYTES", 200), ("INPUT_BYTES", 50)]
)
def test_a_folder_past_a_limit_is_refused(tmp_path, monkeypatch, limit, value):
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(Invalid, match="file_too_large"):
        read_data(write(tmp_path, dict.fromkeys("abc", "x" * 100)))


def test_an_uploads_name_is_never_a_path(tmp_path):
    write(tmp_path, {"a.txt": "on disk"})
    for name in (tmp_path, tmp_path / "a.txt", tmp_path / "*.txt"):
        assert parse_data(str(name), b'"sent"') in ("sent", '"sent"')


def test_a_workbooks_text_has_its_hidden_rows_and_names_a_formula_without_a_result(tmp_path):
    def hide(sheet):
        sheet.row_dimensions[2].hidden = True

    write(tmp_path, {"a.xlsx": xlsx([("id", "sum"), ("a", 3), ("b", "=B2*2")], hide)})
    [row] = found = read_path(tmp_path).value
    assert row["text"].startswith("[Cells are missing: no result is stored for 1 formula.]")
    assert "| a | 3 |" in row["text"]
    assert [each.source for each in found.omissions.failed] == [{"path": "a.xlsx"}]
