"""A node's transcript has each request and reply whole, on every engine and store."""

import json
from random import Random

import pytest

from fanfold import NotFound
from fanfold.testing import Call, Error, Reply
from tests.scripts import CONTINUE
from tests.support import ask, plan, specialist

EACH = ask("each", "${item}", for_each="${input}", execution=CONTINUE)
LOOKUP = """
from fanfold import tool

@tool
def lookup(size: int):
    "Fetch a page."
    return "page " * size
"""


def texts(step):
    return [part["text"] for said in step["messages"] for part in said["parts"]]


def reply(step):
    return step["reply"] and step["reply"]["parts"][0]["text"]


@pytest.fixture
def env(env):
    return env | {"FANFOLD_REUSE": "true"}


@pytest.mark.durability
async def test_bought_and_reused_steps_are_whole_and_outlast_an_edit(open_app, model):
    def script(request):
        said = len(request.body["messages"])
        return {2: Call("lookup", size=5_000), 4: "No JSON.", 6: {"n": 1}}[said]

    model.script, task = script, Random(0).randbytes(20_000).hex()
    files = {"tools/lookup.py": LOOKUP, "analyst.agent.md": "---\nname: a\n---\nBe brief."}
    app, job = await open_app(files), plan(EACH | {"response_schema": {"type": "object"}})
    runs = [(await app.run(job, ["other", task]))["workflow_id"] for _ in range(2)]
    await app.close()
    app = await open_app({"analyst.agent.md": specialist("analyst")})
    for run, reused in zip(runs, (False, True), strict=True):
        steps = await app.transcript(run, "each[1]")
        assert [*map(reply, steps)] == ['{"size":5000}', "No JSON.", '{"n":1}']
        assert texts(steps[2])[:4] == [task, '{"size":5000}', "page " * 5_000, "No JSON."]
        assert {(step["instructions"][:9], step["reused"]) for step in steps} == {
            ("Be brief.", reused)
        }
        assert "lookup" in [tool["name"] for tool in steps[0]["tools"]]
        assert (await app.status(run))["usage"]["repairs"] == 2
    assert "transcript" not in str([entry async for entry in app.logs(runs[0])])


async def test_a_refusal_and_a_cut_reply_are_there(app, model):
    model.script = lambda r: Error(400) if r.prompt == "a" else Reply("Half", finish="length")
    run = (await app.run(plan(EACH), ["a", "b"]))["workflow_id"]
    [refused], [cut] = [await app.transcript(run, f"each[{n}]") for n in range(2)]
    assert (texts(refused), reply(refused), bool(refused["error"])) == (["a"], None, True)
    assert (reply(cut), cut["finish"]) == ("Half", "length")


@pytest.mark.usefixtures("full_packs")
async def test_an_item_shows_its_pack_and_a_duplicate_the_item_that_asked(open_app):
    app = await open_app({"analyst.agent.md": specialist("analyst", "tools: false\npack: 3\n")})
    run = (await app.run(plan(EACH | {"distinct": True}), list("abca")))["workflow_id"]
    for index, task in enumerate("abca"):
        [step] = await app.transcript(run, f"each[{index}]")
        line = json.loads(texts(step)[0].splitlines()[step["pack_id"] - 1])
        assert (line["task"], f"re: {task}" in reply(step)) == (task, True)


async def test_a_reduce_shows_its_chunks_and_a_map_names_an_item(app):
    status = await app.run(plan(EACH, ask("sum", "${items}", reduce="${each.result}")), ["a"])
    [step] = await app.transcript(status["workflow_id"], "sum")
    assert (step["node_id"], "re: a" in texts(step)[0]) == ("sum.1[0]", True)
    for node, message in (("each", r"such as 'each\[0\]'"), ("each[5]", "has not started")):
        with pytest.raises(NotFound, match=message):
            await app.transcript(status["workflow_id"], node)


async def test_a_key_is_redacted(open_app, model, env):
    key = env["OPENAI_API_KEY"]
    app = await open_app()
    run = (await app.run(plan(EACH), [f"my key is {key}"]))["workflow_id"]
    [step] = await app.transcript(run, "each[0]")
    assert (key in str(step), reply(step)) == (False, "re: my key is [redacted]")
