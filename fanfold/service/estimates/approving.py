"""What a waiting run will buy if an approval is given, from the results that it has so far."""

from contextlib import suppress
from typing import Any

from typing_extensions import TypedDict

from fanfold.errors import Failure, NotFound
from fanfold.inputs import Omissions
from fanfold.orchestration.activities.collections import Entries, Results, read_omissions
from fanfold.orchestration.activities.empty_results import read_columns
from fanfold.orchestration.progress import read_progress
from fanfold.orchestration.records import SETTLED, Run, State
from fanfold.policy.expand import ExpandedPlan
from fanfold.policy.plan import AgentTask, CallTask
from fanfold.policy.references import dependencies, with_later
from fanfold.service.app import BaseApp
from fanfold.service.estimates.forecast import Calls, Forecast, Known, in_all
from fanfold.specialists.models.prices import Prices
from fanfold.usage import BYTES_PER_TOKEN
from fanfold.values import decode, encode

ANSWER_TOKENS = 200


class Approving(TypedDict):
    """The calls of the tasks that wait for an approval."""

    specialist_calls: Calls
    tool_calls: Calls
    cost: float | None
    """The list price of the most calls, without those of `unpriced`. None if that leaves none."""
    answer_tokens: int
    """The length that `cost` assumes for each answer."""
    unpriced: list[str]
    """The tasks whose prompts or price cannot be known yet."""


class _SoFar(Known):
    """It knows the results of a run's ended tasks too."""

    def __init__(
        self,
        app: BaseApp,
        run: Run,
        plan: ExpandedPlan,
        input: Any,
        omissions: Omissions,
        results: Results,
        ended: dict[str, State],
    ) -> None:
        super().__init__(plan, app.owner_of(run), input, omissions)
        self._store, self._run, self._results, self.ended = app.store, run, results, ended

    async def value(self, root: str, sources: bool = False) -> Any:
        if root in self.ended and root not in self._values:
            self._values[root] = await self._results.whole(root, sources=True)
        return await super().value(root)

    async def ending(self, task: str) -> State:
        return self.ended.get(task) or await super().ending(task)

    async def map_result(self, task: str) -> Entries:
        return await (self._results.of_map if task in self.ended else super().map_result)(task)

    async def empty_columns(self, query: str) -> list[str]:
        stored = await read_columns(self._store, self._run.id, query)
        return stored or await super().empty_columns(query)


async def approving(app: BaseApp, run: Run, request_id: str) -> Approving:
    asked = {each.request_id: each.node_id for each in await app.pending(run.id)}
    if request_id not in asked or run.trial or run.owner_kind == "python_workflow":
        raise NotFound("only a pending approval of a whole plan has a cost")
    plan, progress = await app.expanded_plan(run), await read_progress(app.store, run)
    ended = {t.vertex.id: t.node.state for t in progress if t.node and t.state in SETTLED}
    input, omissions = decode(await app.input(run)), await read_omissions(app.store, run)
    known = _SoFar(app, run, plan, input, omissions, await app.results_of(run), ended)
    later = with_later({asked[request_id]}, {task.id: dependencies(task) for task in plan.tasks})
    specialists, tools, costs = list[Calls](), list[Calls](), dict[str, float | None]()
    for _, task in known.in_order():
        if not isinstance(task, CallTask) or task.id in ended:
            continue
        found = Forecast(Calls(least=0, most=None), [])
        with suppress(Failure):  # The run will report it.
            found = await known.foresee(task)
        if task.id in later and found.calls["most"] != 0:
            (specialists if isinstance(task, AgentTask) else tools).append(found.calls)
            if isinstance(task, AgentTask):
                costs[task.id] = _list_price(app, task, found)
    priced = [cost for cost in costs.values() if cost is not None]
    return Approving(
        specialist_calls=in_all(specialists),
        tool_calls=in_all(tools),
        cost=sum(priced) if priced or not costs else None,
        answer_tokens=ANSWER_TOKENS,
        unpriced=[name for name, cost in costs.items() if cost is None],
    )


def _list_price(app: BaseApp, task: AgentTask, found: Forecast) -> float | None:
    agent, most = app.catalog.agents.get(task.agent), found.calls["most"]
    # Images, and what tools bring in, may be most of such a call.
    if not (agent and most and found.prompts) or task.files or agent.offered:
        return None
    schema = task.response_schema or agent.response_schema
    shared = len(encode([agent.instructions, found.prompts[0].shared, schema])) / agent.pack
    own = sum(len(each.own.encode()) for each in found.prompts) / len(found.prompts)
    read = round((shared + own) / BYTES_PER_TOKEN)
    rates = Prices(agent.model, app.env).rates(read)
    return rates and most * rates.cost(read, ANSWER_TOKENS, 0, 0)
