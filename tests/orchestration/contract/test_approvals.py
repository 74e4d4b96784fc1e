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


async def test_silence_is_not_consent(app):
    gate = approval("gate", timeout="PT0.1S")
    status = await app.run(plan(gate, call("out", "publish", depends_on=["gate"])))
    assert (status["error"]["code"], published(app)) == ("workflow_approval_timeout", [])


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
    "properties": {"decision": {"enum": ["go", "reject"]}},
    "required": ["decision"],
}


@pytest.mark.parametrize(
    ("schema", "no"),
    [
        (None, False),
        ({"type": "boolean"}, False),
        (DECISION, {"approved": False}),
        (DECISION, {"decision": "reject"}),
    ],
)
async def test_every_approval_can_be_refused_whatever_its_schema(app, schema, no):
    gate = approval("gate", response_schema=schema)
    run = await app.start(plan(gate, call("out", "publish", depends_on=["gate"])))
    [request] = await asked(app, run)
    assert ("Any other answer may let the run go on" in request.to_refuse) == bool(schema)
    await app.respond(run, request.request_id, no)
    assert ((await app.wait(run))["error"]["code"], published(app)) == (
        "workflow_approval_refused",
        [],
    )
