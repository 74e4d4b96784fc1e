"""One agent on agent-framework. It keeps nothing between turns, so every context is fresh."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

from agent_framework import FunctionInvocationLayer, Message, RawAgent
from agent_framework_openai import RawOpenAIChatCompletionClient

from fanfold import limits
from fanfold.codes import Code
from fanfold.errors import Failure, FanfoldError
from fanfold.logs import log
from fanfold.policy.plan import Schema
from fanfold.specialists import structured
from fanfold.specialists.catalog import Agent, ChatTool
from fanfold.specialists.models.completions import Completions
from fanfold.specialists.tools.handlers import Threads
from fanfold.specialists.tools.model_calls import FrameworkTool
from fanfold.specialists.turn import current_turn

if TYPE_CHECKING:
    from fanfold.specialists.tools.mcp_client import Connection


class _Client(FunctionInvocationLayer[Any], RawOpenAIChatCompletionClient[Any]):
    """The framework's client with its tool loop, less the middleware and telemetry layers."""


class Specialist:
    def __init__(
        self,
        agent: Agent,
        instructions: str,
        tools: Sequence[ChatTool],
        connections: Sequence["Connection"],
        completions: Completions,
        threads: Threads,
        reasoning_effort: str | None,
    ) -> None:
        self._slug = agent.slug
        self._threads = threads
        self._connections = connections
        self._own = [FrameworkTool(tool, threads) for tool in tools]
        self._tools = self._own
        self._served: list[Sequence[ChatTool]] = []
        # At its own limits the framework forces a last reply, which would pass for an answer.
        unreached = limits.MODEL_ROUNDS + 1
        client = _Client(
            model=agent.model.name,
            async_client=cast(Any, completions),
            function_invocation_configuration={
                "max_iterations": unreached,
                "max_consecutive_errors_per_request": unreached,
            },
        )
        options = {"max_tokens": agent.max_output_tokens, "reasoning_effort": reasoning_effort}
        self._agent: RawAgent[Any] = RawAgent(client, instructions, default_options=options)

    async def answer(self, task: str, schema: Schema | None) -> dict[str, Any]:
        """The envelope for a task. Nobody is watching, so a guess must not pass for an answer."""
        tools = await self._granted()
        options: dict[str, Any] = {}
        if schema is not None:
            options["instructions"] = structured.instruction(schema)
            # Servers that enforce a format by grammar would never let the model call a tool.
            options["response_format"] = None if tools else structured.response_format(schema)
        messages = [Message("user", [task])]
        text = await self._run(messages, tools, options)
        for _, failure in current_turn.get().failed_tools.values():
            raise failure
        if schema is None:
            return {"agent": self._slug, "text": text}

        options["response_format"] = structured.response_format(schema)
        for repairs_left in reversed(range(limits.SCHEMA_REPAIRS + 1)):
            data, problems = structured.parse(text, schema)
            if not problems:
                return {"agent": self._slug, "text": text, "data": data}
            log.info("reply_mismatch", problems="; ".join(map(str, problems)), reply=text)
            if repairs_left:
                messages.append(Message("user", [structured.correction(problems)]))
                text = await self._run(messages, [], options)
        raise Failure(Code.OUTPUT_INVALID, "The model's reply did not match response_schema.")

    async def converse(
        self, history: Sequence[tuple[str, str]], guidance: str, extra: Sequence[ChatTool]
    ) -> str:
        names = {tool.name for tool in extra}
        tools = [tool for tool in await self._granted() if tool.name not in names]
        tools += [FrameworkTool(tool, self._threads) for tool in extra]
        messages = [Message(role, [text]) for role, text in history]
        return await self._run(messages, tools, {"instructions": guidance or None})

    async def _run(
        self, messages: list[Message], tools: list[FrameworkTool], options: dict[str, Any]
    ) -> str:
        """Adds what was said to `messages`, and returns the last of it."""
        try:
            response = await self._agent.run(messages, tools=tools, options=options)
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


def _model_name(name: str) -> str:
    """MCP allows dots and 128 characters in a name; providers do not."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[-64:]
