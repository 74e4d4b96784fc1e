"""A row that the input lacks is counted and named, whichever tasks read the input."""

import pytest

from fanfold.data.files import read_path
from fanfold.service.chat.coordinator import Coordinator
from fanfold.service.status.failures import causes
from fanfold.testing import Call
from tests.data.test_folders import write
from tests.scripts import results
from tests.support import ask, plan, query

EACH = ask("each", "${item.path}: ${item.text}", for_each="${input}")
SUM = ask("sum", "${items}", reduce="${each.result}")
PARTS = {"id": "parts", "type": "split", "from": "${input}"}


@pytest.fixture
def files(tmp_path_factory):
    contents = {"a.txt": "one", "b.txt": b"caf\xe9", "c.txt": "three", "logo.png": b"\0"}
    return read_path(write(tmp_path_factory.mktemp("in"), contents)).value


@pytest.mark.parametrize(
    ("tasks", "node", "note"),
    [
        ([EACH, SUM], "each[1]", "1 of 3 items failed and are missing"),
        ([PARTS, EACH | {"for_each": "${parts.result}"}, SUM], "each[2]", '{"path":"b.txt"}'),
        ([SUM | {"reduce": "${input}"}], "input[1]", 'input[1] (file_unreadable): \'{"path"'),
        ([ask("sum", "${input}")], "input[1]", "1 of 3 items failed in input"),
        (
            [query("q", "SELECT count(*) FROM t", t="${input}"), ask("sum", "${q.result}")],
            "input[1]",
            "1 of 3 items failed in input",
        ),
    ],
)
async def test_an_unreadable_file_is_missing_once_and_the_reducer_is_told(
    app, files, tasks, node, note
):
    status = await app.run(plan(*tasks), files)
    assert (status["partial"], status["counts"]["failed"]) == (True, 1)
    item = '{"path":"b.txt"}'
    assert status["missing"] == [{"node_id": node, "code": "file_unreadable", "item": item}]
    said = results(status)["sum"]["text"]
    assert (note in said, said.count("Say so.")) == (True, 1)
    [cause] = (await causes(app, await app.find(status["workflow_id"])))["causes"]
    assert cause["message"].startswith("b.txt: this is not UTF-8")


async def test_a_path_that_the_plan_does_not_name_is_not_told(app, files):
    status = await app.run(plan(SUM | {"reduce": "${input}", "each": "${item.text}"}), files)
    assert results(status)["sum"]["text"].endswith("- input[1] (file_unreadable)")


async def test_what_was_left_out_on_purpose_is_only_listed(app, files):
    run = (await app.run(plan(EACH), files))["workflow_id"]
    logged = [(e["reason"], e["names"]) async for e in app.logs(run, events=["input_left_out"])]
    assert logged == [("images", ["logo.png"])]


async def test_an_attached_folder_keeps_its_failed_rows_in_later_turns(app, model, files):
    def script(request):
        starts = request.prompt == "Go" and not request.tool_results
        return Call("start_workflow", plan(EACH)) if starts else "ok"

    model.script, chat = script, Coordinator(app).chat
    await chat("main", "s", "Look", input=files)
    await chat("main", "s", "Go")
    [run] = await app.runs()
    assert (await app.wait(run["workflow_id"]))["missing"][0]["node_id"] == "each[1]"
