import asyncio

import pytest

from tests.service.mcp.conftest import APPROVE, RELEASE, Person, answering, refused, said


def approval(id, **more):
    return {"id": id, "type": "approval", "prompt": f"{id}?", **more}


@pytest.mark.parametrize(
    ("transport", "version"),
    [("http", "2025-11-25"), ("http", "2026-07-28"), ("stdio", "2026-07-28")],
)
async def test_a_waiting_run_is_answered_after_a_restart(site, model, transport, version):
    async with site.session(transport, version) as client:
        waiting = await said(client, "release_notes", RELEASE)
    assert (waiting["status"], site.published) == ("waiting", [])

    async with site.session(transport, version) as client:
        wrong = await refused(client, "respond_to_workflow", answering(waiting, {"approved": 1}))
        assert wrong["code"] == "response_invalid"
        done = await said(client, "respond_to_workflow", answering(waiting, APPROVE))
        assert (done["status"], done["result"]["published"]) == ("completed", "published/2.4.0.md")
        again = await refused(client, "respond_to_workflow", answering(waiting, APPROVE))
        assert again["code"] == "conflict"
    assert (site.published, model.count) == (["2.4.0.md"], 3)


async def test_a_refused_approval_publishes_nothing(site):
    async with site.session() as client:
        waiting = await said(client, "release_notes", RELEASE)
        no = answering(waiting, '{"approved": false}')
        error = await refused(client, "respond_to_workflow", no)
    assert (error["code"], site.published) == ("workflow_approval_refused", [])


async def test_a_model_cannot_answer_unless_the_workflow_opts_in(site):
    site.workflow("gated", approval("gate"))
    async with site.session() as client:
        waiting = await said(client, "gated", {"input": ""})
        answer = answering(waiting, APPROVE)
        error = await refused(client, "respond_to_workflow", answer)
        assert error["code"] == "respond_not_allowed"
        path = "/workflow/gated/respond/{workflow_id}/{request_id}".format(**answer)
        assert (await site.web.post(path, json=APPROVE)).status_code == 200
        run = {"workflow_id": waiting["workflow_id"], "wait_seconds": 30}
        assert (await said(client, "get_workflow_status", run))["result"] == APPROVE


def holding(name, schema):
    return {"type": "object", "properties": {name: schema}, "required": [name]}


def reading(id, reference, **more):
    return {"id": id, "type": "sub_agent", "agent": "explainer", "task": reference, **more}


def unless(reference, value):
    return {"ref": reference, "operator": "not_equals", "value": value}


@pytest.mark.parametrize("transport", ["http", "stdio"])
async def test_the_person_at_the_client_answers_within_the_call(site, transport, version):
    size = {"type": "string", "enum": ["S", "L"]}
    sizes = {"type": "array", "items": size}
    tags = {"type": "array", "items": {"type": "integer"}}
    site.workflow(
        "survey",
        approval("sure"),
        approval("size", response_schema=size),
        approval("tags", response_schema=holding("tags", tags)),
        approval("sizes", response_schema=holding("sizes", sizes)),
        reading("cut", "${size.result}", when=unless("${size.result}", "S")),
        reading("sew", "${sizes.result.sizes}"),
    )
    answers = {"sure?": APPROVE, "size?": {"response": "L"}, "sizes?": APPROVE | {"sizes": ["S"]}}
    answers["tags?"] = APPROVE | {"response": '{"tags": [1, 2]}'}
    forms = {}

    async def person(context, form):
        forms[form.message] = form.requested_schema
        return await Person(answers[form.message])(context, form)

    async with site.session(transport, version, elicitation_callback=person) as client:
        result = await said(client, "survey", {"input": ""})
    tagged = APPROVE | {"tags": [1, 2]}
    assert result == {"sure": APPROVE, "tags": tagged, "cut": "re: L", "sew": 're: ["S"]'}
    assert {name: (list(form["properties"]), form["required"]) for name, form in forms.items()} == {
        "sure?": (["approved", "comment"], ["approved"]),
        "size?": (["response", "refuse_approval"], []),
        "tags?": (["approved", "response"], ["approved"]),
        "sizes?": (["approved", "sizes"], ["approved"]),
    }
    assert forms["sizes?"]["properties"]["sizes"]["items"] == size


@pytest.mark.parametrize(
    "filled",
    [
        {"approved": False},
        {"approved": False, "response": "{half"},
        {"approved": True, "response": '{"approved": false}'},
    ],
)
async def test_a_no_anywhere_in_a_form_refuses(site, filled):
    site.workflow("gated", approval("gate", response_schema=holding("to", {"type": "object"})))
    async with site.session(elicitation_callback=Person(filled)) as client:
        error = await refused(client, "gated", {"input": ""})
    assert error["code"] == "workflow_approval_refused"


async def test_a_model_is_told_to_say_whether_it_approves(site):
    gate = approval("gate", response_schema=holding("why", {"type": "string"}))
    site.workflow("gated", gate, mcp={"respond": True})
    async with site.session() as client:
        waiting = await said(client, "gated", {"input": ""})
        assert waiting["pending"][0]["response_schema"]["required"] == ["approved", "why"]
        for unsaid in ({"why": "not approved"}, "no", "true"):
            error = await refused(client, "respond_to_workflow", answering(waiting, unsaid))
            assert '"approved": true' in error["message"]
        yes = APPROVE | {"why": "ready"}
        done = await said(client, "respond_to_workflow", answering(waiting, yes))
    assert done["result"] == yes


async def test_a_no_in_a_form_that_comes_too_late_is_told_so(site, version):
    async def slow_person(context, form):
        [run] = await site.app.runs()
        [request] = await site.app.pending(run["workflow_id"])
        await site.app.respond(run["workflow_id"], request.request_id, APPROVE)
        await site.app.wait(run["workflow_id"])
        return await Person({"approved": False})(context, form)

    async with site.session("http", version, elicitation_callback=slow_person) as client:
        reply = await said(client, "release_notes", RELEASE)
    assert reply["status"] == "completed"
    assert reply["answer_refused"].endswith("was approved, and 'publish' has run")


async def test_a_declined_or_wrong_form_leaves_the_run_waiting(site, version):
    person = Person(None, {"approved": "yes"}, {"approved": False})
    async with site.session("http", version, elicitation_callback=person) as client:
        waiting = await said(client, "release_notes", RELEASE)
        assert waiting["status"] == "waiting"
        run = {"workflow_id": waiting["workflow_id"]}
        wrong = await said(client, "get_workflow_status", run)
        assert wrong["pending"] == waiting["pending"]
        assert "response.approved" in wrong["answer_refused"]
        error = await refused(client, "get_workflow_status", run)
    assert (error["code"], site.published) == ("workflow_approval_refused", [])


async def test_a_form_that_nobody_fills_in_does_not_hold_the_call(site):
    site.env["FANFOLD_MCP_WAIT"] = "0.5"
    site.workflow("gated", approval("gate"))

    async def absent(context, form):
        await asyncio.Event().wait()

    async with site.session("http", "2025-11-25", elicitation_callback=absent) as client:
        # The first call's time may be up before the run asks.
        run = {"workflow_id": (await said(client, "gated", {"input": ""}))["workflow_id"]}
        await site.app.settle(run["workflow_id"], asked=True)
        assert (await said(client, "get_workflow_status", run))["status"] == "waiting"


async def test_a_framework_workflows_request_is_a_form_of_its_type(site, version):
    site.write(
        "workflows/ship.py",
        """
from enum import Enum
from typing import Never
from agent_framework import Executor, WorkflowBuilder, WorkflowContext, handler, response_handler
from pydantic import BaseModel

class Speed(Enum):
    SLOW = "slow"
    FAST = "fast"

class Choice(BaseModel):
    speed: Speed
    note: str | None = None

class Ship(Executor):
    @handler
    async def ask(self, item: str, ctx: WorkflowContext):
        await ctx.request_info(f"How to ship {item}?", Choice)

    @response_handler
    async def hear(self, question: str, choice: Choice, ctx: WorkflowContext[Never, dict]):
        await ctx.yield_output({"speed": choice.speed.name})

def register(app):
    workflow = WorkflowBuilder(name="ship", start_executor=Ship("ship")).build()
    app.add_workflow(workflow, enable_mcp_tool_trigger=True)
""",
    )
    person = Person({"speed": "fast"})
    async with site.session("http", version, elicitation_callback=person) as client:
        assert await said(client, "ship", {"input": "tea"}) == {"speed": "FAST"}
    [form] = person.forms
    assert form.message == "How to ship tea?"
    assert form.requested_schema["properties"]["speed"]["enum"] == ["slow", "fast"]
    assert form.requested_schema["required"] == ["speed"]


async def test_an_approval_that_takes_any_text_can_be_refused_by_a_model_or_in_a_form(site):
    gate = approval("gate", response_schema={"type": "string"})
    then = reading("then", "Go.", when=unless("${gate.result}", "later"))
    site.workflow("gated", gate, then, mcp={"respond": True})
    async with site.session() as client:
        waiting = await said(client, "gated", {"input": ""})
        assert "answer false" in waiting["pending"][0]["to_refuse"]
        error = await refused(client, "respond_to_workflow", answering(waiting, "false"))
    assert error["code"] == "workflow_approval_refused"
    async with site.session(elicitation_callback=Person({"refuse_approval": True})) as client:
        error = await refused(client, "gated", {"input": ""})
    assert error["code"] == "workflow_approval_refused"


CONSENT = """
from typing import Never
from agent_framework import Executor, WorkflowBuilder, WorkflowContext, handler, response_handler
from pydantic import BaseModel

class Consent(BaseModel):
    approved: bool = True

    def __bool__(self):
        return self.approved

class Send(Executor):
    @handler
    async def ask(self, item: str, ctx: WorkflowContext):
        await ctx.request_info("Send it?", KIND)

    @response_handler
    async def hear(self, question: str, answer: KIND, ctx: WorkflowContext[Never, str]):
        await ctx.yield_output("sent" if answer else "kept")

def register(app):
    workflow = WorkflowBuilder(name="send", start_executor=Send("send")).build()
    app.add_workflow(workflow, enable_mcp_tool_trigger=True, enable_mcp_respond=True)
"""


@pytest.mark.parametrize(
    ("kind", "unclear", "no"),
    [
        ("bool", ["no", 0], "false"),
        ("bool | str", [], "false"),
        ("Consent", [{"approve": False}, {"approved": "no"}, "false"], '{"approved": false}'),
    ],
)
async def test_no_conversion_turns_a_no_to_a_framework_workflow_into_a_yes(site, kind, unclear, no):
    site.write("workflows/send.py", CONSENT.replace("KIND", kind))
    async with site.session() as client:
        waiting = await said(client, "send", {"input": "tea"})
        for answer in unclear:
            error = await refused(client, "respond_to_workflow", answering(waiting, answer))
            assert error["code"] == "response_invalid"
        done = await said(client, "respond_to_workflow", answering(waiting, no))
    assert done["result"] == "kept"
