"""Runs one agent or one tool of a catalog. The model stack is imported when an agent needs it."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, Any, TypeVar

from fanfold import limits
from fanfold.codes import Code
from fanfold.errors import Failure, Invalid, Problem, suggest
from fanfold.logs import correlated, log
from fanfold.policy.plan import Schema
from fanfold.specialists.call_keys import CallKeys
from fanfold.specialists.catalog import Agent, Catalog, ChatTool, McpServer, Model, WorkflowTool
from fanfold.specialists.models import providers, stand_in
from fanfold.specialists.models.prices import Prices
from fanfold.specialists.prompt import Prompt
from fanfold.specialists.tools import skills
from fanfold.specialists.tools.builtin import builtin
from fanfold.specialists.tools.handlers import BadArguments, Threads, failure_of, invoke, plain
from fanfold.specialists.turn import Clock, Event, Replies, Supervisor, Turn, current_turn
from fanfold.usage import Usage
from fanfold.values import encode

if TYPE_CHECKING:
    from fanfold.specialists.agent_loop import AgentLoop
    from fanfold.specialists.models.model_client import ModelClient
    from fanfold.specialists.models.request import Request
    from fanfold.specialists.models.shared_limiter import Leases
    from fanfold.specialists.tools.mcp_client import Connection

T = TypeVar("T")

ASSUMED_WINDOW = 32_000
"""Tokens, when `max_input_tokens` is not set. A chunk that proves too long is split."""
SAFE_BYTES_PER_TOKEN = 2.7
"""English has about 4; JSON, code and other scripts have nearer 3."""
SERVER_BYTES = 8_000
"""The room left for an MCP server's tool schemas, which are not known without connecting."""
SMALLEST_BUDGET = 256


@dataclass(frozen=True, slots=True)
class TurnResult:
    text: str
    model: str
    tool_calls: list[Event]


class Runner:
    """Bound to the event loop that first uses it. Close it on that loop."""

    def __init__(
        self,
        catalog: Catalog,
        before: "Runner | None" = None,
        leases: "Callable[[], Leases] | None" = None,
    ) -> None:
        """After an edit, the models keep what the runner `before` has learned of their limits.

        Through `leases`, they share the limits that the app sets with other processes.
        """
        self._leases = leases
        self.catalog = catalog
        self._threads = Threads()
        self._models: list[ModelClient] = before._models if before else []
        self._connections: dict[str, Connection] = {}
        self._loops: dict[str, AgentLoop] = {}
        self._variants: dict[tuple[object, ...], Runner] = {}
        self._turns = 0
        self._turn_ended = asyncio.Event()

    def variant(self, slug: str, model: str, reasoning_effort: str | None, pack: int) -> "Runner":
        """One whose agent has these settings. It shares all that this one has to close."""
        if (key := (slug, model, reasoning_effort, pack)) not in self._variants:
            own, agents = self.catalog.agents[slug], self.catalog.agents
            settings = replace(own.configuration, reasoning_effort=reasoning_effort)
            agent = replace(own, model=self._entry(model), configuration=settings, pack=pack)
            variant = self._variants[key] = copy(self)
            variant.catalog = replace(self.catalog, agents={**agents, slug: agent})
            variant._loops = {}
        return self._variants[key]

    def require(self, slugs: Iterable[str]) -> None:
        """Get these agents ready, or raise Invalid with all that they lack here."""
        problems: list[Problem] = []
        for slug in slugs:
            try:
                self._loop(slug)
            except Invalid as invalid:
                problems += invalid.problems
        if problems:
            raise Invalid(*dict.fromkeys(problems))

    def unpriced(self, slugs: Iterable[str]) -> list[str]:
        """Their models that have no known price. Without a provider here, nobody can tell yet."""
        agents, env = self.catalog.agents, self.catalog.env
        return sorted(
            {
                agent.model.alias
                for agent in (agents[slug] for slug in slugs if slug in agents)
                if providers.seller(agent.model, env).url and not Prices(agent.model, env).rates(0)
            }
        )

    async def ask(
        self,
        slug: str,
        prompt: Prompt,
        *,
        usage: Usage,
        requester: str,
        schema: Schema | None = None,
        timeout: float | None = None,
        supervisor: Supervisor | None = None,
        replies: Replies | None = None,
        call_keys: CallKeys | None = None,
        caller: Clock | None = None,
    ) -> dict[str, Any]:
        """A specialist's envelope, or a Failure. `usage` grows in either case.

        `caller` is the clock of the agent that delegates the task, if one does.
        """
        loop, agent = self._ready(slug), self.catalog.agents[slug]
        if timeout and timeout > agent.timeout:
            timeout = None
        work = loop.answer(prompt, agent.response_schema if schema is None else schema)
        clock = Clock(timeout or agent.timeout, caller)
        turn = Turn(
            usage, requester, clock, supervisor=supervisor, replies=replies, in_run=not caller
        )
        turn.call_keys = call_keys or turn.call_keys
        # A plan's timeout is a deadline that its author chose, and has `retry` to go with it.
        turn.may_resend = turn.in_run and not timeout
        return await self._take(turn, work, agent, timeout)

    async def converse(
        self,
        slug: str,
        messages: Sequence[tuple[str, str]],
        *,
        usage: Usage,
        requester: str,
        guidance: str = "",
        tools: Sequence[ChatTool] = (),
        on_event: Callable[[Event], None] | None = None,
    ) -> TurnResult:
        """One turn with history, delegates and `tools`. A tool's StoreError ends it."""
        loop, agent = self._loop(slug), self.catalog.agents[slug]
        extra = [*(self._delegate(*each) for each in agent.delegates.items()), *tools]
        turn = Turn(usage, requester, Clock(agent.timeout), on_event)
        text = await self._take(turn, loop.converse(messages, guidance, extra), agent)
        return TurnResult(text, agent.model.name, turn.tool_calls)

    async def call(
        self, tool: WorkflowTool, args: dict[str, Any], *, timeout: float | None = None
    ) -> Any:
        """A workflow tool's result as JSON data, or a Failure."""
        seconds = timeout or limits.ATTEMPT_SECONDS
        clock = Clock(seconds)
        started, entry = monotonic(), dict[str, Any]()
        try:
            async with clock:
                value = await invoke(tool.handler, args, self._threads)
        except BadArguments as error:
            entry["error"] = str(error)
            message = f"The arguments do not fit the tool {tool.name!r}. The logs say how."
            raise Failure(Code.ARGUMENTS_INVALID, message) from None
        except Exception as error:
            if clock.expired():
                entry["error"] = f"no result after {seconds:g} s"
                raise _timed_out(Code.TASK_TIMEOUT, tool.name, seconds) from None
            entry.update(error=repr(error), exc_info=error)
            raise failure_of(tool.name, error, Code.TASK_RAISED) from None
        finally:
            write = log.warning if entry else log.info
            write("tool_call", tool=tool.name, seconds=round(monotonic() - started, 3), **entry)
        try:
            return plain(value)
        except (TypeError, ValueError, RecursionError) as error:
            log.error("tool_result_invalid", tool=tool.name, error=repr(error))
            message = f"The tool {tool.name!r} returned something that is not JSON data."
            raise Failure(Code.TOOL_RESULT_NOT_JSON, message) from None

    async def first_request(
        self, slug: str, prompt: Prompt, schema: Schema | None
    ) -> tuple["Request", "ModelClient"]:
        """What `ask` would send first, and through which client."""
        loop, own = self._ready(slug), self.catalog.agents[slug].response_schema
        return await loop.first_request(prompt, own if schema is None else schema), loop.model

    def model_named(self, alias: str) -> "ModelClient":
        model = self._entry(alias)
        with _as_failure():
            return self._model(model, stand_in.endpoint(model, self.catalog.env))

    def _entry(self, alias: str) -> Model:
        return next(
            (each for each in self.catalog.models if each.alias == alias), Model(alias, alias)
        )

    def economy(self, slug: str) -> str:
        """How the agent's model is had at half price: `flex`, `batch`, or not at all."""
        model, env = self.catalog.agents[slug].model, self.catalog.env
        how = Prices(model, env).economy
        return "" if how == "batch" and stand_in.answers_for(model, env) else how

    def model_at(self, name: str, url: str) -> "ModelClient":
        """What limits and prices the requests that the app's own client sends to `url`."""
        model = providers.identify(name, url, self.catalog.models, self.catalog.env)
        try:
            endpoint = stand_in.endpoint(model, self.catalog.env)
        except Invalid:  # No specialist can use this model here, but the client has its own key.
            endpoint = providers.Endpoint(model.provider or "openai", {}, {})
        return self._model(model, endpoint)

    def input_budget(self, slug: str, *, look_up: bool = False) -> int:
        """How many UTF-8 bytes of task to aim for. It depends on the catalog alone.

        With `look_up`, a model that is listed with a small window gets less. That is slow at first.
        """
        agent = self.catalog.agents[slug]
        window: float = agent.model.max_input_tokens or ASSUMED_WINDOW
        if look_up and not agent.model.max_input_tokens:
            window = min(window, Prices(agent.model, self.catalog.env).window or window)
        window = min(window, agent.model.tokens_per_minute or window)
        tools = [(tool.name, tool.description, tool.parameters) for tool in _tools(agent)]
        taken = len(encode([_instructions(agent), tools, agent.response_schema]))
        taken += SERVER_BYTES * len(agent.servers)
        return max(int(window * SAFE_BYTES_PER_TOKEN) - taken, SMALLEST_BUDGET)

    async def retire(self) -> None:
        """Once the turns in flight have ended, close all that the next runner does not share."""
        try:
            while self._turns:
                self._turn_ended.clear()
                await self._turn_ended.wait()
        finally:
            await self._disconnect()

    async def close(self) -> None:
        await self._disconnect()
        await asyncio.gather(*(each.close() for each in self._models))

    async def _disconnect(self) -> None:
        await asyncio.gather(*(each.close() for each in self._connections.values()))

    async def _take(
        self, turn: Turn, work: Awaitable[T], agent: Agent, plan_timeout: float | None = None
    ) -> T:
        token = current_turn.set(turn)
        self._turns += 1
        try:
            async with turn.clock:
                return await work
        except TimeoutError:
            code = Code.TASK_TIMEOUT if plan_timeout else Code.AGENT_TIMEOUT
            failure = _timed_out(code, agent.slug, plan_timeout or agent.timeout)
            log.warning("agent_timeout", error=str(failure))
            raise failure from None
        finally:
            current_turn.reset(token)
            self._turns -= 1
            self._turn_ended.set()

    def _delegate(self, slug: str, hint: str) -> ChatTool:
        async def delegate(task: str) -> Any:
            turn = current_turn.get()
            with correlated(delegate=slug):
                try:
                    envelope = await self.ask(
                        slug,
                        Prompt(task),
                        usage=turn.usage,
                        requester=turn.requester,
                        caller=turn.clock,
                    )
                except Failure as failure:
                    log.warning("delegate_failed", code=failure.code, error=str(failure))
                    message = "The specialist could not complete the task."
                    raise Failure(failure.code, message, failure.severity) from None
            return envelope["text"]

        task = "Everything the specialist needs: it sees nothing of this conversation."
        return builtin(f"delegate_{slug}", hint, delegate, task=task)

    def _ready(self, slug: str) -> "AgentLoop":
        with _as_failure():
            return self._loop(slug)

    def _loop(self, slug: str) -> "AgentLoop":
        if ready := self._loops.get(slug):
            return ready
        agents = self.catalog.agents
        if slug not in agents:
            raise Invalid(Problem("agent_unknown", slug, f"no such agent; {suggest(slug, agents)}"))
        agent = agents[slug]
        if agent.lacks:
            raise Invalid(*agent.lacks)
        model = agent.model
        endpoint = stand_in.endpoint(model, self.catalog.env)

        from fanfold.specialists.agent_loop import AgentLoop

        self._loops[slug] = AgentLoop(
            agent,
            _instructions(agent),
            _tools(agent),
            [self._connection(server) for server in agent.servers],
            self._model(model, endpoint),
            self._threads,
            partial(self.input_budget, slug, look_up=True),
        )
        return self._loops[slug]

    def _model(self, model: Model, endpoint: providers.Endpoint) -> "ModelClient":
        from fanfold.specialists.models.model_client import ModelClient

        client = next((each for each in self._models if each.serves(model, endpoint)), None)
        if not client:
            client = ModelClient(model, endpoint, self.catalog.env, self._leases)
            self._models.append(client)
        return client

    def _connection(self, server: McpServer) -> "Connection":
        from fanfold.specialists.tools.mcp_client import Connection

        if server.name not in self._connections:
            self._connections[server.name] = Connection(server, self.catalog)
        return self._connections[server.name]


@contextmanager
def _as_failure() -> Iterator[None]:
    """The run was accepted elsewhere, or earlier, and this process lacks a setting for it."""
    try:
        yield
    except Invalid as invalid:
        no_provider = invalid.problems[0].code == Code.NOT_CONFIGURED
        code = Code.NOT_CONFIGURED if no_provider else Code.AGENT_UNAVAILABLE
        raise Failure(code, str(invalid)) from None


def _timed_out(code: Code, name: str, seconds: float) -> Failure:
    return Failure(code, f"{name!r} did not finish within {seconds:g} s.")


def _instructions(agent: Agent) -> str:
    return "\n\n".join(filter(None, [agent.instructions, skills.listing(agent.skills)]))


def _tools(agent: Agent) -> list[ChatTool]:
    tools = [*agent.tools, *skills.tools(agent.skills)]
    if agent.web_request:
        from fanfold.specialists.tools import web_request

        tools.append(web_request.tool(agent.web_request))
    return tools
