"""`App` as a program sees it. A map or a reduce is a plan of one task, and an ordinary run."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack, overload

from pydantic import TypeAdapter, ValidationError
from typing_extensions import TypedDict, TypeVar

from fanfold.errors import Invalid, Problem
from fanfold.policy.owner import OwnerPolicy, WorkflowLimits
from fanfold.service.estimates.tuning import Tuning, tune
from fanfold.service.python import operations
from fanfold.service.python.call import CallRun
from fanfold.service.python.frames import Frame
from fanfold.service.python.hosting import HostedApp
from fanfold.service.python.items import Items
from fanfold.service.python.stream import Rows
from fanfold.service.results.answers import Answers, read_answers
from fanfold.service.results.diff import Diff, diff
from fanfold.service.results.marks import ListedMark, all_marks, put_marks
from fanfold.service.results.row import Row
from fanfold.service.results.score import Score, ToCheck, score, to_check
from fanfold.service.results.truth import Expect
from fanfold.specialists.definition import Specialist
from fanfold.values import encode

if TYPE_CHECKING:
    from typing_extensions import TypeForm

S = TypeVar("S")
T = TypeVar("T", default=Any)


class Options(TypedDict, total=False):
    """Those up to `review` are a task's, and the others are a run's."""

    id: str
    when: Mapping[str, Any]
    execution: Mapping[str, Any]
    distinct: bool
    key: str
    votes: int
    files: list[str]
    review: Mapping[str, Any]
    fresh: bool
    economy: bool
    max_parallelism: int
    max_tokens: int
    max_cost: float


class App(HostedApp):
    """Specialists at work, from a folder, from code, or from both.

    Use it with `with` or `async with`. In a notebook, just make one.
    """

    @overload
    def map(
        self,
        specialist: Specialist[T] | str,
        items: Frame,
        task: str | None = ...,
        **options: Unpack[Options],
    ) -> Rows[dict[str, Any], T]: ...
    @overload
    def map(
        self,
        specialist: Specialist[T] | str,
        items: Iterable[Row[S, object]],
        task: str | None = ...,
        **options: Unpack[Options],
    ) -> Rows[S, T]: ...
    @overload
    def map(
        self,
        specialist: Specialist[T] | str,
        items: Iterable[S],
        task: str | None = ...,
        **options: Unpack[Options],
    ) -> Rows[S, T]: ...
    def map(
        self,
        specialist: Specialist[Any] | str,
        items: Any,
        task: str | None = None,
        **options: Unpack[Options],
    ) -> Rows[Any, Any]:
        """Ask a specialist about each item: a JSON value, a dataclass, a model or a frame's row.

        `task` is `${item}` by default, and `${item.result}` for another map's rows. An item that
        fails gives a row with an `error`. Leaving the loop early suspends the run. Raises
        `RunStopped` if the run itself fails.
        """
        when, key, review = options.get("when"), options.get("key"), self._review(options)
        job = partial(
            operations.of_map,
            task=task,
            when=when,
            key=key,
            review=review,
            has_files="files" in options,
        )
        return self._ask("map", specialist, items, job, options, has_rows=True)

    def reduce(
        self,
        specialist: Specialist[T] | str,
        items: Iterable[Any] | Frame,
        task: str = "${items}",
        *,
        group_by: str | None = None,
        each: str | None = None,
        **options: Unpack[Options],
    ) -> Rows[Any, T]:
        """Have a specialist merge a map's rows, or any values, into one row or one for each group.

        Of a row, `each` and `group_by` read `${item.source}` and `${item.result}`. The specialist
        is told of the rows that failed, and its own row is then `partial`.
        """
        job = partial(operations.of_reduce, task=task, group_by=group_by, each=each)
        return self._ask("reduce", specialist, items, job, options, has_rows=bool(group_by))

    def results(self, run_id: str, task: str, output: "TypeForm[T] | None" = None) -> Rows[Any, T]:
        """The rows of any run's task, each result as an `output`. An active run is followed."""
        return Rows(self, task, _parser(output), run_id)

    async def score(
        self,
        run_id: str,
        task: str | None = None,
        *,
        expect: Expect | None = None,
        fields: Sequence[str] = (),
    ) -> Score:
        """How often a map's answers are right, by `expect={"field": "column"}` or by the marks."""
        answers = await self._answers(run_id, task)
        return await self.on_own_loop(lambda: score(self.store, answers, expect, fields))

    async def unmarked(
        self, run_id: str, task: str | None = None, limit: int = 20
    ) -> list[ToCheck]:
        """The next rows to mark. Marked in this order, they are a random sample."""
        answers = await self._answers(run_id, task)
        return await self.on_own_loop(lambda: to_check(self.store, answers, limit))

    async def mark(
        self, run_id: str, verdicts: Mapping[int, bool | Mapping[str, Any]], task: str | None = None
    ) -> None:
        """For each row's index: whether its answer is right, or the right values of its fields."""
        answers = await self._answers(run_id, task)
        await self.on_own_loop(lambda: put_marks(self.store, answers, verdicts))

    async def marks(self) -> list[ListedMark]:
        return await self.on_own_loop(lambda: all_marks(self.store))

    async def diff(
        self,
        before: str,
        after: str,
        task: str | None = None,
        *,
        key: str | None = None,
        fields: Sequence[str] = (),
        expect: Expect | None = None,
    ) -> Diff:
        """The rows that changed, came and went between two runs."""
        runs = await self.find(before), await self.find(after)
        return await self.on_own_loop(
            partial(diff, self, *runs, task, key=key, fields=fields, expect=expect)
        )

    async def tune(self, plan: Mapping[str, Any] | str, input: Any = None, **how: Any) -> Tuning:
        """The cheapest settings that keep a map's answers. It takes the options of the command."""
        return await self.on_own_loop(partial(tune, self, plan, input, **how))

    async def _answers(self, run_id: str, task: str | None) -> Answers:
        return await self.on_own_loop(partial(read_answers, self, await self.find(run_id), task))

    def _ask(
        self,
        name: str,
        specialist: Specialist[Any] | str,
        items: Any,
        job_of: Callable[[Items], operations.Operation],
        options: Options,
        *,
        has_rows: bool,
    ) -> Rows[Any, Any]:
        """If the task `has_rows`, one that fails does not stop the others."""
        slug, review = self._slug(specialist), self._review(options)
        defined = self.specialists.get(slug)
        if unknown := sorted(options.keys() - Options.__annotations__.keys()):
            raise TypeError(f"{name}() got an unexpected keyword argument {unknown[0]!r}")
        policy, id = self._limited(options), options.get("id", name)
        listed = partial(Items, with_files="files" in options)
        sources = items if isinstance(items, Rows) else listed(items)

        async def prepare() -> operations.Operation:
            job = job_of(listed(await sources) if isinstance(sources, Rows) else sources)
            execution = {"continue_on_error": has_rows, **options.get("execution", {})}
            task = {"id": id, "type": "sub_agent", "agent": slug, "execution": execution}
            own = {
                each: options.get(each) for each in ("when", "distinct", "key", "votes", "files")
            }
            return replace(job, task=task | own | {"review": review} | job.task)

        fresh = options.get("fresh", False)
        call = CallRun(self, prepare, policy, fresh=fresh, title=f"{id} {slug}")
        return Rows(self, id, _parser(defined and defined.output), call)

    def _slug(self, specialist: Specialist[Any] | str) -> str:
        if not isinstance(specialist, Specialist):
            return specialist
        if specialist is not self.specialists.get(specialist.name):
            message = "this App was not given it; make a new App with it in `specialists`"
            raise Invalid(Problem("agent_unknown", repr(specialist), message))
        return specialist.name

    def _review(self, options: Options) -> Any:
        """Its `agent` may be a `Specialist`."""
        if (review := options.get("review")) is None:
            return None
        if not (isinstance(review, Mapping) and "agent" in review):
            raise TypeError('review must be like {"agent": critic, "task": "Is it polite?"}')
        return {**review, "agent": self._slug(review["agent"])}

    def _limited(self, options: Options) -> OwnerPolicy:
        policy = self.catalog.program
        limits = {
            key: value for key, value in options.items() if key in WorkflowLimits.model_fields
        }
        try:
            return replace(
                policy, budget=WorkflowLimits.model_validate(dict(policy.budget) | limits)
            )
        except ValidationError as error:
            found = (Problem("value_invalid", str(e["loc"][0]), e["msg"]) for e in error.errors())
            raise Invalid(*found) from None


def _parser(output: Any) -> Callable[[Any], Any]:
    if output in (None, str):
        return lambda answer: answer
    adapter: TypeAdapter[Any] = TypeAdapter(output)
    return lambda answer: adapter.validate_json(encode(answer))
