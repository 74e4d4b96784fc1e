"""A few tiny real requests, which show what works on each model and what to change."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from copy import copy
from dataclasses import replace
from typing import Any, Literal

from agent_framework import FunctionTool, Message
from typing_extensions import TypedDict

from fanfold.codes import Code
from fanfold.errors import Failure, FanfoldError
from fanfold.logs import Entry, correlated
from fanfold.policy.plan import Schema
from fanfold.specialists import structured
from fanfold.specialists.catalog import Agent, Configuration
from fanfold.specialists.models.batching import Batching
from fanfold.specialists.models.model_client import ModelClient
from fanfold.specialists.models.provider_errors import NoCapacity
from fanfold.specialists.models.request import Reply, Request
from fanfold.specialists.prompt import Prompt
from fanfold.specialists.runner import Runner
from fanfold.specialists.turn import Clock, Turn
from fanfold.usage import Usage
from fanfold.values import encode
from fanfold.wording import one_line

SECONDS = 120
REPLY_TOKENS = 1_000
"""It leaves a model room to think."""
FEW_TOKENS = 16
CACHED_WORDS = 1_200
_OK = "Reply with OK."
_COLOUR: Schema = {
    "type": "object",
    "properties": {"colour": {"enum": ["red", "blue"]}},
    "required": ["colour"],
    "additionalProperties": False,
}

Verdict = Literal["works", "fails", "note"]
Finding = tuple[Verdict, str]


class Check(TypedDict):
    model: str
    check: str
    verdict: Verdict
    """A `note` stops no run, but may cost money."""
    detail: str


async def check_models(runner: Runner, usage: Usage) -> AsyncIterator[Check]:
    """Each model once, and each of its agents' different settings and schemas."""
    by_model: dict[str, list[Agent]] = {}
    for agent in runner.catalog.agents.values():
        by_model.setdefault(agent.model.alias, []).append(agent)
    for agents in by_model.values():
        async for check in _Checks(runner, agents, usage).all():
            yield check


class _Checks:
    def __init__(self, runner: Runner, agents: list[Agent], usage: Usage) -> None:
        self._runner = runner
        self._agents = agents
        self._model = agents[0].model
        self._usage = usage
        self._log: list[Entry] = []

    async def all(self) -> AsyncIterator[Check]:
        yield (key := await self._run("key", self._key))
        if key["verdict"] == "fails":
            return
        for agent in _different(self._agents, lambda each: each.configuration, Configuration()):
            yield await self._run(f"settings of {agent.slug}", self._settings, agent)
        schemas = {f"schema of {each.slug}": each.response_schema for each in self._with_schemas}
        for name, schema in (schemas or {"schema": _COLOUR}).items():
            yield await self._run(name, self._schema, schema)
        yield await self._run("tool call", self._tool_call)
        yield await self._run("caching", self._caching)
        yield await self._run("economy", self._economy)

    @property
    def _with_schemas(self) -> list[Agent]:
        return _different(self._agents, lambda each: each.response_schema, None)

    @property
    def _client(self) -> ModelClient:
        return self._runner.model_named(self._model.alias)

    async def _run(self, name: str, check: Callable[..., Awaitable[Finding]], *on: Any) -> Check:
        self._log.clear()
        try:
            with correlated(self._log.append):
                verdict, detail = await check(*on)
        except (FanfoldError, TimeoutError) as error:
            verdict, detail = "fails", str(error) or f"No reply within {SECONDS} s."
            if said := self._refusal:
                detail += f" The provider said: {said}"
        return Check(model=self._model.alias, check=name, verdict=verdict, detail=detail)

    @property
    def _refusal(self) -> str:
        errors = (str(entry["error"]) for entry in reversed(self._log) if entry.get("error"))
        return one_line(next(errors, ""), 300)

    async def _ask(
        self, task: str = _OK, settings: Configuration | None = None, **more: Any
    ) -> Reply:
        settings = settings or Configuration(REPLY_TOKENS)
        more.setdefault("prompt", Prompt(task))
        request = Request([Message("user", [task])], settings, **more)
        turn = Turn(self._usage, "check", Clock(SECONDS))
        async with turn.clock:
            return await self._client.send(request, turn)

    async def _key(self) -> Finding:
        tier = (await self._ask()).tier
        if tier in ("priority", "fast"):
            return "note", f"Requests are served on the {tier} tier, which costs more."
        if not self._client.prices.rates(0):
            return (
                "note",
                "Its price is unknown; give input_price and output_price under `models:`.",
            )
        return "works", ""

    async def _settings(self, agent: Agent) -> Finding:
        own = agent.configuration
        await self._ask(settings=replace(own, max_output_tokens=own.max_output_tokens or 4_000))
        return "works", ""

    async def _schema(self, schema: Schema) -> Finding:
        format, in_words = structured.response_format(schema), structured.instruction(schema)
        task = "Give the shortest example that fits."
        reply = await self._ask(task, response_format=format, format_instruction=in_words)
        if said := self._refusal:
            return "note", f"It is only asked for in words, since the provider said: {said}"
        if structured.parse(reply.message.text, schema)[1]:
            return "note", "The reply did not fit it, so expect repairs."
        if not (format and self._client.sender.enforces(schema)):
            return "note", (
                "It is checked, but not enforced. That needs an object, with "
                "`additionalProperties: false` and every field `required`."
            )
        return "works", ""

    async def _tool_call(self) -> Finding:
        parameters = {"type": "object", "properties": {}}
        tool = FunctionTool(name="ping", description="Ping.", input_model=parameters)
        reply = await self._ask("Call the tool ping.", tools=[tool])
        if any(each.name == "ping" for each in reply.message.contents):
            return "works", ""
        return "note", "The model did not call the tool; give agents with tools another model."

    async def _caching(self) -> Finding:
        # The random start keeps an earlier check's entry from answering.
        words = f"{secrets.token_hex(4)} Ignore these words:{' word' * CACHED_WORDS}"
        shared = Prompt(_OK, has_siblings=True)
        for _ in range(2):
            before = copy(self._usage)
            try:
                await self._ask(_OK, Configuration(FEW_TOKENS), instructions=words, prompt=shared)
            except Failure as failure:  # Only the reply's usage matters.
                if failure.code not in (Code.OUTPUT_EMPTY, Code.OUTPUT_TRUNCATED):
                    raise
        read = self._usage.input_tokens - before.input_tokens
        if cached := self._usage.cached_tokens - before.cached_tokens:
            return "works", f"{cached:,} of {read:,} tokens were read."
        return "note", f"None of {read:,} tokens were read; it may need a longer prompt."

    async def _economy(self) -> Finding:
        match self._runner.economy(self._agents[0].slug):
            case "batch":
                await Batching(self._client).api.check()
                return "works", "The Batch API answers. No batch was sent."
            case "flex":
                return await self._flex()
        return "note", "It has no known half price; if it has one, set `economy:` under `models:`."

    async def _flex(self) -> Finding:
        request = Request([Message("user", [_OK])], Configuration(REPLY_TOKENS), economy="flex")
        turn = Turn(self._usage, "check", Clock(SECONDS))
        try:
            async with asyncio.timeout(SECONDS):
                reply = await self._client.once(request, turn)
        except (NoCapacity, TimeoutError):
            return "note", "The flex tier has no room just now."
        if reply.tier not in ("flex", ""):
            return "note", f"A request for the flex tier was served on {reply.tier!r}."
        return "works", "The flex tier answers."


def _different(agents: list[Agent], part: Callable[[Agent], Any], plain: Any) -> list[Agent]:
    """The first agent with each value of that part, other than the plain one."""
    firsts = {encode(part(each)): each for each in reversed(agents) if part(each) != plain}
    return list(reversed(firsts.values()))
