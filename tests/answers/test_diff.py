"""Two runs' rows, paired by key."""

import pytest

from fanfold import App, NotFound
from tests.answers.jobs import EXPECT, JOB, KEYED, analyst, erring, tickets
from tests.support import call, plan, write_app

NEWS = """
from fanfold import diff_since, workflow_tool

@workflow_tool(read_only=True)
async def news(args):
    "Count what is new."
    return (await diff_since(args["since"]))["added"]
"""


def tally(diff):
    return [diff[name] for name in ("same", "changed", "added", "removed")]


async def test_rows_that_changed_came_and_went_wherever_they_stand(app, run):
    before = await run(tickets(6))
    diff = await app.diff(before, await run(tickets(8)[:0:-1], wrong={2}, failed={3}))
    assert (tally(diff), diff["fields"], diff["differences"]) == ([3, 2, 2, 1], {"team": 1}, [])
    assert [(row["change"], row["source"]["id"], row["after_status"]) for row in diff["rows"]] == [
        *(("added", 7, "completed"), ("added", 6, "completed")),
        *(("changed", 3, "failed"), ("changed", 2, "completed"), ("removed", 0, None)),
    ]
    assert [diff["rows"][3][side]["team"] for side in ("before", "after")] == ["other", "billing"]
    assert (diff["after"]["failed"], diff["before"]["usage"]["bought_replies"]) == (1, 6)


async def test_a_key_follows_a_row_whose_content_changes(app, run):
    edited = [row | {"seen": "today"} for row in tickets(3)]
    before, after, keyed = await run(tickets(3)), await run(edited), await run(edited, KEYED)
    assert tally(await app.diff(before, after)) == [0, 0, 3, 3]
    assert tally(await app.diff(before, after, key="id")) == [3, 0, 0, 0]
    assert tally(await app.diff(before, keyed)) == [3, 0, 0, 0]


async def test_equal_rows_and_repeated_keys_pair_in_their_order(app, run):
    twice, thrice = [await run(tickets(1) * count, KEYED) for count in (2, 3)]
    diff = await app.diff(twice, thrice)
    assert (tally(diff), diff["repeated_keys"]) == ([2, 0, 1, 0], 2)


async def test_a_field_leaves_the_wording_out(app, run):
    runs = await run(tickets(4)), await run(tickets(4), wrong={0}, why="reworded")
    assert (await app.diff(*runs))["fields"] == {"why": 4, "team": 1}
    assert tally(await app.diff(*runs, fields=["team"])) == [3, 1, 0, 0]


@pytest.mark.parametrize(("fixed", "significant"), [(3, False), (12, True)])
async def test_a_gain_is_told_from_chance(app, run, fixed, significant):
    runs = await run(tickets(30), wrong=range(fixed)), await run(tickets(30), wrong={29})
    gain = (await app.diff(*runs, expect=EXPECT))["truth"]
    assert (gain["better"], gain["worse"], gain["significant"]) == (fixed, 1, significant)


async def test_it_says_how_the_specialist_differed_even_after_an_edit(app, run, model):
    before = await run(tickets(1))
    write_app(app.root, analyst("pack: 5\nagent_configuration: {reasoning_effort: low}\n"))
    async with App(app.root, env=model.env) as edited:
        job = plan(JOB["tasks"][0] | {"task": "Sort ${item.text}"})
        after = (await edited.run(job, tickets(1)))["workflow_id"]
    assert [tuple(each.values()) for each in (await app.diff(before, after))["differences"]] == [
        ("reasoning_effort", None, "low"),
        ("pack", 1, 5),
        ("task.task", "Route ${item.text}", "Sort ${item.text}"),
    ]


async def test_a_tool_sees_what_is_new_since_a_run_of_its_own_chat_only(tmp_path, model):
    model.script = erring()
    async with App(write_app(tmp_path, analyst() | {"tools/news.py": NEWS}), env=model.env) as app:
        first = (await app.run(JOB, tickets(2)))["workflow_id"]
        job = plan(*JOB["tasks"], call("news", "news", {"since": first}, depends_on=["label"]))
        assert (await app.run(job, tickets(5)))["output"]["results"]["news"] == 3
        assert (await app.run(job, tickets(5), session="s"))["runtime_status"] == "Failed"
        with pytest.raises(NotFound):
            await app.diff(first, "absent")


async def test_rows_that_a_run_did_not_get_to_are_no_changes(app, run):
    whole = await run(tickets(9))
    trial = (await app.run(JOB, tickets(9), sample=2))["workflow_id"]
    for pair in ((whole, trial), (trial, whole)):
        assert (tally(diff := await app.diff(*pair)), diff["uncompared"]) == ([2, 0, 0, 0], 7)
    strict = plan(JOB["tasks"][0] | {"execution": {"max_parallelism": 1}})
    diff = await app.diff(whole, await run(tickets(9), strict, failed={2}))
    assert (tally(diff), diff["uncompared"]) == ([2, 1, 0, 0], 6)
