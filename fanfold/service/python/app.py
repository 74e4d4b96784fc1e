"""`App` as a program sees it. A map or a reduce is a plan of one task, and an ordinary run."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar, Unpack, overload

from msgspec import to_builtins
from pydantic import TypeAdapter
from typing_extensions import TypedDict

from fanfold.errors import Invalid, Problem
from fanfold.policy.owner import Budget
from fanfold.service import rows
from fanfold.service.python import frames, reducing
from fanfold.service.python.hosting import Host
from fanfold.service.python.row import Row
from fanfold.service.python.stream import Rows
from fanfold.specialists.definition import Specialist
from fanfold.values import canonical, digest, encode

S = TypeVar("S")
T = TypeVar("T")


class Options(TypedDict, total=False):
    """`when` and `execution` are a task's, and the others are a run's."""

    when: Mapping[str, Any]
    execution: Mapping[str, Any]
    fresh: bool
    max_parallelism: int
    max_tokens: int
    max_cost: float


class App(Host):
    """Specialists at work, from a folder, from code, or from both.

    Use it with `with` or `async with`. In a notebook, just make one.
    """

    @overload
    def map(
        self,
        specialist: Specialist[T],
        items: Iterable[S],
        task: str = ...,
        **options: Unpack[Options],
    ) -> Rows[S, T]: ...
    @overload
    def map(
        self, specialist: str, items: Iterable[S], task: str = ..., **options: Unpack[Options]
    ) -> Rows[S, Any]: ...
    def map(
        self,
        specialist: Specialist[Any] | str,
        items: Iterable[Any],
        task: str = "${item}",
        **options: Unpack[Options],
    ) -> Rows[Any, Any]:
        """Ask a specialist about each item: a JSON value, a dataclass, a model or a frame's row.

        An item that fails gives a row with an `error`. Leaving the loop early suspends the run, and
        the same call continues it. Raises `RunStopped` if the run itself fails.
        """
        given = frames.records(items)
        execution = {"continue_on_error": True, **options.get("execution", {})}
        written = {"task": task, "for_each": "${input}", "execution": execution}

        async def prepare() -> tuple[dict[str, Any], Any]:
            return written, frames.as_json(given)

        return self._ask("map", specialist, prepare, options, given)

    @overload
    def reduce(
        self,
        specialist: Specialist[T],
        items: Iterable[Any],
        task: str = ...,
        *,
        group_by: str | None = ...,
        each: str | None = ...,
        **options: Unpack[Options],
    ) -> Rows[Any, T]: ...
    @overload
    def reduce(
        self,
        specialist: str,
        items: Iterable[Any],
        task: str = ...,
        *,
        group_by: str | None = ...,
        each: str | None = ...,
        **options: Unpack[Options],
    ) -> Rows[Any, Any]: ...
    def reduce(
        self,
        specialist: Specialist[Any] | str,
        items: Iterable[Any],
        task: str = "${items}",
        *,
        group_by: str | None = None,
        each: str | None = None,
        **options: Unpack[Options],
    ) -> Rows[Any, Any]:
        """Have a specialist merge a map's rows, or any values, into one row or one for each group.

        Of a row, `each` and `group_by` read `${item.source}` and `${item.result}`. The specialist
        is told of the rows that failed.
        """
        given = items if isinstance(items, Rows) else frames.records(items)

        async def prepare() -> tuple[dict[str, Any], Any]:
            values = await given if isinstance(given, Rows) else given
            return reducing.task_and_input(values, task, group_by, each)

        return self._ask("reduce", specialist, prepare, options, None)

    @overload
    def results(self, run_id: str, task: str) -> Rows[Any, Any]: ...
    @overload
    def results(self, run_id: str, task: str, output: type[T]) -> Rows[Any, T]: ...
    def results(self, run_id: str, task: str, output: Any = None) -> Rows[Any, Any]:
        """The rows of any run's task, each result as an `output`. An active run is followed."""
        return Rows(self, task, partial(_row, _parser(output), None), run_id)

    def _ask(
        self,
        name: str,
        specialist: Specialist[Any] | str,
        prepare: Callable[[], Awaitable[tuple[dict[str, Any], Any]]],
        options: Options,
        sources: list[Any] | None,
    ) -> Rows[Any, Any]:
        slug = specialist if isinstance(specialist, str) else specialist.name
        defined = self.specialists.get(slug)
        if isinstance(specialist, Specialist) and specialist is not defined:
            message = "this App was not given it; make a new App with it in `specialists`"
            raise Invalid(Problem("agent_unknown", repr(specialist), message))
        if unknown := sorted(options.keys() - Options.__annotations__.keys()):
            raise TypeError(f"{name}() got an unexpected keyword argument {unknown[0]!r}")
        limits = {key: value for key, value in options.items() if key in Budget.model_fields}
        policy = self.catalog.program
        policy = replace(policy, budget=Budget.model_validate(dict(policy.budget) | limits))

        async def start() -> str:
            written, input = await prepare()
            chosen = {key: value for key, value in options.items() if key in ("when", "execution")}
            plan = {"tasks": [{"id": name, "type": "sub_agent", "agent": slug} | chosen | written]}
            work = digest(canonical(plan), encode(input), self._fingerprint(slug))
            fresh = options.get("fresh", False)
            return await self.start_or_continue(
                plan, input, policy, work, fresh=fresh, title=f"{name} {slug}"
            )

        return Rows(self, name, partial(_row, _parser(defined and defined.output), sources), start)

    def _fingerprint(self, slug: str) -> bytes:
        """An edited specialist must not continue a run that holds its old answers."""
        if not (agent := self.catalog.agents.get(slug)):
            return b""
        tools = [(tool.name, tool.description, tool.parameters) for tool in agent.tools]
        how = agent.model.name, to_builtins(agent.configuration)
        return canonical([agent.instructions, agent.response_schema, tools, how])


def _parser(output: Any) -> Callable[[Any], Any]:
    if output in (None, str):
        return lambda answer: answer
    adapter: TypeAdapter[Any] = TypeAdapter(output)
    return lambda answer: adapter.validate_json(encode(answer))


def _row(parse: Callable[[Any], Any], sources: list[Any] | None, row: rows.Row) -> Row[Any, Any]:
    source = row.source if sources is None else sources[row.position]
    result = parse(row.answer) if row.status == "completed" else None
    return Row(row.position, source, result, row.status, row.error, row.group)
