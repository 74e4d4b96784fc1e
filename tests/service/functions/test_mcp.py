import json

from fanfold.testing import Call
from tests.offered import broken_rules
from tests.support import call, plan, until

PYTHON_WORKFLOWS = """
from typing import Never
from agent_framework import WorkflowBuilder, WorkflowContext, executor
from fanfold import create_function_app

def named(name):
    @executor(id=name)
    async def change(text: str, ctx: WorkflowContext[Never, str]) -> None:
        await ctx.yield_output(getattr(text, name)())

    return WorkflowBuilder(name=name, start_executor=change).build()

app = create_function_app(workflows=[named("upper")], enable_workflow_mcp_tool_trigger=True)
app.add_workflow(named("title"), enable_mcp_tool_trigger=True)
app.add_workflow(named("lower"))
"""


def saved(*tasks, **keys):
    return {"workflows/job.json": json.dumps({"description": "A job.", **plan(*tasks), **keys})}


async def test_python_workflows_are_tools_only_where_they_opt_in(open_host):
    host = await open_host({"function_app.py": PYTHON_WORKFLOWS})
    triggers = [bindings["trigger"] for bindings in host.bindings.values()]
    tools = {each["toolName"]: each for each in triggers if each["type"] == "mcpToolTrigger"}
    helpers = {"get_workflow_status", "respond_to_workflow", "cancel_workflow"}
    assert tools.keys() == {"upper", "title"} | helpers
    [argument] = json.loads(tools["upper"]["toolProperties"])
    assert [argument[key] for key in ("propertyName", "propertyType", "isRequired")] == [
        "input",
        "string",
        True,
    ]
    for name, text in (("upper", "AB C"), ("title", "Ab C")):
        reply = await host.tool(name, {"input": "ab c"})
        assert reply == {"content": [{"type": "text", "text": text}], "isError": False}
    over_http = await host.request("POST", "workflow/lower/run?waitForResponse=true", "A B")
    assert over_http.json()["output"] == "a b"


async def test_an_argument_that_the_host_has_no_type_for_travels_as_json_text(open_host):
    properties = {
        "tags": {"type": "array", "items": {"type": "string"}},
        "code": {"type": "string"},
    }
    properties["limit"] = {"type": ["integer", "null"]}
    schema = {"type": "object", "properties": properties}
    host = await open_host(
        saved(call("a", "echo", {"value": "${input}"}), mcp=True, input_schema=schema)
    )
    declared = json.loads(host.bindings["fanfold-mcp-job"]["trigger"]["toolProperties"])
    assert [(each["propertyType"], each["isArray"]) for each in declared] == [
        ("string", True),
        ("string", False),
        ("string", False),
    ]
    reply = await host.tool("job", {"tags": ["a"], "code": "7", "limit": "7"})
    assert reply["structuredContent"] == {"tags": ["a"], "code": "7", "limit": 7}
    assert (await host.tool("job", {"limit": "many"}))["isError"]


async def test_the_schemas_that_the_extension_builds_follow_the_clients_rules(open_host):
    rows = {"type": "array", "items": {"type": "array"}}
    objects = {"type": "array", "items": {"type": "object"}}
    schema = {"properties": {"any": {"type": "array"}, "rows": rows, "objects": objects}}
    host = await open_host(
        saved(call("a", "echo"), mcp=True, input_schema=schema),
        keys="builtin_endpoints: {mcp: true}\n",
    )
    triggers = [bindings["trigger"] for bindings in host.bindings.values()]
    tools = {each["toolName"]: each for each in triggers if each["type"] == "mcpToolTrigger"}
    assert tools.keys() >= {"job", "main", "respond_to_workflow"}
    for name, tool in tools.items():
        built = {"type": "object", "properties": {}}
        for each in json.loads(tool["toolProperties"]):
            one = {"type": each["propertyType"]}
            many = {"type": "array", "items": one}
            built["properties"][each["propertyName"]] = many if each["isArray"] else one
        assert broken_rules(name, tool["description"], built) == [], name


async def test_a_waiting_run_is_answered_and_a_refusal_is_an_error_result(open_host):
    approval = {"id": "ok", "type": "approval", "prompt": "Go?"}
    host = await open_host(saved(approval, mcp={"respond": True}))
    waiting = (await host.tool("job", {"input": "x"}))["structuredContent"]
    answer = {"request_id": waiting["pending"][0]["request_id"], "response": '{"approved": false}'}
    reply = await host.tool("respond_to_workflow", {"workflow_id": waiting["workflow_id"]} | answer)
    assert reply["isError"]
    assert reply["structuredContent"]["status"] == "failed"


async def test_the_tools_of_an_admins_agent_need_more_than_the_extensions_key(open_host, model):
    key = "the-operators-host-key" * 2
    host = await open_host(
        saved(call("a", "echo"), mcp=True),
        keys="builtin_endpoints: {mcp: true, http_auth: admin}\n",
        FANFOLD_ADMIN_KEY=key,
    )
    for name, arguments in (("main", {"prompt": "hi"}), ("job", {"input": "x"})):
        refused = await host.tool(name, arguments)
        assert refused["structuredContent"]["error"]["code"] == "not_allowed"
        assert not (await host.tool(name, arguments, key))["isError"]


async def test_a_turn_that_outlives_its_invocation_still_starts_its_run(open_host, model, hub):
    start = Call("start_workflow", plan(call("a", "echo")))
    model.script = lambda request: "Done." if len(model.requests) > 1 else start
    host = await open_host(keys="builtin_endpoints: {mcp: true}\n", FANFOLD_MCP_WAIT="0.001")
    reply = await host.tool("main", {"prompt": "Work."})
    assert reply["structuredContent"]["status"] == "running"
    await until(lambda: hub.histories and hub.idle and len(model.requests) == 3)
    assert [run["runtime_status"] for run in await host.app.runs()] == ["Completed"]
