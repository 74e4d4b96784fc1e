import json

import pytest

from fanfold import App, limits
from fanfold.errors import Invalid
from fanfold.service.background.loops import background
from fanfold.service.triggers import queues, set_aside
from fanfold.service.triggers.firing import fire
from fanfold.service.triggers.http_answers import answer_http
from tests.scripts import published
from tests.service.helpers import DELIVER
from tests.support import ask, plan, specialist, until, write_app

NEEDS_N = {"input_schema": {"type": "object", "required": ["n"]}}
QUEUE = "queue_trigger, args: {queue_name: jobs}"
HTTP = "http_trigger, args: {route: go}"


def files(trigger, saved=DELIVER, workflow="job", slug="door"):
    keys = f"trigger:\n  {{type: {trigger},\n  workflow: {workflow}}}\n"
    return {f"{slug}.agent.md": specialist(slug, keys), "workflows/job.json": json.dumps(saved)}


@pytest.mark.parametrize(
    ("trigger", "field"),
    [
        (QUEUE, "n"),
        ("timer_trigger, args: {schedule: 0 0 1 1 *, run_on_startup: true}", "schedule"),
    ],
)
async def test_an_event_runs_the_plan_on_a_machine_without_a_model(tmp_path, trigger, field):
    async with App(write_app(tmp_path, files(trigger)), env={}) as app, background(app):
        if trigger == QUEUE:
            await queues.send(app, "jobs", b'{"n": 1}')
        (delivery,) = await until(lambda: published(app))
        (run,) = await app.runs()
    assert field in delivery["got"]
    assert (run["agent"], run["workflow"]) == ("main", "job")


async def test_each_trigger_gets_one_run_from_an_event_that_is_delivered_again(open_app):
    other = files("queue_trigger, args: {queue_name: more}", slug="other")
    app = await open_app(files(QUEUE) | other)
    started = [await fire(app, slug, {}, key="tick") for slug in ("door", "other") * 2]
    assert started[:2] == started[2:] and len(await app.runs()) == 2


async def test_an_event_with_a_body_of_its_own_is_the_input_as_a_whole(open_app):
    app, mail = await open_app(files("connector_trigger")), {"subject": "Hi", "body": "Text"}
    await app.wait(*await fire(app, "door", mail, key=None))
    assert published(app)[0]["got"] == mail


@pytest.mark.parametrize(("body", "cause"), [(b'{"m": 1}', "'n'"), (b'{"n": 1,', "body.json:1")])
async def test_a_refused_input_is_set_aside_at_once_with_its_cause(open_app, body, cause):
    app = await open_app(files(QUEUE, DELIVER | NEEDS_N))
    async with background(app):
        await queues.send(app, "jobs", body)
        (message,) = await until(lambda: set_aside.listed(app))
    assert (message["error_code"], message["dequeue_count"]) == ("trigger_input_refused", 1)
    assert cause in message["error"] and not await app.runs()


async def test_http_gets_the_id_of_a_run_in_its_session_or_the_reason(open_app, model, monkeypatch):
    monkeypatch.setattr(limits, "ACTIVE_RUNS", 1)
    waits = plan({"id": "ok", "type": "approval", "prompt": "Take ${input.n}?"})
    app = await open_app(files(HTTP, waits))
    refused, started, crowded = [
        await answer_http(app, "door", body, "s") for body in (b"{}", b'{"n": 1}', b'{"n": 2}')
    ]
    (run,) = await app.runs(session="s")
    assert (refused.status, started.status, crowded.status, model.count) == (400, 202, 409, 0)
    assert json.loads(started.body) == {"workflow_id": run["workflow_id"]}
    assert "input.n" in json.loads(refused.body)["details"]


async def test_a_specialist_without_a_model_is_not_blamed_on_the_request(tmp_path):
    async with App(write_app(tmp_path, files(HTTP, plan(ask("a", "${input}")))), env={}) as app:
        assert (await answer_http(app, "door", b"hello", "s")).status == 500


def test_a_wrong_name_stops_the_start_but_a_broken_plan_is_reported_once(tmp_path):
    with pytest.raises(Invalid) as wrong:
        App(write_app(tmp_path, files(QUEUE, workflow="jobs")), env={})
    assert str(wrong.value) == (
        "door.agent.md:6: trigger.workflow: there is no saved plan 'jobs'; "
        "did you mean 'job'? [workflow_unknown]"
    )
    with pytest.raises(Invalid) as broken:
        App(write_app(tmp_path, files(QUEUE, plan(ask("a", "Hi", "outsider")))), env={})
    assert [each.path.partition(":")[0] for each in broken.value.problems] == ["workflows/job.json"]
