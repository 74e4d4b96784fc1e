"""A random sample of a map's items, each with its very prompt, and its truth if there is any."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from fanfold import limits
from fanfold.concurrency import cooperatively
from fanfold.errors import Failure, FanfoldError, Invalid, Problem
from fanfold.inputs import omissions_of
from fanfold.orchestration.activities.collections import Entries, Results
from fanfold.orchestration.activities.resolver import Resolver
from fanfold.orchestration.progress import read_progress
from fanfold.orchestration.records import Run, State
from fanfold.policy.expand import expand
from fanfold.policy.labels import closed_fields
from fanfold.policy.owner import OwnerPolicy
from fanfold.policy.plan import AgentTask, ApprovalTask, Plan, RepeatTask, Schema
from fanfold.policy.references import INPUT, dependencies, mapped, referenced, with_earlier
from fanfold.policy.row_keys import chain_to, key_fields
from fanfold.policy.trials import may_act
from fanfold.service.estimates.forecast import items_of
from fanfold.service.estimates.trial_sizes import sizes
from fanfold.service.estimates.tuning.spending import Spending, why_stopped
from fanfold.service.results import marks, truth
from fanfold.service.results.answers import keys_of
from fanfold.service.results.rows import positions_in_trial
from fanfold.service.results.truth import Expect, Truth
from fanfold.specialists.prompt import Prompt
from fanfold.values import admit, decode, digest
from fanfold.wording import counted, listed

FEWEST_MARKS = 100
"""Fewer can never show that a setting loses under three points."""


class Item(NamedTuple):
    source: Any
    prompt: Prompt
    question: Prompt
    """What its reviewer is asked, if it has one."""
    truth: Truth | None


@dataclass
class Sample:
    items: list[Item]
    """In a random order, so that the first few are a random sample too."""
    population: float
    """How many items the whole run would ask about."""
    against: str
    expect: Expect | None
    schema: Schema | None
    """The task's own, with its labels."""
    closed_fields: dict[str, list[Any]]


async def draw(
    spending: Spending,
    plan: Plan,
    task: AgentTask,
    input: Any,
    size: int,
    expect: Expect | None,
    fields: Sequence[str],
    tell: Callable[[str], None],
) -> Sample:
    before = _Before(spending, plan, input)
    scale = await before.run_up_to(task, size, tell)
    rows = await before.collection(task.id, "for_each", task.for_each)
    found = [each async for each in cooperatively(items_of(rows))]
    sources, chain = [source for _, source, _ in found], chain_to(task, before.tasks)
    keys = keys_of(sources, key_fields(chain))
    schema = await before.schema(task)
    closed = closed_fields(schema or spending.app.catalog.agents[task.agent].response_schema)
    scope = marks.Scope(spending.policy.owner, None, task.id, task.agent)
    if expect:
        truths = truth.from_columns(sources, expect, closed, ())
    else:
        stored = map((await marks.read_marks(spending.app.store, scope)).get, keys)
        marked = truth.from_marks(sources, stored, chain, fields, are_chosen=True)
        truths = [each if each and each.values else None for each in marked]
    has_truth = bool(expect) or sum(map(bool, truths)) >= FEWEST_MARKS

    items, asked = list[Item](), set[str | int]()
    indexes = await before.indexes(task) or range(len(found))
    for at in marks.in_random_order(scope, keys):
        (item, source, state), index = found[at], indexes[at]
        is_wanted = len(items) < size and (truths[at] or not has_truth)
        with suppress(Failure):  # The item would fail without a call.
            if state != "completed" or not await before.holds(task, item=item, index=index):
                continue
            if not (is_wanted or task.distinct):
                asked.add(index)
                continue
            prompt = await before.prompt(task.id, "task", task.task, item=item, index=index)
            review = task.review.task if task.review else ""
            question = await before.prompt(task.id, "review", review, item=item, index=index)
            name = digest(prompt.own, question.own) if task.distinct else index
            if is_wanted and name not in asked:
                items.append(Item(source, prompt, question, truths[at] if has_truth else None))
            asked.add(name)
    if not items:
        lacking = "no row has a right answer" if has_truth else "it would ask about no row"
        raise Invalid(Problem("input_invalid", task.id, f"there is nothing to tune on: {lacking}"))
    against = "input" if expect else "marks" if has_truth else "today"
    return Sample(items, len(asked) * scale, against, expect, schema, closed)


class _Before(Resolver):
    """The input, and the results of a trial of the tasks that the map waits for."""

    def __init__(self, spending: Spending, plan: Plan, input: Any) -> None:
        super().__init__(expand(plan, spending.policy.tools), omissions_of(input))
        self._spending = spending
        self._plan = plan
        self._input = input
        self._values = {(INPUT, False): decode(admit(input, "input", limits.INPUT_BYTES))}

    @property
    def policy(self) -> OwnerPolicy:
        return self._spending.policy

    async def run_up_to(self, task: AgentTask, size: int, tell: Callable[[str], None]) -> float:
        """How many times more rows the whole run would give the map."""
        needs = {each.id: dependencies(each) for each in self._plan.tasks}
        if not (names := with_earlier(needs[task.id], needs)):
            return 1
        earlier = tuple(each for each in self._plan.tasks if each.id in names)
        barred = [
            t.id
            for t in earlier
            if may_act(t, self.policy) or isinstance(t, ApprovalTask | RepeatTask)
        ]
        if barred:
            message = (
                f"it waits for {listed(barred)}, and tuning runs no approval, loop or tool that "
                "acts; declare read_only=True, or tune a plan that takes these rows as its input"
            )
            raise Invalid(Problem("value_invalid", task.id, message))
        tell(f"Trying {listed(sorted(names))} first, on at most {counted(size, 'item')} of a map.")
        written, app = Plan.model_construct(tasks=earlier).written(), self._spending.app
        self._run: Run = await self._spending.trial(
            written, self._input, size, f"before tuning {task.id}", None
        )
        if self._run.status != "Completed":
            raise FanfoldError(why_stopped(self._run))
        self._results: Results = await app.results_of(self._run)
        grown = await sizes(app.store, self._run, await read_progress(app.store, self._run))
        return max((grown[name].gives for name in referenced(task.for_each)), default=1)

    async def indexes(self, task: AgentTask) -> list[int] | None:
        """`${index}` must be what it will be in the whole run, or the replies would not serve."""
        before = mapped(task.for_each, self.tasks)
        return await positions_in_trial(self._spending.app, self._run, before) if before else None

    async def value(self, root: str, sources: bool = False) -> Any:
        if (key := (root, sources and root != INPUT)) not in self._values:
            self._values[key] = await self._results.whole(root, sources=sources)
        return self._values[key]

    async def ending(self, task: str) -> State | None:
        node = await self._spending.app.store.nodes.get(self._run.id, task)
        return node.state if node else None

    async def map_result(self, task: str) -> Entries:
        return await self._results.of_map(task)

    async def empty_columns(self, query: str) -> list[str]:
        return []  # Only a query asks for them, and all of those have run.
