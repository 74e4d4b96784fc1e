import pytest

from fanfold import Conflict, Invalid, NotFound
from tests.scripts import CONTINUE, published, reached, refusing, results
from tests.support import ask, call, plan, until


def approval(id, **more):
    return {"id": id, "type": "approval", "prompt": f"{id}?", **more}


GATED = plan(approval("gate"), call("out", "publish", depends_on=["gate"]))


async def asked(app, run, count=1):
    async def enough():
        return requests if len(requests := await app.pending(run)) == count else None

    return await until(enough)


async def test_answers_given_in_reverse_reach_their_own_nodes(app):
    run = await app.start(plan(approval("a"), approval("b"), approval("c")))
    for request in reversed(await asked(app, run, 3)):
        await app.respond(run, request.request_id, {"approved": True, "comment": request.prompt})
    answers = results(await app.wait(run))
    assert {task: answer["comment"] for task, answer in answers.items()} == {
        "a": "a?",
        "b": "b?",
        "c": "c?",
    }


async def test_an_answer_needs_its_id_fits_its_schema_and_counts_once(app):
    run = await app.start(GATED)
    [request] = await asked(app, run)
    with pytest.raises(NotFound):
        await app.respond(run, "guess", {"approved": True})
    with pytest.raises(Invalid, match=r"response\.approved"):
        await app.respond(run, request.request_id, {"approved": "false"})
    await app.respond(run, request.request_id, {"approved": True})
    with pytest.raises(Conflict, match="already been answered"):
        await app.respond(run, request.request_id, {"approved": False})
    assert (await app.wait(run))["runtime_status"] == "Completed"
    assert len(published(app)) == 1


async def test_a_refusal_publishes_nothing_and_a_resume_asks_again(app):
    run = await app.start(GATED)
    [first] = await asked(app, run)
    await app.respond(run, first.request_id, {"approved": False})
    assert (await app.wait(run))["error"]["code"] == "workflow_approval_refused"
    await app.resume(run)
    [second] = await asked(app, run)
    assert second.request_id != first.request_id
    assert published(app) == []


@pytest.mark.durability
async def test_silence_is_not_consent(app):
    gate = approval("gate", timeout="PT0.1S")
    status = await app.run(plan(gate, call("out", "publish", depends_on=["gate"])))
    assert (status["error"]["code"], published(app)) == ("workflow_approval_timeout", [])


@pytest.mark.durability
async def test_a_question_survives_a_restart(open_app, model):
    app = await open_app()
    run = await app.start(
        plan(
            ask("a", "a"),
            approval("b"),
            call("both", "echo", {"value": ["${a.result.text}", "${b.result}"]}),
        )
    )
    [request] = await asked(app, run)
    await until(lambda: reached(app, run, completed=1))
    await app.close()
    app = await open_app()
    await app.respond(run, request.request_id, {"approved": True})
    assert results(await app.wait(run))["both"] == ["re: a", {"approved": True}]
    assert model.count == 1


async def test_consent_to_a_partial_report_is_not_consent_to_the_next(app, model):
    model.script = refusing(bad := {"1"})
    each = ask("each", "${item}", for_each=[0, 1], execution=CONTINUE)
    run = await app.start(plan(each, approval("gate", depends_on=["each"]), GATED["tasks"][1]))
    await app.respond(run, (await asked(app, run))[0].request_id, {"approved": True})
    assert (await app.wait(run))["partial"]
    bad.clear()
    await app.resume(run)
    await asked(app, run)
    assert len(published(app)) == 1


DECISION = {
    "type": "object",
    "properties": {"decision": {"enum": ["send", "do_not_send"]}},
    "required": ["decision"],
    "additionalProperties": False,
}
CHOSEN = {"text": "${gate.result.decision}"}
IF_SENT = {"ref": "${gate.result.decision}", "operator": "equals", "value": "send"}


async def waiting_at(app, schema, args=None, **more):
    """A run whose tool waits for an approval, and the id of its request."""
    out = call("out", "publish", args, depends_on=["gate"], **more)
    run = await app.start(plan(approval("gate", response_schema=schema), out))
    return run, (await asked(app, run))[0].request_id


@pytest.mark.parametrize(
    ("schema", "more", "no"),
    [
        (None, {}, False),
        ({"type": "boolean"}, {}, False),
        (DECISION, {"args": CHOSEN}, {"approved": False}),
        (DECISION, {"when": IF_SENT}, {"approved": False, "decision": "send"}),
    ],
)
async def test_every_approval_can_be_refused_whatever_its_schema(app, schema, more, no):
    run, request = await waiting_at(app, schema, **more)
    await app.respond(run, request, no)
    assert (await app.wait(run))["error"]["code"] == "workflow_approval_refused"
    assert published(app) == []


async def test_an_answer_that_says_neither_yes_nor_no_leaves_the_question_open(app):
    run, request = await waiting_at(app, DECISION, CHOSEN)
    with pytest.raises(Invalid, match='"approved": true'):
        await app.respond(run, request, {"decision": "do_not_send"})
    [question] = await app.pending(run)
    assert question.response_schema["required"] == ["approved", "decision"]

    await app.respond(run, request, yes := {"approved": True, "decision": "send"})
    assert results(await app.wait(run))["gate"] == yes
    assert [each["text"] for each in published(app)] == ["send"]


@pytest.mark.parametrize(("decision", "sent"), [("send", 1), ("do_not_send", 0)])
async def test_conditions_decide_where_every_waiting_task_has_one(app, decision, sent):
    run, request = await waiting_at(app, DECISION, when=IF_SENT)
    await app.respond(run, request, {"decision": decision})
    assert (await app.wait(run))["runtime_status"] == "Completed"
    assert len(published(app)) == sent


async def test_a_boolean_schemas_result_stays_a_boolean(app):
    run, request = await waiting_at(app, {"type": "boolean"})
    await app.respond(run, request, {"approved": True})
    assert results(await app.wait(run)) == {"gate": True, "out": "published"}


async def test_a_tool_behind_a_skipped_task_does_not_run_without_a_yes(app):
    schema = {"properties": {"decision": {"enum": ["send", "do_not_send"]}}}
    tasks = plan(
        approval("gate", response_schema=schema),
        call("prepare", "echo", when=IF_SENT),
        call("send", "publish", depends_on=["prepare"]),
    )
    run = await app.start(tasks)
    [question] = await until(lambda: app.pending(run))
    with pytest.raises(Invalid, match='"approved": true'):
        await app.respond(run, question.request_id, {"decision": "do_not_send"})
    await app.respond(run, question.request_id, False)
    assert ((await app.wait(run))["runtime_status"], published(app)) == ("Failed", [])


def guarded(name, **more):
    return approval(name, **more), call(f"send_{name}", "publish", {"to": name}, depends_on=[name])


async def answer(app, run, name, response):
    async def request():
        return next((each for each in await app.pending(run) if each.node_id == name), None)

    await app.respond(run, (found := await until(request)).request_id, response)
    return found.request_id


async def not_approved(app, run):
    return (await app.progress(run))["not_approved"]


@pytest.mark.durability
async def test_a_refusal_stops_only_what_depends_on_it(app):
    later = call("log", "publish", {"to": "log"}, depends_on=["send_a", "send_b"])
    run = await app.start(plan(*guarded("a"), *guarded("b"), later))
    await asked(app, run, 2)
    await answer(app, run, "a", False)
    assert await until(lambda: not_approved(app, run)) == [
        {"node_id": "a", "code": "workflow_approval_refused", "stops": ["send_a", "log"]}
    ]
    await answer(app, run, "b", {"approved": True})
    status = await app.wait(run)
    assert (status["runtime_status"], status["error"]["node_id"]) == ("Failed", "a")
    assert [each["to"] for each in published(app)] == ["b"]

    await app.resume(run)
    await answer(app, run, "a", {"approved": True})
    assert (await app.wait(run))["not_approved"] == []
    assert [each["to"] for each in published(app)] == ["b", "a", "log"]


async def test_an_approval_that_times_out_leaves_the_others_open(app):
    run = await app.start(plan(*guarded("a", timeout="PT0.1S"), *guarded("b")))
    await until(lambda: not_approved(app, run))
    await answer(app, run, "b", {"approved": True})
    assert (await app.wait(run))["error"]["code"] == "workflow_approval_timeout"
    assert [each["to"] for each in published(app)] == ["b"]


async def test_a_failure_after_a_refusal_is_the_runs_error(app):
    run = await app.start(plan(*guarded("a"), approval("b"), call("x", "fail", depends_on=["b"])))
    await answer(app, run, "a", False)
    await until(lambda: not_approved(app, run))
    await answer(app, run, "b", {"approved": True})
    status = await app.wait(run)
    assert (status["error"]["node_id"], status["not_approved"][0]["node_id"]) == ("x", "a")


@pytest.mark.parametrize(
    ("first", "told"),
    [({"approved": True}, "'a' was approved, and 'send_a' has run$"), (False, "'a' was refused$")],
)
async def test_a_late_answer_is_told_what_was_decided_and_done(app, first, told):
    run = await app.start(plan(*guarded("a")))
    request = await answer(app, run, "a", first)
    await app.wait(run)
    with pytest.raises(Conflict, match=f"^this answer was not taken.*{told}"):
        await app.respond(run, request, not first)


async def test_an_answer_after_the_deadline_is_told_so(app):
    run = await app.start(plan(*guarded("a", timeout="PT0.1S"), *guarded("b")))
    await until(lambda: not_approved(app, run))
    [node] = [each for each in await app.store.nodes.tasks(run) if each.task == "a"]
    with pytest.raises(Conflict, match="the time to answer 'a' has run out"):
        await app.respond(run, node.questions[0].request_id, {"approved": True})
