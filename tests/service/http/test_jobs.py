"""A plan is started again with no coordinator, and what approving costs is known beforehand."""

import pytest

from fanfold import App
from fanfold.inputs import FailedRow, InputRows, Omissions
from tests.scripts import prompts, results
from tests.service.http.conftest import KEY, KEYS
from tests.support import MAIN, ask, call, plan, query

EACH = ask("each", "${item.text}", for_each="${input}")
SEND = call("send", "publish", {"text": "${item.result.text}"}, for_each="${each.result}")
NEXT_WEEK = {"file": ("next.csv", b"text\nnew\n")}


async def started(site, reply):
    assert reply.status_code == 202, reply.text
    return await site.app.wait(reply.json()["workflow_id"])


async def test_a_trial_becomes_one_whole_run_that_lacks_what_its_input_did(serve, model):
    site = await serve(env=KEYS | {"FANFOLD_REUSE": "true"})
    lacking = Omissions([FailedRow(0, {"path": "a"}, "file_unreadable", "a is broken")])
    rows = InputRows([{"text": f"t{n}"} for n in range(6)], lacking)
    trial = await site.app.run(plan(EACH, SEND), rows, sample=2, session="session-a", file="a.csv")
    whole = f"/agents/main/runs/{trial['workflow_id']}/whole"

    status = await started(site, await site.user.post(whole))
    assert (status["title"], status["input_file"]) == ("each → send", "a.csv")
    assert (len(results(status)["send"]), status["missing"][0]["code"]) == (7, "file_unreadable")
    assert (await site.user.post(whole)).json()["workflow_id"] == status["workflow_id"]
    assert model.count == 6
    assert (await site.client(KEY, "session-b").post(whole)).status_code == 404
    assert (await site.user.post(f"/runs/{status['workflow_id']}/whole")).status_code == 409


async def test_a_run_is_run_again_on_a_new_file_once_for_each_key(site, model):
    again = f"/runs/{await site.run(plan(EACH), [{'text': 'old'}])}/again"
    replies = [
        await site.user.post(again, files=NEXT_WEEK, headers={"idempotency-key": "k"})
        for _ in range(2)
    ]
    status = await started(site, replies[0])
    assert replies[0].json() == replies[1].json()
    assert (status["input_file"], prompts(model)) == ("next.csv", ["old", "new"])
    assert replies[0].json()["notes"][0].startswith("its first row has text")

    wrong = await site.user.post(again, files={"file": ("other.csv", b"name\nx\n")})
    assert (wrong.status_code, "has no 'text'" in wrong.text) == (400, True)
    assert (await site.user.post(again)).status_code == 400


async def test_a_job_outlives_its_run_and_is_checked_against_todays_grants(site):
    run = await site.run(plan(EACH), [{"text": "old"}])
    job = (await site.user.post(f"/runs/{run}/job", json={"name": "Weekly"})).json()["job_id"]
    assert await site.app.prune(0) == 1
    other_chat = site.client(KEY, "session-b")
    status = await started(site, await other_chat.post(f"/jobs/{job}/runs", files=NEXT_WEEK))
    assert (status["title"], status["runtime_status"]) == ("Weekly", "Completed")

    main = MAIN.format(workflows="", keys="").replace("    - agent: analyst\n", "")
    site.app.follow_edits()
    (site.app.root / "main.agent.md").write_text(main)
    site.app.take_up_edits()
    refused = await other_chat.post(f"/jobs/{job}/runs", files=NEXT_WEEK)
    assert refused.json()["problems"][0]["code"] == "workflow_agent_not_granted"

    assert (await other_chat.post(f"/jobs/{job}/delete")).status_code == 200
    assert (await other_chat.post(f"/jobs/{job}/runs", files=NEXT_WEEK)).status_code == 404


async def test_a_plans_file_is_a_workflow(site, model):
    task = EACH | {"task": "1e3 for $HOME, %PATH% and é:\n${item.text}"}
    run = await site.app.run(plan(task), [{"text": "a"}], session="session-a", title='A "b"/c')
    file = await site.user.get(f"/runs/{run['workflow_id']}/workflow")
    assert file.headers["content-disposition"] == 'attachment; filename="a-b-c.json"'
    (site.app.root / "workflows").mkdir()
    (site.app.root / "workflows/a-b-c.json").write_bytes(file.content)
    async with App(site.app.root, env=model.env | {"HOME": "/home"}) as app:
        assert results(await app.run("a-b-c", [{"text": "a"}])) == results(run)


async def test_a_plan_that_would_not_read_the_new_file_is_refused(site):
    first = await site.run(plan(EACH), [{"text": "old"}])
    reading = plan(ask("sum", f"${{input}} ${{runs.{first}.each.result}}"))
    for tasks, told in ((reading, "reads an earlier run"), (plan(ask("a", "b")), "no input")):
        reply = await site.user.post(f"/runs/{await site.run(tasks, 'x')}/again", files=NEXT_WEEK)
        assert (reply.status_code, told in reply.text) == (409, True)


async def test_approving_is_priced_from_the_answers_so_far(site, model):
    model.script = lambda request: "word " * 160 if "reply" in request.prompt else request.prompt
    urgent = query("urgent", "SELECT source.text FROM r WHERE index < 40", r="${each.result}")
    after = {"depends_on": ["gate"]}
    tasks = plan(
        EACH,
        {"id": "gate", "type": "approval", "prompt": "Go?", "depends_on": ["each"]},
        urgent | after,
        ask("reply", "reply to ${item.text}", for_each="${urgent.result}"),
        SEND | after | {"when": {"ref": "${index}", "operator": "less_than", "value": 7}},
        ask("digest", "${items}", reduce="${reply.result}"),
    )
    run = await site.run(tasks, [{"text": f"ticket {n}"} for n in range(50)])
    [question] = await site.app.pending(run)
    told = await site.get(f"/runs/{run}/requests/{question.request_id}/cost")
    assert told["specialist_calls"] == {"least": 41, "most": None}
    assert (told["tool_calls"], told["unpriced"]) == ({"least": 7, "most": 7}, ["digest"])

    await site.app.respond(run, question.request_id, {"approved": True})
    costs = {task["id"]: task["usage"]["cost"] for task in (await site.app.wait(run))["tasks"]}
    assert told["cost"] == pytest.approx(costs["reply"], rel=0.15)
