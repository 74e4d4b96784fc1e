"""Each command that takes an input says what it read."""

import asyncio
import json

import pytest

from fanfold.service.runs import Runs
from tests.data.documents import pdf, xlsx
from tests.data.test_folders import write
from tests.support import ask, call, plan, write_app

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


def test_a_second_input_is_refused(fanfold, model):
    tasks = fanfold.save("one.json", plan(ask("one", "${input}")))
    ended = fanfold("run", tasks, "--input", tasks, "--input", tasks)
    assert (ended.code, "--input: is given 2 times" in ended.err, model.count) == (2, True, 0)
