import asyncio
import json

import pytest

from fanfold import limits
from fanfold.errors import Conflict, Failure, Invalid, NotFound
from fanfold.service.chat.coordinator import Coordinator
from fanfold.testing import Call, Error
from tests.scripts import published
from tests.service.helpers import DELIVER, MAP, ONE, coordinates, planner
from tests.support import ask, call, plan, until


def rows(count):
    return {"rows": [{"n": n, "title": f"row {n}"} for n in range(count)]}


def said(request):
    return [m["content"] for m in request.body["messages"] if m["role"] in ("user", "assistant")]


async def start(app, prompt="go", session="s", **more):
    answer = await Coordinator(app).chat("main", session, prompt, **more)
    return json.loads(answer["response"])["workflow_id"]


async def use(app, model, tool, session="s", **arguments):
    """What the model is told when it calls one tool."""
    before = model.script

    def script(request):
        if not coordinates(request):
            return before(request)
        return request.tool_results[-1] if request.tool_results else Call(tool, arguments)

    model.script = script
    return json.loads((await Coordinator(app).chat("main", session, "do it"))["response"])


async def test_a_turn_starts_a_run_and_reports_its_tool_calls(open_app, model):
    app, model.script, events = await open_app(), planner(ONE), []
    answer = await Coordinator(app).chat("main", "s", "go", on_event=events.append)

    assert answer.keys() == {"session_id", "response", "model", "tool_calls", "usage"}
    assert [each["tool_name"] for each in answer["tool_calls"]] == ["start_workflow"]
    assert [event["type"] for event in events][:3] == ["tool_start", "tool_end", "delta"]
    assert len([name for name in model.requests[0].tools if "workflow" in name]) == 6
    status = await app.wait(json.loads(answer["response"])["workflow_id"])
    assert status["output"]["results"] == {"a": {"agent": "analyst", "text": "re: hello"}}
    assert status["coordinator_usage"] == answer["usage"]
    assert answer["usage"]["total_tokens"] > status["usage"]["total_tokens"] > 0


async def test_an_agent_without_workflows_has_no_workflow_tools_and_reads_its_attachment(
    open_app, model
):
    await Coordinator(await open_app()).chat("analyst", "s", "look", input=rows(300))
    assert model.requests[0].tools == []
    assert "row 299" in model.requests[0].prompt


async def test_every_problem_of_a_plan_reaches_the_model_at_once(open_app, model):
    app = await open_app()
    bad = plan(ask("a", "${nowhere.result}", "outsider"), call("b", "ehco"))
    told = await use(app, model, "start_workflow", **bad)
    assert all(word in told["error"] for word in ("outsider", "nowhere", "did you mean 'echo'"))
    assert await app.runs() == []


async def test_a_model_that_never_repairs_its_plan_is_stopped(open_app, model):
    model.script = lambda _: Call("start_workflow", plan(call("a", "absent")))
    with pytest.raises(Failure, match="absent") as failure:
        await Coordinator(await open_app()).chat("main", "s", "go")
    assert (failure.value.code, model.count) == ("workflow_plan_refused", 6)


async def test_the_prompt_for_ten_thousand_items_is_as_short_as_for_three(open_app, model):
    coordinator = Coordinator(await open_app())
    await coordinator.chat("main", "few", "go", input=rows(3))
    await coordinator.chat("main", "many", "go", input=rows(10_000))
    few, many = (request.prompt for request in model.requests)
    assert len(many) < len(few) + 100
    assert '{"rows": [10000 x {"n": number, "title": string}]}' in many


@pytest.mark.parametrize(
    "input",
    [
        "長" * 100_000,
        {f"key{n}" * 50: "x" * 500 for n in range(5_000)},
        [[[[["x" * 300] * 6] * 6] * 6] * 6] * 6,
        [{"a": 1}, {"b": None}, [], 3] * 2_000,
    ],
    ids=["text", "wide", "deep", "mixed"],
)
async def test_a_preview_is_bounded_whatever_the_input(open_app, model, input):
    await Coordinator(await open_app()).chat("main", "s", "go", input=input)
    assert len(model.requests[0].prompt.encode()) < 7_000


async def test_an_attachment_lasts_until_the_next_and_goes_with_its_chat(open_app, model):
    app = await open_app()
    await Coordinator(app).chat("main", "s", "old", input=["old"])
    await Coordinator(app).chat("main", "s", "new", input=["new"])
    await app.close()

    app, model.script = await open_app(), planner(DELIVER)
    await app.wait(await start(app))
    assert [each["got"] for each in published(app)] == [["new"]]
    assert "needs an input" in (await Coordinator(app).chat("main", "other", "go"))["response"]

    name = (await app.store.chats.last("main", "s", 10))[0].attachment
    assert await app.store.chats.attachment("main", "s", name)
    await app.prune(0)
    assert await app.store.chats.attachment("main", "s", name) is None


async def test_the_model_sees_only_the_reduced_result(open_app, model):
    app = await open_app()
    model.script = planner(MAP, lambda r: "the digest" if "merge" in r.prompt else "a detail")
    await app.wait(run_id := await start(app, input=rows(20)))
    told = await use(app, model, "get_workflow_status", workflow_id=run_id)
    assert told["output"]["results"] == {"digest": {"agent": "writer", "text": "the digest"}}
    assert "a detail" not in json.dumps(told)


@pytest.mark.parametrize("tasks", [1, 300])
async def test_large_results_are_shown_in_part_and_said_to_be(open_app, model, tasks):
    app = await open_app()
    echoes = plan(*(call(f"t{n}", "echo", {"value": "${input}"}) for n in range(tasks)))
    run_id = await app.start(echoes, "begins " + "x" * (300_000 // tasks), session="s")
    await app.wait(run_id)
    told = json.dumps(await use(app, model, "get_workflow_status", workflow_id=run_id))
    assert "begins" in told and "omitted" in told
    assert len(told) < 2 * limits.SHOWN_BYTES


@pytest.mark.parametrize(
    "tool", ["get_workflow_status", "cancel_workflow", "terminate_workflow", "resume_workflow"]
)
async def test_another_sessions_run_does_not_exist(open_app, model, tool):
    app = await open_app()
    waits = plan({"id": "w", "type": "wait", "duration": "PT1H"})
    for owner in ("other", None):
        run_id = await app.start(waits, session=owner)
        assert (await use(app, model, tool, workflow_id=run_id))["status"] == 404
        assert (await app.find(run_id)).active
    assert await use(app, model, "list_workflows") == {"workflows": []}


async def test_the_model_cancels_resumes_and_terminates_but_raises_no_budget(open_app, model):
    app = await open_app(max_tokens=500)
    run_id = await app.start(plan({"id": "w", "type": "wait", "duration": "PT1H"}), session="s")
    run = {"workflow_id": run_id}

    assert (await use(app, model, "cancel_workflow", **run))["cancel_requested"]
    assert "error" in await use(app, model, "resume_workflow", **run, max_tokens=10**9)
    assert (await use(app, model, "resume_workflow", **run))["resumed"]
    assert (await app.find(run_id)).allowance.tokens == 500
    assert (await use(app, model, "terminate_workflow", **run))["terminated"]
    assert (await use(app, model, "resume_workflow", **run))["status"] == 409


async def test_history_survives_a_restart_and_remembers_the_runs(open_app, model):
    app = await open_app()
    model.script = lambda r: "Begun." if r.tool_results else Call("start_workflow", DELIVER)
    await Coordinator(app).chat("main", "s", "go", input=[1])
    (run,) = await app.runs()
    await app.close()

    coordinator, model.script = Coordinator(await open_app()), lambda _: "Yes."
    assert (await coordinator.history("main", "s"))["messages"] == [
        {"role": "user", "text": "go"},
        {"role": "assistant", "text": "Begun.", "runs": [run["workflow_id"]]},
    ]
    await coordinator.chat("main", "s", "Remember?")
    assert run["workflow_id"] in said(model.requests[-1])[0]


async def test_a_failed_turn_is_remembered_only_if_it_started_a_run(open_app, model):
    coordinator = Coordinator(await open_app())
    model.script = lambda _: Error(500, "private detail")
    with pytest.raises(Failure) as failure:
        await coordinator.chat("main", "s", "first")
    assert "private" not in str(failure.value)

    model.script = lambda r: Error(500) if r.tool_results else Call("start_workflow", DELIVER)
    with pytest.raises(Failure):
        await coordinator.chat("main", "s", "second", input=1)
    messages = (await coordinator.history("main", "s"))["messages"]
    assert [message["text"] for message in messages[::2]] == ["second"]


@pytest.mark.parametrize("known", [True, False], ids=["configured", "unknown"])
async def test_history_stays_within_the_models_window(open_app, model, known):
    config = "model: small\n" + "models: {small: {max_input_tokens: 4000}}" * known
    coordinator = Coordinator(await open_app({"agents.config.yaml": config}))
    too_long = Error(400, code="context_length_exceeded")
    model.script = lambda r: too_long if len("".join(said(r))) > 12_000 else "ok"
    for turn in range(12):
        await coordinator.chat("analyst", "s", f"turn {turn} " + "x" * 2_000)

    assert said(model.requests[-1])[-3].startswith("turn 10")
    assert model.requests[-1].body["messages"][1]["role"] == "user"
    assert (model.count == 12) == known


async def test_concurrent_turns_of_one_session_take_turns(open_app, model):
    app = await open_app()
    await asyncio.gather(*(Coordinator(app).chat("main", "s", f"m{n}") for n in range(5)))
    texts = [each["text"] for each in (await Coordinator(app).history("main", "s"))["messages"]]
    assert texts == [text for n in range(5) for text in (f"m{n}", f"re: m{n}")]
    assert said(model.requests[-1]) == texts[:-1]


async def test_history_says_when_it_is_cut(open_app, monkeypatch):
    monkeypatch.setattr(limits, "HISTORY_MESSAGES", 2)
    coordinator = Coordinator(await open_app())
    for prompt in "ab":
        await coordinator.chat("main", "s", prompt)
    history = await coordinator.history("main", "s")
    assert history["truncated"] and history["messages"][0]["text"] == "b"


async def test_an_attachment_outlasts_the_messages_that_are_read_back(open_app, model, monkeypatch):
    monkeypatch.setattr(limits, "HISTORY_MESSAGES", 2)
    app = await open_app()
    await Coordinator(app).chat("main", "s", "first", input=["kept"])
    for prompt in "ab":
        await Coordinator(app).chat("main", "s", prompt)
    assert '["kept"]' in said(model.requests[-1])[0]

    model.script = planner(DELIVER)
    await app.wait(await start(app))
    assert [each["got"] for each in published(app)] == [["kept"]]


async def test_a_message_sent_again_with_its_key_takes_one_turn(open_app, model):
    app, model.script = await open_app(), planner(DELIVER)
    runs = await asyncio.gather(*(start(app, key="k", input=1) for _ in range(3)))
    assert (len(set(runs)), model.count) == (1, 2)
    assert await start(app, session="other", key="k", input=1) not in runs
    for other in ({"prompt": "more", "input": 1}, {"input": 2}):
        with pytest.raises(Conflict, match="another message"):
            await start(app, key="k", **other)


async def test_two_processes_that_take_one_turn_start_its_runs_once(open_app, model):
    first, second = await open_app(), await open_app()

    async def script(request):
        while model.count < 2:
            await asyncio.sleep(0.01)
        plans = [plan(call(f"t{request.number}_{n}", "echo")) for n in range(2)]
        return "Begun." if request.tool_results else [Call("start_workflow", p) for p in plans]

    model.script = script
    await asyncio.gather(
        *(Coordinator(a).chat("main", "s", "go", key="k") for a in (first, second))
    )
    assert len(await first.runs()) == 2


async def test_a_stopped_turn_keeps_the_run_that_it_started(open_app, model):
    app = await open_app()
    waits = Call("start_workflow", plan({"id": "w", "type": "wait", "duration": "PT1H"}))
    model.script = lambda request: asyncio.sleep(60) if request.tool_results else waits
    turns = [asyncio.create_task(Coordinator(app).chat("main", "s", each)) for each in "ab"]
    await until(lambda: model.count == 2)
    assert (app.turns.stop("main", "other"), app.turns.stop("main", "s")) == (0, 2)
    for turn in turns:
        with pytest.raises(Conflict, match="stopped"):
            await turn
    history = await Coordinator(app).history("main", "s")
    (run_id,) = history["messages"][-1]["runs"]
    assert (await app.find(run_id)).active and "pending" not in history


async def test_bad_turns_are_refused_before_any_model_call(open_app, model):
    coordinator = Coordinator(await open_app())
    with pytest.raises(NotFound, match="did you mean 'main'"):
        await coordinator.chat("mian", "s", "hello")
    for prompt in (" \n", "x" * (limits.PROMPT_BYTES + 1), "half \ud83d"):
        with pytest.raises(Invalid, match="prompt"):
            await coordinator.chat("main", "s", prompt)
    assert model.count == 0
