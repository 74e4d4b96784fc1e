"""The tools on the MCP SDK's server, with progress and elicitation."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from itertools import count
from typing import Any

from mcp import MCPError, types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from fanfold.service.mcp.definitions import STATUS
from fanfold.service.mcp.forms import form_of
from fanfold.service.mcp.results import ToolResult
from fanfold.service.mcp.tools import ToolRequest, Tools

Context = ServerRequestContext[Any, Any]


def create_server(
    tools: Tools, allows: Callable[[Context, str], bool] = lambda context, tool: True
) -> Server[Any]:
    """A tool that `allows` denies to a request does not exist for it."""

    async def list_tools(context: Context, _: object) -> types.ListToolsResult:
        listed = [
            types.Tool(
                name=tool.name,
                description=tool.description,
                input_schema=tool.input_schema,
                annotations=types.ToolAnnotations(read_only_hint=True) if tool is STATUS else None,
            )
            for tool in tools.definitions.values()
            if allows(context, tool.name)
        ]
        return types.ListToolsResult(tools=listed)

    async def call_tool(
        context: Context, params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        if params.name not in tools.definitions or not allows(context, params.name):
            raise MCPError(types.INVALID_PARAMS, f"Unknown tool: {params.name[:100]}")
        beats = count(1)  # Progress must rise, and a run may rest on one task for long.
        call = tools.begin(
            params.name,
            progress=lambda text: context.session.report_progress(next(beats), None, text),
            allows=lambda tool: allows(context, tool),
        )
        if params.request_state:
            reply = await tools.relay(call, params.request_state, _filled(params.input_responses))
        else:
            reply = await tools.call(call, params.arguments or {})
        while reply.asks and _shows_forms(context):
            run_id, request = reply.value["workflow_id"], reply.value["pending"][0]
            fields = form_of(request["response_schema"], refusable="to_refuse" in request)
            form = types.ElicitRequestFormParams(message=request["prompt"], requested_schema=fields)
            if context.protocol_version in MODERN_PROTOCOL_VERSIONS:
                # The state is only the run's id, so any process can take the client's next call.
                asking: types.InputRequests = {
                    request["request_id"]: types.ElicitRequest(params=form)
                }
                return types.InputRequiredResult(input_requests=asking, request_state=run_id)
            answered = {request["request_id"]: await _elicit(context, call, form)}
            reply = await tools.relay(call, run_id, _filled(answered))
        return _result(reply)

    return Server(
        "fanfold",
        version=version("fanfold"),
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )


def _shows_forms(context: Context) -> bool:
    capabilities = context.session.client_capabilities
    elicitation = capabilities.elicitation if capabilities else None
    return elicitation is not None and (elicitation.form is not None or elicitation.url is None)


async def _elicit(
    context: Context, call: ToolRequest, form: types.ElicitRequestFormParams
) -> types.ElicitResult | None:
    """Before 2026-07-28 the call stays open while the form does, so its deadline holds."""
    with suppress(MCPError, TimeoutError):
        async with asyncio.timeout(call.left):
            return await context.session.elicit_form(
                form.message, form.requested_schema, context.request_id
            )
    return None


def _filled(results: dict[str, Any] | None) -> dict[str, dict[str, Any]]:
    """A form that is declined or dismissed is no answer, and the run goes on waiting."""
    return {
        request_id: result.content or {}
        for request_id, result in (results or {}).items()
        if isinstance(result, types.ElicitResult) and result.action == "accept"
    }


def _result(reply: ToolResult) -> types.CallToolResult:
    return types.CallToolResult(
        content=[types.TextContent(type="text", text=reply.text)],
        structured_content=reply.value if isinstance(reply.value, dict) else None,
        is_error=reply.failed,
    )
