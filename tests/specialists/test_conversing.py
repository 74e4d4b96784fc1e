import json

import pytest

from fanfold.errors import StoreError
from fanfold.specialists.catalog import ChatTool, Handler
from fanfold.testing import Call, Error, Reply

TOOLS = """
    from fanfold.specialists.authoring import tool, workflow_tool

    @tool
    def search() -> str: ...

    @tool
    def deploy() -> str: ...

    @workflow_tool
    def publish(args): ...
"""
TEAM = {
    "main.agent.md": """---
name: Main
description: Coordinates.
subagents: [{agent: analyst, when: For reviews.}]
workflows: {enabled: true, subagents: [{agent: analyst}]}
tools: {allow: [deploy]}
mcp: false
---
You coordinate.""",
    "writer.agent.md": "---\nname: Writer\ndescription: Writes.\n---\nYou write.",
    "skills/style/SKILL.md": "---\nname: style\ndescription: House style.\n---\nBe brief.",
    "mcp.json": '{"servers": {"ungranted": {"command": "never-started"}}}',
}
ANALYST = """tools: {allow: [search]}
skills: false
mcp: false
model: small
subagents: [{agent: writer}]
workflows: {enabled: true}"""


def raw_tool(function):
    schema = {"type": "object", "properties": {"tasks": {"type": "array"}}, "required": ["tasks"]}
    return ChatTool("start_workflow", "Start.", schema, Handler(function, lambda a: ((a,), {})))


def delegating(analyst):
    def script(request):
        if "You review" in request.instructions:
            return analyst(request)
        return (
            request.tool_results[0] if request.tool_results else Call("delegate_analyst", task="7")
        )

    return script


async def test_a_delegate_gets_only_its_own_capabilities_and_its_task(rig):
    app = rig(delegating(lambda _: "fine"), keys=ANALYST, tools=TOOLS, files=TEAM)
    history = [("user", "private"), ("assistant", "noted"), ("user", "review it")]
    reply = await app.converse(*history, slug="main", guidance="Plan well.", tools=[raw_tool(str)])
    assert reply.text == "fine"

    parent, child, _ = app.model.requests
    assert {"deploy", "delegate_analyst", "start_workflow", "load_skill"} <= set(parent.tools)
    assert parent.instructions.startswith("You coordinate.")
    assert parent.instructions.endswith("Plan well.")
    assert len(parent.body["messages"]) == 4
    assert (child.tools, child.body["model"]) == (["search"], "small")
    assert [message["content"] for message in child.body["messages"]] == ["You review.", "7"]

    await app.ask(slug="main")
    later = app.model.requests[3]
    assert not {"delegate_analyst", "start_workflow"} & set(later.tools)
    assert "Plan well." not in later.instructions


async def test_a_turns_usage_includes_its_delegates(rig):
    script = delegating(lambda _: Reply("fine", usage=(100_000, 1)))
    app = rig(script, keys=ANALYST, tools=TOOLS, files=TEAM)
    await app.converse(slug="main", on_event=lambda _: None)
    read = [entry["input_tokens"] for entry in app.logged("model_request")]
    assert (len(read), read[1], app.usage.input_tokens) == (3, 100_000, sum(read))


async def test_a_failed_delegate_is_a_generic_sentence_and_a_log_line(rig):
    script = delegating(lambda _: Error(400, "secret detail"))
    app = rig(script, keys=ANALYST, tools=TOOLS, files=TEAM)
    reply = await app.converse(slug="main")
    assert "could not complete" in reply.text
    assert "secret" not in reply.text
    assert reply.tool_calls[0]["success"] is False
    [cause] = [entry for entry in app.logs if "secret detail" in str(entry)]
    assert cause["delegate"] == "analyst"


async def test_a_delegates_wait_for_the_provider_is_not_on_its_callers_clock(rig):
    wait = Error(429, headers={"retry-after": "1.1"})
    script = delegating(lambda request: wait if request.number == 2 else "fine")
    hasty = {"main.agent.md": TEAM["main.agent.md"].replace("mcp:", "timeout: 1\nmcp:")}
    app = rig(script, keys=ANALYST, tools=TOOLS, files=TEAM | hasty)
    assert (await app.converse(slug="main")).text == "fine"


async def test_an_extra_tool_judges_its_own_arguments_and_the_turn_is_streamed(rig):
    answer = "The plan was refused, and here is why."
    app = rig(lambda r: answer if r.tool_results else Call("start_workflow", tasks=1, other=2))
    events = []
    reply = await app.converse(tools=[raw_tool(lambda a: {"got": a})], on_event=events.append)

    arguments = {"tasks": 1, "other": 2}
    call = {"tool_call_id": "call_1_0", "tool_name": "start_workflow"}
    [result] = app.model.requests[1].tool_results
    assert json.loads(result) == {"got": arguments}
    assert events[0] == {"type": "tool_start", **call, "arguments": arguments}
    assert events[1] == {"type": "tool_end", **call, "result": result}
    assert len(events) > 3
    assert "".join(event["content"] for event in events[2:]) == reply.text == answer
    assert reply.tool_calls == [events[0] | {"turn_id": 1, "result": result, "success": True}]
    assert app.usage.total_tokens > 0


async def test_a_store_that_refuses_ends_the_turn(rig):
    def start(_):
        raise StoreError("The disk is full.")

    app = rig(lambda r: "Started." if r.tool_results else Call("start_workflow", tasks=[]))
    with pytest.raises(StoreError):
        await app.converse(tools=[raw_tool(start)])


async def test_a_tool_that_needs_approval_never_runs_without_it(rig):
    tools = """
        from fanfold.specialists.authoring import tool

        @tool(approval_mode="always_require")
        def deploy() -> str:
            return "deployed"
    """
    app = rig(lambda r: r.tool_results[0] if r.tool_results else Call("deploy"), tools=tools)
    assert "always_require" in (await app.converse()).text
