"""A reduce with `group_by`."""

import asyncio
from collections import Counter

from fanfold.testing import Error
from tests.orchestration.contract.test_reduce import window
from tests.scripts import CONTINUE, markers, prompts, published, refusing, results, resumed
from tests.support import ask, call, plan

ROWS = [{"id": f"<{n}>", "team": team} for n, team in enumerate("babca")]
REVIEW = ask("review", "${item.id}", for_each="${input}", execution=CONTINUE)


def by_team(**more):
    how = {"reduce": "${review.result}", "group_by": "${item.source.team}"}
    return ask("teams", "Team ${group}: ${items}", "writer", **how | more)


def of_team(model, team):
    return [prompt for prompt in prompts(model) if prompt.startswith(f"Team {team}")]


async def test_groups_come_in_order_of_first_appearance_and_can_be_reduced_again(app, model):
    model.script = window(10_000)
    overall = ask(
        "all", "${items}", reduce="${teams.result}", each="${item.group} ${item.result.text}"
    )
    status = await app.run(plan(REVIEW, by_team(), overall), ROWS)
    assert results(status)["teams"] == [
        {
            "index": n,
            "status": "completed",
            "group": team,
            "result": {"agent": "writer", "text": ids},
        }
        for n, (team, ids) in enumerate({"b": "<0> <2>", "a": "<1> <4>", "c": "<3>"}.items())
    ]
    assert prompts(model)[-1] == '[\n"b <0> <2>",\n"a <1> <4>",\n"c <3>"\n]'
    assert status["counts"]["total"] == 5 + 3 + 1


async def test_each_group_may_overflow_the_window(app, model):
    model.script = window(2000)
    rows = [{"id": f"<{n}>", "team": n % 3, "text": "x" * 200} for n in range(90)]
    status = await app.run(plan(by_team(reduce="${input}", group_by="${item.team}")), rows)
    assert {
        each["group"]: markers(each["result"]["text"]) for each in results(status)["teams"]
    } == {team: [f"<{n}>" for n in range(team, 90, 3)] for team in range(3)}
    leaves = [prompt for prompt in prompts(model) if "xxx" in prompt and len(prompt) <= 2000]
    assert set(Counter(markers("".join(leaves))).values()) == {1}


async def test_groups_run_side_by_side(app, model):
    everyone = asyncio.Barrier(3)

    async def script(request):
        await everyone.wait()
        return "ok"

    model.script = script
    status = await app.run(plan(by_team(reduce="${input}", group_by="${item.team}")), ROWS)
    assert status["runtime_status"] == "Completed"


async def test_values_that_only_look_alike_are_different_groups(app):
    grouped = by_team(reduce="${input}", group_by="${item.k}")
    status = await app.run(
        plan(grouped), [{"k": 1}, {"k": True}, {"k": "1"}, {}, {"k": None}, {"k": 1.0}]
    )
    assert [repr(each["group"]) for each in results(status)["teams"]] == [
        "1",
        "True",
        "'1'",
        "None",
    ]


async def test_a_failed_item_is_told_to_its_own_group_and_a_failed_group_to_the_next_task(
    app, model
):
    def script(request):
        return Error(400) if request.prompt == "<4>" or "Team c" in request.prompt else "ok"

    model.script = script
    overall = ask("all", "All ${items}", reduce="${teams.result}")
    status = await app.run(plan(REVIEW, by_team(execution=CONTINUE), overall), ROWS)
    assert "1 of this group's items failed" in of_team(model, "a")[0]
    assert "failed" not in of_team(model, "b")[0]
    assert "1 of 3 groups failed and are missing" in prompts(model)[-1]
    assert "1 of 5 items failed in review" in prompts(model)[-1]
    assert [(each["node_id"], each["item"]) for each in status["missing"]][1:] == [
        ("teams[2]", '{"group":"c"}')
    ]


async def test_a_group_whose_items_all_failed_is_missing_by_name(app, model):
    model.script = refusing({"<3>"})
    overall = ask("all", "${items}", reduce="${teams.result}")
    groups = results(await app.run(plan(REVIEW, by_team(), overall), ROWS))["teams"]
    assert [(each["group"], each["status"]) for each in groups][2] == ("c", "failed")
    assert """teams[2] (workflow_upstream_failed): '{"group":"c"}'""" in prompts(model)[-1]


async def test_a_resume_repeats_only_the_group_that_changed(app, model):
    bad = {"<0>"}
    model.script = refusing(bad)
    send = call(
        "send",
        "publish",
        {"to": "${item.group}", "text": "${item.result.text}"},
        for_each="${teams.result}",
    )
    status = await app.run(plan(REVIEW, by_team(), send), ROWS)
    bad.clear()
    before = model.count
    status = await resumed(app, status)
    assert [prompt[:6] for prompt in prompts(model)[before:]] == ["<0>", "Team b"]
    assert Counter(each["to"] for each in published(app)) == {"a": 1, "b": 2, "c": 1}


async def test_a_group_that_a_resume_moves_is_not_sent_again(app, model):
    bad = {"<0>"}
    model.script = refusing(bad)
    label = call("label", "echo", {"value": "${item.source.team}"}, for_each="${review.result}")
    teams = by_team(reduce="${label.result}", group_by="${item.result}")
    send = call("send", "publish", {"to": "${item.group}"}, for_each="${teams.result}")
    status = await app.run(plan(REVIEW, label, teams, send), ROWS)
    bad.clear()
    orders = [results(each)["teams"] for each in (status, await resumed(app, status))]
    assert ["".join(group["group"] for group in each) for each in orders] == ["abc", "bac"]
    assert len(published(app)) == 3


async def test_a_failed_group_fails_the_run_and_only_it_is_resumed(app, model):
    model.script = lambda request: Error(400) if "Team a" in request.prompt else "ok"
    status = await app.run(plan(REVIEW, by_team()), ROWS)
    assert (status["runtime_status"], status["error"]["node_id"]) == ("Failed", "teams[1]")
    model.script = lambda _: "ok"
    assert (await resumed(app, status))["counts"]["completed"] == 8
    assert [len(of_team(model, team)) for team in "abc"] == [2, 1, 1]


async def test_too_many_groups_fail_the_run_before_any_call(open_app, model):
    app = await open_app(max_nodes=2)
    status = await app.run(plan(by_team(reduce="${input}", group_by="${item.team}")), ROWS)
    assert (status["error"]["code"], model.count) == ("workflow_node_limit_exceeded", 0)
