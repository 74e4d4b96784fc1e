"""A map's answers as a folder."""

import json

import pytest

from fanfold.testing import Error
from tests.data.documents import pdf
from tests.data.test_folders import write
from tests.support import ask, plan

TOLERANT = {"continue_on_error": True}
REWRITE = plan(
    {"id": "parts", "type": "split", "from": "${input}", "tokens": 2},
    ask("each", "${item.text}", for_each="${parts.result}", execution=TOLERANT),
)
EACH = plan(ask("each", "${item.text}", for_each="${input}"))


def files_in(folder):
    found = (each for each in folder.rglob("[!.]*") if each.is_file())
    return {each.relative_to(folder).as_posix(): each.read_text() for each in found}


@pytest.fixture
def shouting(model):
    model.script = lambda request: Error(400) if "bad" in request.prompt else request.prompt.upper()


def run_rows(fanfold, rows, output):
    (fanfold.folder / "rows.json").write_text(json.dumps(rows))
    return fanfold("run", fanfold.save("p.json", EACH), "--input", "rows.json", "--output", output)


def test_a_folder_comes_back_whole_or_without_what_failed(fanfold, shouting):
    write(fanfold.folder / "in", {"a.txt": "one\n\nsecond", "d/b.md": "é", "c.pdf": pdf("Hi")})
    words = "run", fanfold.save("p.json", REWRITE), "--input", "in", "--output", "out/"
    assert fanfold(*words).code == 0
    others = {"d/b.md": "É\n", "c.pdf.md": "HI\n"}
    assert files_in(fanfold.folder / "out") == {"a.txt": "ONE\n\nSECOND\n"} | others
    write(fanfold.folder / "in", {"a.txt": "one\n\nbad one"})
    ended = fanfold(*words)
    assert (ended.code, "lack of an answer: a.txt" in ended.err) == (3, True)
    assert files_in(fanfold.folder / "out") == others


def test_a_tables_rows_are_named_by_a_field(fanfold, shouting):
    rows = [{"id": 7, "text": "a"}, {"id": 8, "text": "b"}]
    run = run_rows(fanfold, rows, "out/{id}.txt").json["workflow_id"]
    assert files_in(fanfold.folder / "out") == {"7.txt": "A\n", "8.txt": "B\n"}
    assert fanfold("export", run, "again/{index}.md").code == 0
    assert files_in(fanfold.folder / "again") == {"0.md": "A\n", "1.md": "B\n"}
    assert "row 0 has no 'path'" in fanfold("export", run, "more/").err


@pytest.mark.parametrize(
    "name", ["../up.txt", "{here}/up.txt", "a/../../up.txt", "..\\up.txt", ".env", "", "A.TXT"]
)
def test_a_name_from_data_cannot_leave_the_folder_or_clash(fanfold, shouting, name):
    name = name.format(here=fanfold.folder)
    ended = run_rows(fanfold, [{"path": each, "text": "x"} for each in ("a.txt", name)], "out/")
    assert (ended.code, "was not written" in ended.err) == (1, True)
    assert (files_in(fanfold.folder / "out"), (fanfold.folder / "up.txt").exists()) == ({}, False)


def test_a_link_in_the_folder_leads_no_file_out(fanfold, shouting):
    run_rows(fanfold, [{"path": "a.txt", "text": "x"}], "out/")
    (fanfold.folder / "out" / "link").symlink_to(fanfold.folder)
    ended = run_rows(fanfold, [{"path": "link/up.txt", "text": "x"}], "out/")
    assert (ended.code, (fanfold.folder / "up.txt").exists()) == (1, False)


def test_no_original_is_replaced(fanfold, model, shouting):
    write(fanfold.folder / "in", {"a.txt": "one"})
    words = "run", fanfold.save("p.json", EACH), "--input"
    assert "already has files" in fanfold(*words, "in", "--output", "in/").err
    assert fanfold(*words, "in", "--output", "out/").code == 0
    assert "would replace" in fanfold(*words, "out", "--output", "out/").err
    single = fanfold.save("one.json", plan(ask("one", "Go.")))
    assert ("only a map" in fanfold("run", single, "--output", "new/").err, model.count) == (
        True,
        1,
    )
