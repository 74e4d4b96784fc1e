"""One agent on agent-framework. It keeps nothing between turns, so every context is fresh."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple

from agent_framework import BaseChatClient, ChatResponse, Content, FunctionInvocationLayer, Message

from fanfold import limits
from fanfold.codes import Code
from fanfold.errors import Failure, FanfoldError, Problem
from fanfold.logs import log
from fanfold.policy.plan import Schema
from fanfold.specialists import quotes, structured
from fanfold.specialists.catalog import Agent, ChatTool
from fanfold.specialists.models.model_client import ModelClient
from fanfold.specialists.models.request import Packing, Request
from fanfold.specialists.prompt import Prompt
from fanfold.specialists.tools.handlers import Threads
from fanfold.specialists.tools.model_calls import FrameworkTool
from fanfold.specialists.turn import Turn, current_turn
from fanfold.values import as_text, decode, encode

if TYPE_CHECKING:
    from fanfold.specialists.tools.mcp_client import Connection


class _Requests(BaseChatClient[Any]):
    """Turns each request of the framework's tool loop into one of ours."""

    def __init__(self, model: ModelClient) -> None:
        super().__init__()
        self._model = model

    async def _inner_get_response(
        self, *, messages: Sequence[Message], options: Mapping[str, Any], **_: Any
    ) -> ChatResponse[Any]:
        turn = current_turn.get()
        if turn.rounds >= limits.MODEL_ROUNDS:
            message = f"The model was still calling tools after {limits.MODEL_ROUNDS} replies."
            raise Failure(Code.TOOL_LOOP_EXHAUSTED, message)
        request = replace(
            options["request"], messages=messages, may_call=options.get("tool_choice") != "none"
        )
        reply = await self._model.send(request, turn)
        turn.rounds += 1
        turn.reasoning_tokens += reply.usage.reasoning_tokens
        return ChatResponse(messages=[reply.message])


class _ToolLoop(FunctionInvocationLayer[Any], _Requests):
    """The framework's tool loop, without its middleware and telemetry layers."""


class _Shape(NamedTuple):
    """A schema as a model is told it."""

    schema: Schema
    format: dict[str, Any] | None
    instruction: str
    has_quotes: bool


@lru_cache(maxsize=64)  # Every item of a map has the same schema.
def _shape(body: bytes) -> _Shape:
    told = quotes.explained(written := decode(body))
    format = structured.response_format(told)
    return _Shape(told, format, structured.instruction(told), has_quotes=told != written)


class AgentLoop:
    def __init__(
        self,
        agent: Agent,
        instructions: str,
        tools: Sequence[ChatTool],
        connections: Sequence["Connection"],
        model: ModelClient,
        threads: Threads,
        room: Callable[[], int],
    ) -> None:
        """`room` gives the bytes of task that the model's window has room for."""
        self.model = model
        self._agent = agent
        self._room = room
        self._packings: dict[bytes, Packing] = {}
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
            function_invocation_configuration={
                "max_iterations": unreached,
                "max_consecutive_errors_per_request": unreached,
            },
        )
        self._single = _Requests(model)

    async def first_request(self, prompt: Prompt, schema: Schema | None) -> Request:
        tools, shape = await self._granted(), None if schema is None else _shape(encode(schema))
        return Request(
            [Message("user", [prompt.text, *map(Content.from_uri, prompt.images)])],
            self._agent.configuration,
            self._instructions,
            tools,
            # Servers that enforce a format by grammar would never let the model call a tool.
            response_format=shape.format if shape and not tools else None,
            format_instruction=shape.instruction if shape else "",
            prompt=prompt,
            packing=self._packing(schema) if prompt.place and self._agent.pack > 1 else None,
        )

    def _packing(self, schema: Schema | None) -> Packing:
        if (key := encode(schema)) not in self._packings:
            problems = None if schema is None else partial(self._problems, schema)
            told = None if schema is None else _shape(key).schema
            self._packings[key] = Packing(self._agent.pack, self._room(), told, problems)
        return self._packings[key]

    def _problems(self, schema: Schema, data: Any) -> list[Problem]:
        return structured.problems(data, schema) or self._own_problems(schema, data)

    def _own_problems(self, schema: Schema, data: Any) -> list[Problem]:
        agent = self._agent
        return agent.check(data) if agent.check and schema is agent.response_schema else []

    async def answer(self, prompt: Prompt, schema: Schema | None) -> dict[str, Any]:
        """The envelope for a task. Nobody is watching, so a guess must not pass for an answer."""
        request = await self.first_request(prompt, schema)
        messages = list(request.messages)
        text = await self._run(messages, request)
        _check_tool_calls(current_turn.get())
        if schema is None:
            return {"agent": self._agent.slug, "text": text}
        shape = _shape(encode(schema))
        sources = quotes.Sources([prompt.task, *_results(messages)]) if shape.has_quotes else None
        for repairs_left in reversed(range(limits.SCHEMA_REPAIRS + 1)):
            data, problems = structured.parse(text, schema, sources.have if sources else None)
            if sources and (exact := sources.in_own_words(data)) != data:
                data, text = exact, encode(exact).decode()
            if not (problems := problems or self._own_problems(schema, data)):
                return {"agent": self._agent.slug, "text": text, "data": data}
            log.info("reply_mismatch", problems="; ".join(map(str, problems)), reply=text)
            if repairs_left:
                current_turn.get().usage.repairs += 1
                messages.append(Message("user", [structured.correction(problems)]))
                repair = replace(request, response_format=shape.format, may_call=False)
                text = await self._run(messages, replace(repair, packing=None))
        raise Failure(Code.OUTPUT_INVALID, "The model's reply did not match response_schema.")

    async def converse(
        self, history: Sequence[tuple[str, str]], guidance: str, extra: Sequence[ChatTool]
    ) -> str:
        names, turn = {tool.name for tool in extra}, current_turn.get()
        tools = [tool for tool in await self._granted() if tool.name not in names]
        tools += [FrameworkTool(tool, self._threads) for tool in extra]
        messages = [Message(role, [text]) for role, text in history]
        told = "\n".join(filter(None, [self._instructions, guidance]))
        on_text = turn.say if turn.on_event else None
        request = Request(messages, self._agent.configuration, told, tools, on_text=on_text)
        return await self._run(messages, request)

    async def _run(self, messages: list[Message], request: Request) -> str:
        """Sends `request` with these messages, adds what was said to them, and returns the last."""
        tools = request.tools
        options: Any = {
            "tools": list(tools),
            "tool_choice": "auto" if request.may_call else "none",
            "request": request,
        }
        # Setting the loop up takes a tenth of a request's CPU time, so it runs only if needed.
        client = self._loop if tools and request.may_call else self._single
        try:
            response = await client.get_response(messages, options=options)
        except FanfoldError:
            raise
        except Exception as error:
            if isinstance(error.__cause__, FanfoldError):
                raise error.__cause__ from None
            log.exception("agent_failed")
            message = "The agent failed. The cause is in the logs."
            raise Failure(Code.PROVIDER_FAILED, message).due_to(error) from None
        messages += response.messages
        for said in response.messages:
            for call in said.contents:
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


def _results(messages: Sequence[Message]) -> list[str]:
    parts = (part for message in messages for part in message.contents)
    return [as_text(part.result) for part in parts if part.type == "function_result"]


def _check_tool_calls(turn: Turn) -> None:
    """An answer stands despite mistaken calls, but not without something that a tool owed it."""
    failures = sorted(turn.failed_calls.values(), key=lambda each: each.mistake)
    if failures and not (failures[0].mistake and any(c["success"] for c in turn.tool_calls)):
        raise failures[0].failure


def _model_name(name: str) -> str:
    """MCP allows dots and 128 characters in a name; providers do not."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[-64:]
