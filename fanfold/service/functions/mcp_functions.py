"""The MCP tools as `mcp_tool_trigger` functions. The host's extension speaks the protocol."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from fastapi import Request

from fanfold.codes import Code
from fanfold.errors import Failure
from fanfold.policy.plan import Schema
from fanfold.policy.schemas import mismatches
from fanfold.service.app import BaseApp
from fanfold.service.functions.host import TRIGGER, Function
from fanfold.service.functions.host_keys import HostKeys, checked
from fanfold.service.http.workflow_routes import may_use_tool
from fanfold.service.mcp.definitions import Tool
from fanfold.service.mcp.results import ToolResult, error_result
from fanfold.service.mcp.tools import Tools
from fanfold.values import as_text, decode

_TYPES = ("string", "integer", "number", "boolean", "object")


def mcp_functions(app: BaseApp) -> Iterator[Function]:
    tools, keys = Tools(app), HostKeys(app.env)
    for name, tool in tools.definitions.items():
        args = {
            "arg_name": TRIGGER,
            "tool_name": name,
            "description": tool.description,
            "tool_properties": as_text(_properties(tool.parameters)),
            "use_result_schema": True,  # Without it, no result can be marked as an error.
        }
        agent = app.catalog.agents.get(name)
        durable = not (agent and agent.endpoints.mcp) or bool(agent and agent.policy)
        handle = partial(_call, app, tools, keys, tool)
        yield Function(f"fanfold-mcp-{name}", "mcp_tool_trigger", args, handle, durable)


def _properties(schema: Schema) -> list[dict[str, Any]]:
    """The host takes a flat list of typed names. The rest of a schema is told in words."""
    listed = []
    for name, own in schema.get("properties", {}).items():
        own = own if isinstance(own, dict) else {}
        kind, is_array = _type_of(own)
        told = [own.get("description", "")]
        if own.keys() - {"type", "description", "title"} or not kind:
            rest = {key: value for key, value in own.items() if key != "description"}
            told.append(f"{'It' if kind else 'As JSON text, it'} must fit {as_text(rest)}")
        listed.append(
            {
                "propertyName": name,
                "propertyType": kind or "string",
                "description": " ".join(told).strip(),
                "isArray": is_array,
                "isRequired": name in schema.get("required", ()),
            }
        )
    return listed


def _type_of(schema: Any) -> tuple[str | None, bool]:
    """None where the host has no type for it. Then, whether it is an array of that type."""
    kind = schema.get("type") if isinstance(schema, dict) else None
    if kind == "array":
        inner, nested = _type_of(schema.get("items"))
        return (inner, True) if inner and not nested else (None, False)
    return kind if kind in _TYPES else None, False


async def _call(app: BaseApp, tools: Tools, keys: HostKeys, tool: Tool, invocation: str) -> str:
    context = decode(invocation)
    allows = partial(may_use_tool, app, keys, _request(context))
    # The extension's own key counts as a function key. A tool's owner may ask for more.
    with checked("function"):
        if not allows(tool.name):
            message = "this tool's agent asks for the admin's key, or for an Entra identity"
            return _result(error_result(Failure(Code.CALL_NOT_ALLOWED, message)))
        arguments = _arguments(tool, context.get("arguments") or {})
        return _result(await tools.call(tools.begin(tool.name, allows=allows), arguments))


def _request(context: dict[str, Any]) -> Request:
    headers = ((context.get("transport") or {}).get("properties") or {}).get("headers") or {}
    raw = [(name.lower().encode(), value.encode()) for name, value in headers.items()]
    return Request({"type": "http", "headers": raw, "query_string": b""})


def _arguments(tool: Tool, invocation: dict[str, Any]) -> dict[str, Any]:
    """Decode the arguments that had to be declared as text, unless they fit as they are."""
    schema, decoded = tool.parameters, dict(invocation)
    if mismatches(invocation, schema, "input_invalid", "arguments"):
        for name, value in invocation.items():
            if isinstance(value, str) and not _type_of(schema.get("properties", {}).get(name))[0]:
                with suppress(ValueError, RecursionError):
                    decoded[name] = decode(value)
    return decoded


def _result(reply: ToolResult) -> str:
    result = {"content": [{"type": "text", "text": reply.text}], "isError": reply.failed}
    structured = isinstance(reply.value, dict)
    return as_text(
        {
            "type": "call_tool_result",
            "content": as_text(result | ({"structuredContent": reply.value} if structured else {})),
            "structuredContent": reply.text if structured else None,
        }
    )
