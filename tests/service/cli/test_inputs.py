"""Each command that takes an input says what it read."""

import asyncio
import json

import pytest

from fanfold.service.runs import Runs
from tests.data.documents import pdf, xlsx
from tests.data.test_folders import write
from tests.support import ask, call, plan, query, write_app

EACH = plan(call("each", "echo", {"value": "${item.text}"}, for_each="${input}"))
QUEUE = "trigger: {type: queue_trigger, args: {queue_name: jobs}}\n"


@pytest.mark.parametrize(
    "words",
    [
        ("run", "plan.json", "--input"),
        ("check", "plan.json", "--input"),
        ("chat", "Sort these", "--attach"),
        ("send", "jobs"),
    ],
    ids=lambda words: words[0],
)
def test_the_count_the_columns_and_the_notes_are_shown(fanfold, words):
    write_app(fanfold.folder, {"plan.json": json.dumps(EACH)}, keys=QUEUE)
    (fanfold.folder / "in.xlsx").write_bytes(xlsx([["March"], ["id", "text"], [1, "a"], [2, "b"]]))
    ended = fanfold(*words, "in.xlsx", "--json")
    assert ended.code == 0 and ended.json
    assert "Read in.xlsx: 2 rows with 2 columns: id, text\n" in ended.err
    assert "note: left out the title above row 2: March\n" in ended.err


def test_a_glob_is_mapped_over(fanfold):
    write_app(fanfold.folder, {"in/b.md": "bee", "in/c.txt": "sea", "in/.d.md": "dee"})
    (fanfold.folder / "in/a.pdf").write_bytes(pdf("ay"))
    ended = fanfold("run", fanfold.save("plan.json", EACH), "--input", "in/*.{md,pdf}")
    assert [entry["result"] for entry in ended.json["output"]["results"]["each"]] == ["ay", "bee"]
    assert "left out 1 hidden: .d.md" in ended.err


def test_a_pdf_goes_on_a_queue_as_its_text(fanfold):
    async def received():
        async with Runs(fanfold.folder, {}) as runs:
            return await runs.store.queues.open("jobs").receive(1)

    write_app(fanfold.folder, keys=QUEUE)
    (fanfold.folder / "a.pdf").write_bytes(pdf("Café"))
    assert fanfold("send", "jobs", "a.pdf").code == 0
    assert [message.body for message in asyncio.run(received())] == ["Café".encode()]


def test_an_unreadable_file_is_in_the_table_and_the_exit_status(fanfold):
    write(fanfold.folder, {"in/a.txt": "one", "in/b.docx": b"PK\0"})
    tasks = fanfold.save("each.json", plan(ask("each", "${item.text}", for_each="${input}")))
    assert fanfold("run", tasks, "--input", "in", "--output", "out.csv").code == 3
    table = (fanfold.folder / "out.csv").read_text(encoding="utf-8-sig").splitlines()
    assert table[1:] == ["a.txt,one,re: one,completed,", "b.docx,,,failed,file_unreadable"]
    assert "1 call" in fanfold("check", tasks, "--input", "in").out
    assert "fix or leave out b.docx" in fanfold("send", "queue", "in").err


@pytest.mark.parametrize("names", [("", ""), ("", "b="), ("a=", "a=")])
def test_a_second_input_needs_a_name_of_its_own(fanfold, model, names):
    tasks = fanfold.save("one.json", plan(ask("one", "${input}")))
    ended = fanfold("run", tasks, *(f"--input={name}{tasks}" for name in names))
    assert (ended.code, "each needs a name of its own" in ended.err, model.count) == (2, True, 0)


@pytest.mark.parametrize("words", [("--input", ""), ("--input", "rows=")])
def test_an_empty_path_is_not_this_folder(fanfold, model, words):
    tasks = fanfold.save("one.json", plan(ask("one", "${input}")))
    for command in (("run", tasks, *words), ("chat", "Hi", "--attach", ""), ("send", "queue", "")):
        ended = fanfold(*command)
        assert (ended.code, "is empty" in ended.err, model.count) == (2, True, 0)


@pytest.mark.slow
def test_named_inputs_are_joined_and_an_unreadable_file_stays_visible(fanfold, model):
    (fanfold.folder / "in").mkdir()
    (fanfold.folder / "in" / "a.txt").write_text("one")
    (fanfold.folder / "in" / "b.docx").write_bytes(b"PK\0")
    (fanfold.folder / "owners.csv").write_text("path,owner\na.txt,red\n")
    both = query(
        "both",
        "SELECT owner, text FROM d JOIN o USING (path)",
        d="${input.docs}",
        o="${input.owners}",
    )
    tasks = fanfold.save("join.json", plan(both, ask("sum", "${items}", reduce="${both.result}")))
    words = tasks, "--input", "docs=in", "--input", "owners=owners.csv"
    assert fanfold("check", *words).code == 0
    assert "would replace" in fanfold("run", *words, "--output", "owners.csv").err
    ended = fanfold("run", *words)
    assert (ended.code, ended.json["output"]["results"]["both"]) == (
        3,
        [{"owner": "red", "text": "one"}],
    )
    assert (
        "b.docx" in ended.json["missing"][0]["item"],
        "1 item failed" in model.requests[0].prompt,
    ) == (True, True)
