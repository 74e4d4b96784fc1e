"""One agent on agent-framework. It keeps nothing between turns, so every context is fresh."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from agent_framework import BaseChatClient, ChatResponse, FunctionInvocationLayer, Message

from fanfold import limits
from fanfold.codes import Code
from fanfold.errors import Failure, FanfoldError
from fanfold.logs import log
from fanfold.policy.plan import Schema
from fanfold.specialists import structured
from fanfold.specialists.catalog import Agent, ChatTool, Configuration
from fanfold.specialists.models.model_client import ModelClient
from fanfold.specialists.models.request import Request
from fanfold.specialists.prompt import Prompt
from fanfold.specialists.tools.handlers import Threads
from fanfold.specialists.tools.model_calls import FrameworkTool
from fanfold.specialists.turn import Turn, current_turn

if TYPE_CHECKING:
    from fanfold.specialists.tools.mcp_client import Connection


class _Requests(BaseChatClient[Any]):
    """Turns each request of the framework's tool loop into one of ours."""

    def __init__(self, model: ModelClient, configuration: Configuration) -> None:
        super().__init__()
        self._model = model
        self._configuration = configuration

    async def _inner_get_response(
        self, *, messages: Sequence[Message], options: Mapping[str, Any], **_: Any
    ) -> ChatResponse[Any]:
        turn = current_turn.get()
        if turn.rounds >= limits.MODEL_ROUNDS:
            message = f"The model was still calling tools after {limits.MODEL_ROUNDS} replies."
            raise Failure(Code.TOOL_LOOP_EXHAUSTED, message)
        request = Request(
            messages,
            self._configuration,
            instructions=options["instructions"],
            tools=options.get("tools") or (),
            may_call=options.get("tool_choice") != "none",
            response_format=options.get("format"),
            format_instruction=options.get("format_instruction", ""),
            on_text=turn.say if turn.on_event else None,
        )
        reply = await self._model.send(request, turn)
        turn.rounds += 1
        turn.reasoning_tokens += reply.usage.reasoning_tokens
        return ChatResponse(messages=[reply.message])


class _ToolLoop(FunctionInvocationLayer[Any], _Requests):
    """The framework's tool loop, without its middleware and telemetry layers."""


class AgentLoop:
    def __init__(
        self,
        agent: Agent,
        instructions: str,
        tools: Sequence[ChatTool],
        connections: Sequence["Connection"],
        model: ModelClient,
        threads: Threads,
    ) -> None:
        self._slug = agent.slug
        self._schema, self._check = agent.response_schema, agent.check
        self._instructions = instructions
        self._threads = threads
        self._connections = connections
        self._own = [FrameworkTool(tool, threads) for tool in tools]
        self._tools = self._own
        self._served: list[Sequence[ChatTool]] = []
        # At its own limits the framework forces a last reply, which would pass for an answer.
        unreached = limits.MODEL_ROUNDS + 1
        self._loop = _ToolLoop(
            model=model,
            configuration=agent.configuration,
            function_invocation_configuration={
                "max_iterations": unreached,
                "max_consecutive_errors_per_request": unreached,
            },
        )
        self._single = _Requests(model, agent.configuration)

    async def answer(self, prompt: Prompt, schema: Schema | None) -> dict[str, Any]:
        """The envelope for a task. Nobody is watching, so a guess must not pass for an answer."""
        tools = await self._granted()
        messages = [Message("user", [prompt.text])]
        if schema is None:
            text = await self._run(messages, tools)
            _check_tool_calls(current_turn.get())
            return {"agent": self._slug, "text": text}

        in_words = {"format_instruction": structured.instruction(schema)}
        as_format = in_words | {"format": structured.response_format(schema)}
        # Servers that enforce a format by grammar would never let the model call a tool.
        text = await self._run(messages, tools, shape=in_words if tools else as_format)
        _check_tool_calls(current_turn.get())
        for repairs_left in reversed(range(limits.SCHEMA_REPAIRS + 1)):
            data, problems = structured.parse(text, schema)
            if not problems and self._check and schema is self._schema:
                problems = self._check(data)
            if not problems:
                return {"agent": self._slug, "text": text, "data": data}
            log.info("reply_mismatch", problems="; ".join(map(str, problems)), reply=text)
            if repairs_left:
                messages.append(Message("user", [structured.correction(problems)]))
                text = await self._run(messages, tools, shape=as_format, may_call=False)
        raise Failure(Code.OUTPUT_INVALID, "The model's reply did not match response_schema.")

    async def converse(
        self, history: Sequence[tuple[str, str]], guidance: str, extra: Sequence[ChatTool]
    ) -> str:
        names = {tool.name for tool in extra}
        tools = [tool for tool in await self._granted() if tool.name not in names]
        tools += [FrameworkTool(tool, self._threads) for tool in extra]
        messages = [Message(role, [text]) for role, text in history]
        return await self._run(messages, tools, guidance)

    async def _run(
        self,
        messages: list[Message],
        tools: list[FrameworkTool],
        more_instructions: str = "",
        *,
        shape: Mapping[str, Any] | None = None,
        may_call: bool = True,
    ) -> str:
        """Adds what was said to `messages`, and returns the last of it."""
        options: Any = {
            "instructions": "\n".join(filter(None, [self._instructions, more_instructions])),
            "tools": tools,
            "tool_choice": "auto" if may_call else "none",
            **(shape or {}),
        }
        # Setting the loop up takes a tenth of a request's CPU time, so it runs only if needed.
        client = self._loop if tools and may_call else self._single
        try:
            response = await client.get_response(messages, options=options)
        except FanfoldError:
            raise
        except Exception as error:
            if isinstance(error.__cause__, FanfoldError):
                raise error.__cause__ from None
            log.exception("agent_failed")
            raise Failure(
                Code.PROVIDER_FAILED, "The agent failed. The cause is in the logs."
            ) from None
        messages += response.messages
        for message in response.messages:
            for call in message.contents:
                if call.type == "function_call" and all(call.name != tool.name for tool in tools):
                    log.warning("tool_not_granted", tool=call.name)
                    current_turn.get().usage.tool_mistakes += 1
        last = response.messages[-1]
        if any(content.type == "function_call" for content in last.contents):
            raise Failure(Code.TOOL_NOT_GRANTED, "The model called a tool that it lacks.")
        return last.text

    async def _granted(self) -> list[FrameworkTool]:
        served = [await connection.tools() for connection in self._connections]
        if served != self._served:
            tools = {tool.name: tool for tool in self._own}
            for connection, offered in zip(self._connections, served, strict=True):
                for tool in offered:
                    name = _model_name(tool.name)
                    if name in tools:
                        name = _model_name(f"{connection.server.name}_{name}")
                    tools.setdefault(name, FrameworkTool(replace(tool, name=name), self._threads))
            self._served, self._tools = served, list(tools.values())
        return self._tools


def _check_tool_calls(turn: Turn) -> None:
    """An answer stands despite mistaken calls, but not without something that a tool owed it."""
    failures = sorted(turn.failed_calls.values(), key=lambda each: each.mistake)
    if failures and not (failures[0].mistake and any(c["success"] for c in turn.tool_calls)):
        raise failures[0].failure


def _model_name(name: str) -> str:
    """MCP allows dots and 128 characters in a name; providers do not."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[-64:]
