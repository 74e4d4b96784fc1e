"""`repeat`, on every engine and store."""

import json

import pytest

from fanfold import Invalid
from fanfold.testing import Error
from tests.scripts import holding, prompts, refusing, results, resumed
from tests.support import ask, call, plan, query, until


def loop(*tasks, stop_at=None, max_rounds=4, **more):
    done = stop_at and {"ref": "${count.result.0.n}", "operator": "at_least", "value": stop_at}
    fields = {"max_rounds": max_rounds, "until": done, "tasks": list(tasks), **more}
    return {"id": "hunt", "type": "repeat", **fields}


COUNT = query("count", "SELECT count(*) + 1 AS n FROM r", r="${rounds}")
FIND = ask("find", "round ${count.result.0.n}")
AFTER = ask("after", "${hunt.result.0.text}", "writer")


def graph(status):
    return {task["id"]: task["needs"] for task in status["tasks"]}


async def test_it_ends_when_its_condition_holds_and_shows_only_the_rounds_that_ran(app, model):
    status = await app.run(plan(loop(COUNT, FIND, stop_at=2), AFTER))
    assert [each["text"] for each in results(status)["hunt"]] == ["re: round 1", "re: round 2"]
    assert prompts(model) == ["round 1", "round 2", "re: round 1"]
    assert graph(status) == {
        "count-round-1": [],
        "find-round-1": ["count-round-1"],
        "count-round-2": ["count-round-1", "find-round-1"],
        "find-round-2": ["count-round-2", "count-round-1", "find-round-1"],
        "hunt": ["count-round-2", "find-round-2"],
        "after": ["hunt"],
    }
    assert (list(results(status)), status["counts"]["total"]) == (list(graph(status)), 6)
    assert status["tasks"][4]["rounds"] == {"begun": 2, "max_rounds": 4, "ran_out": False}


@pytest.mark.parametrize("stop_at", [9, 2, None])
async def test_running_out_of_rounds_is_said_to_later_specialists(app, model, stop_at):
    each = ask("each", "${item.text}", for_each="${hunt.result}")
    status = await app.run(plan(loop(COUNT, FIND, stop_at=stop_at, max_rounds=2), AFTER, each))
    told = ["reached its limit of 2 rounds" in prompt for prompt in prompts(model)[2:]]
    assert [*told, status["tasks"][4]["rounds"]["ran_out"]] == [stop_at == 9] * 4


@pytest.mark.durability
async def test_a_resume_goes_on_in_its_round(open_app, model):
    app, model.script = await open_app(), holding(held := {"round 2"})
    run = await app.start(plan(loop(COUNT, FIND, stop_at=3)))
    await until(lambda: model.count == 2)
    assert "find-round-3" not in graph(await app.status(run))
    await app.cancel(run)
    await app.close()
    held.clear()
    status = await resumed(await open_app(), {"workflow_id": run})
    assert (len(results(status)["hunt"]), prompts(model)[2:]) == (3, ["round 2", "round 3"])


@pytest.mark.parametrize("width", [3, 260])
async def test_a_round_may_map_an_earlier_map_and_one_that_is_not_run_has_no_items(app, width):
    outer = call("outer", "echo", {"value": "${item}"}, for_each="${input}")
    inner = call("inner", "echo", {"value": "${item.source}"}, for_each="${outer.result}")
    last = call("last", "echo", {"value": "${item.result}"}, for_each="${inner.result}")
    status = await app.run(
        plan(outer, loop(COUNT, inner, last, stop_at=1, max_rounds=2)), [*range(width)]
    )
    [entries] = results(status)["hunt"]
    assert [entry["result"] for entry in entries] == list(range(width))
    assert status["counts"] | {"total": 3 * width + 2, "skipped": 0} == status["counts"]


async def test_a_person_sends_a_draft_back_until_it_is_good(app, model):
    schema = {"type": "object", "properties": {"good": {"type": "boolean"}}, "required": ["good"]}
    judge = {"id": "judge", "type": "approval", "prompt": "${draft.result.text}"}
    done = {"ref": "${judge.result.good}", "operator": "equals", "value": True}
    redo = loop(ask("draft", "Draft: ${rounds}"), judge | {"response_schema": schema}, until=done)
    run = await app.start(plan(redo, call("out", "publish", {"all": "${hunt.result}"})))
    for good in (False, True):
        [question] = await until(lambda: app.pending(run))
        await app.respond(run, question.request_id, {"approved": True, "good": good})
    assert (await app.wait(run))["runtime_status"] == "Completed"
    assert prompts(model) == ["Draft: []", 'Draft: [{"approved": true, "good": false}]']
    assert len(json.loads((app.root / "published.jsonl").read_text())["all"]) == 2


async def test_a_failure_in_a_round_is_told_to_what_follows_and_fixed_by_a_resume(app, model):
    model.script = refusing(bad := {"b"})
    each = ask("each", "${item}", for_each=["a", "b"], execution={"continue_on_error": True})
    status = await app.run(plan(loop(each, max_rounds=2), ask("after", "${hunt.result.0.0.index}")))
    assert [each["node_id"] for each in status["missing"]] == ["each-round-1[1]", "each-round-2[1]"]
    assert "failed in each-round-2" in prompts(model)[-1]
    bad.clear()
    assert not (await resumed(app, status))["partial"]


MORE = {"type": "object", "properties": {"more": {"type": "boolean"}}}
NO_MORE = {"ref": "${find.result.data.more}", "operator": "equals", "value": False}


async def test_a_tolerated_failure_does_not_meet_the_condition(app, model):
    answers = iter([Error(400), {"more": False}])
    model.script = lambda request: next(answers)
    find = ask("find", "Go.", response_schema=MORE, execution={"continue_on_error": True})
    status = await app.run(plan(loop(find, until=NO_MORE)))
    assert (status["runtime_status"], status["partial"], model.count) == ("Completed", True, 2)


async def test_reading_into_a_failed_task_blames_it_and_a_resume_mends_it(app, model):
    model.script = refusing(bad := {"Go."})
    find = ask("find", "Go.", execution={"continue_on_error": True})
    status = await app.run(plan(find, ask("after", "${find.result.text}")))
    assert status["error"]["code"] == "workflow_dependency_failed"
    bad.clear()
    assert results(await resumed(app, status))["after"]["text"] == "Go."


async def test_a_reduce_and_a_table_take_each_rounds_answer(app, model):
    model.script = lambda request: "ok" if "Sum" in request.prompt else {"more": True}
    job = loop(ask("find", "Go.", response_schema=MORE), max_rounds=2)
    status = await app.run(plan(job, ask("all", "Sum ${items}", reduce="${hunt.result}")))
    assert prompts(model)[-1] == 'Sum [\n{"more": true},\n{"more": true}\n]'
    rows = await app.results(status["workflow_id"], "hunt")
    assert [row.result for row in rows] == [{"more": True}] * 2


async def test_a_maps_id_means_its_last_round_to_a_score(app, model):
    model.script = lambda request: {"more": request.prompt == "2"}
    each = ask("each", "${count.result.0.n}", for_each="${input}", response_schema=MORE)
    status = await app.run(plan(loop(COUNT, each, stop_at=2)), [{"truth": True}])
    assert (await app.score(status["workflow_id"], expect={"more": "truth"}))["right"] == 1


async def test_a_skipped_loop_shows_no_round(app, model):
    never = {"ref": "${input}", "operator": "equals", "value": "go"}
    status = await app.run(plan(loop(ask("find", "Go."), when=never)), "stay")
    assert (results(status), model.count) == ({"hunt": None}, 0)


async def test_a_trial_stops_before_a_tool_that_acts_in_a_round(app, model):
    job = plan(loop(ask("find", "Go."), call("out", "publish", {"it": "${find.result.text}"})))
    status = await app.run(job, sample=2)
    assert (status["runtime_status"], model.count) == ("Completed", 1)
    assert (status["trial"]["untried"], (app.root / "published.jsonl").exists()) == (
        ["out-round-1", "hunt"],
        False,
    )


@pytest.mark.parametrize(
    ("tasks", "message"),
    [
        (
            [loop(ask("find", "Go.", "outsider"))],
            r"^tasks\[0\].tasks\[0\].agent: 'outsider'[^\n]*$",
        ),
        ([loop(ask("find", "Go.")), ask("a", "${find.result.text}")], "'find' is inside a repeat"),
        ([ask("a", "${rounds}")], "exists only in a repeat"),
        ([loop(ask("find", "${rounds.0.txet}"))], "did you mean 'text'"),
        (
            [loop(ask("find", "Go."), stop_at=1)],
            r"tasks\[0\].until.ref: no task has the id 'count'",
        ),
        ([loop(ask("find", "${hunt.result}"))], r"each other: \w+ -> \w+ -> \w+; remove"),
        ([loop(ask("find", "${rounds.0.text}"))], r"\${rounds.0.text} has no value in the first"),
        (
            [
                loop(
                    {"id": "ok", "type": "approval", "prompt": "Good?"},
                    until=NO_MORE | {"ref": "${ok.result.approved}"},
                )
            ],
            "could never loop",
        ),
        ([loop(loop(ask("find", "Go.")) | {"id": "inner"})], "a loop cannot hold a loop"),
        ([loop(ask("find", "Go."), max_rounds=None)], "max_rounds: is required"),
        ([loop()], "must list the tasks of one round"),
        ([loop(ask("a", "Go.")), ask("a-round-2", "Go.")], "names one of its own nodes"),
        ([loop(*(ask(f"t{n}", "Go.") for n in range(50)), max_rounds=50)], "make 2,501 tasks"),
    ],
)
async def test_it_is_checked_whole_before_it_runs(app, tasks, message):
    with pytest.raises(Invalid, match=message):
        await app.run(plan(*tasks))
