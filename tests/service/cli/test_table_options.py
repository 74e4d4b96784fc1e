"""A table's options, on each command that reads one."""

import json

import pytest

from tests.data.documents import xlsx
from tests.service.cli.test_inputs import EACH, QUEUE
from tests.support import call, plan, write_app


@pytest.mark.parametrize(
    "words",
    [
        ("run", "plan.json", "--input"),
        ("check", "--input"),
        ("tune", "plan.json", "--input"),
        ("chat", "Sort these", "--attach"),
        ("send", "jobs"),
    ],
    ids=lambda words: words[0],
)
def test_the_options_settle_a_table_and_its_first_row_is_shown(fanfold, words):
    write_app(fanfold.folder, {"plan.json": json.dumps(EACH)}, keys=QUEUE)
    (fanfold.folder / "in.csv").write_bytes("By:Bo\nid:text\n1:café\nEnd".encode("cp1252"))
    options = "--header-row", "2", "--last-row", "3", "--separator", ":", "--encoding", "cp1252"
    assert 'First row: id = "1", text = "café"\n' in fanfold(*words, "in.csv", *options).err


def test_an_option_is_for_every_input_unless_it_names_one(fanfold):
    write_app(fanfold.folder, {"a.csv": "Title\nx\nu", "b.csv": "v", "c/1.csv": "Title\ny\nw"})
    path = fanfold.save("plan.json", plan(call("all", "echo", {"value": "${input}"})))
    inputs = "--input", "a=a.csv", "--input", "b=b.csv", "--input", "c=c"
    ended = fanfold("run", path, *inputs, "--header-row", "2", "--header-row", "b=none", "--parts")
    assert ended.json["output"]["results"]["all"] == {
        "a": [{"x": "u"}],
        "b": [{"column_A": "v"}],
        "c": [{"y": "w"}],
    }


def test_an_option_without_a_table_is_refused(fanfold):
    ended = fanfold("check", "--no-header")
    assert ended.code == 2 and "no table is" in ended.err


@pytest.mark.parametrize("given", [("in/a.xlsx#Sheet",), ("in", "--parts")], ids=["sheet", "parts"])
def test_an_output_does_not_replace_the_table_that_was_read(fanfold, given):
    (fanfold.folder / "in").mkdir()
    (fanfold.folder / "in/a.xlsx").write_bytes(book := xlsx([["text"], ["a"]]))
    run = "run", fanfold.save("plan.json", EACH), "--input", *given, "--output"
    assert fanfold(*run, "in/a.xlsx").code == 2
    assert (fanfold.folder / "in/a.xlsx").read_bytes() == book
    assert fanfold(*run, "out.csv").code == 0
