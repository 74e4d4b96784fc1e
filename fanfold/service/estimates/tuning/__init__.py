"""`tune`: the cheapest settings of a map's specialist that keep its answers. It edits nothing."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from msgspec import to_builtins
from typing_extensions import TypedDict

from fanfold import limits
from fanfold.codes import Code
from fanfold.errors import Invalid, Problem, suggest
from fanfold.folder_rows import as_texts
from fanfold.orchestration.graph import graph_of
from fanfold.orchestration.records import Setting
from fanfold.policy.expand import expand
from fanfold.policy.labels import closed_fields
from fanfold.policy.owner import OwnerPolicy
from fanfold.policy.plan import AgentTask, Plan
from fanfold.policy.schemas import with_any_labels
from fanfold.service.app import BaseApp, check_max_cost
from fanfold.service.estimates.tuning.contest import MARGIN, Contest, Tried, untried
from fanfold.service.estimates.tuning.sample import draw
from fanfold.service.estimates.tuning.search import search
from fanfold.service.estimates.tuning.spending import Spending
from fanfold.service.results.answers import chosen_task
from fanfold.service.results.truth import Expect
from fanfold.service.status.types import Usage
from fanfold.specialists.catalog import Agent
from fanfold.values import as_text, encode
from fanfold.wording import counted, dollars

SAMPLE = 1_000
FEWEST_ROWS = 99
"""Even if none of fewer rows is lost, that may be chance."""
PILOT = 20
"""The rows that show what a row costs, before a budget is set."""
SAMPLES_WORTH = 3.8
"""The default budget, in runs of today's settings over the sample."""


class Tuning(TypedDict):
    task: str
    specialist: str
    against: str | None
    """The truth in the `input` or in the `marks`, or else the answers of `today`'s settings."""
    fields: list[str]
    """Those of the answer that were compared."""
    tried: list[Tried]
    """The first is today's settings."""
    choice: Tried
    """It is today's if no change is recommended."""
    reason: str
    lines: list[str]
    """What to put in the specialist's file."""
    max_cost: float | None
    usage: Usage


async def tune(
    app: BaseApp,
    plan: Mapping[str, Any] | str,
    input: Any,
    *,
    task: str | None = None,
    sample: int = SAMPLE,
    expect: Expect | None = None,
    fields: Sequence[str] = (),
    max_cost: float | None = None,
    agent: str | None = None,
    tell: Callable[[str], None] = lambda _: None,
) -> Tuning:
    """`tell` is given a sentence before each thing that is bought."""
    _check_amounts(sample, max_cost)
    if app.sends_files(plan):
        raise Invalid(Problem("value_invalid", "files", "a plan that sends files cannot be tuned"))
    input = as_texts(input)
    checked, policy = await asyncio.to_thread(app.checked, plan, input, agent)
    own = _tuned_task(checked, policy, task)
    specialist = app.catalog.agents[own.agent]
    closed = closed_fields(with_any_labels(own.response_schema or specialist.response_schema or {}))
    names = list(expect or fields or closed)
    today = Setting(
        own.agent,
        specialist.model.alias,
        specialist.configuration.reasoning_effort,
        specialist.pack,
    )
    spending = Spending(app, policy, max_cost or policy.budget.max_cost)
    against, tried = None, [choice := untried(today)]
    reason = "The answer is free text, which cannot be compared, so no change is recommended."
    if names:
        _require_ready(app, own.agent)
        drawn = await draw(spending, checked, own, input, sample, expect, names, tell)
        contest = Contest(spending, own, drawn, names, today, tell)
        pilot = await contest.price_of_today(PILOT)
        if not max_cost:
            spending.limit(SAMPLES_WORTH * len(drawn.items) * pilot)
        tell(
            f"The whole map costs about {dollars(pilot * drawn.population)} today. Tuning on up to "
            f"{counted(len(drawn.items), 'row')} will spend at most {dollars(spending.most or 0)}."
        )
        try:
            await search(contest, app.runner, specialist)
        except asyncio.CancelledError:
            tell(f"Stopped after {dollars(spending.usage.cost or 0)} and one unfinished trial.")
            raise
        against, tried, choice = drawn.against, contest.tried, contest.choice
        reason = _reason(tried, choice, len(drawn.items))
    return Tuning(
        task=own.id,
        specialist=own.agent,
        against=against,
        fields=names,
        tried=tried,
        choice=choice,
        reason=reason,
        lines=_lines(specialist, choice),
        max_cost=spending.most,
        usage=to_builtins(spending.usage),
    )


def _check_amounts(sample: int, max_cost: float | None) -> None:
    if not 0 < sample <= limits.TUNED_ROWS:
        raise Invalid(
            Problem("value_invalid", "sample", f"must be from 1 to {limits.TUNED_ROWS:,}")
        )
    check_max_cost(max_cost)


def _tuned_task(plan: Plan, policy: OwnerPolicy, name: str | None) -> AgentTask:
    name = chosen_task(graph_of(expand(plan, policy.tools), {}), name)
    maps = {t.id: t for t in plan.tasks if isinstance(t, AgentTask) and t.for_each is not None}
    if name not in maps:
        message = f"{name[:100]!r} is not a specialist's map outside a loop; {suggest(name, maps)}"
        raise Invalid(Problem("value_invalid", "task", message))
    return maps[name]


def _require_ready(app: BaseApp, slug: str) -> None:
    app.runner.require([slug])
    for model in app.runner.unpriced([slug]):
        message = f"the price of {model!r} is unknown; give input_price and output_price for it"
        raise Invalid(Problem(Code.PRICE_UNKNOWN, "models", message))


def _reason(tried: list[Tried], choice: Tried, rows: int) -> str:
    today, verdicts = tried[0], {each["verdict"] for each in tried}
    margin, stopped = f"{MARGIN * 100:.0f} points", "stopped" in verdicts
    if choice is not today:
        times = (today["cost"] or 0) / (choice["cost"] or 1e-12)
        saving = f"costs {times:.1f} times less" if choice["cost"] else "costs nothing"
        more = " The budget ended the search early." if stopped else ""
        return f"The choice {saving}, and loses less than {margin} with 95% confidence.{more}"
    if stopped and rows >= FEWEST_ROWS:
        return "The budget ran out first, so no change is recommended. Raise max_cost."
    if "unclear" in verdicts or rows < FEWEST_ROWS:
        return (
            f"{counted(rows, 'row')} cannot tell whether a cheaper setting loses {margin}, so no "
            "change is recommended. A larger sample may."
        )
    return "No cheaper setting kept the answers, so no change is recommended."


def _lines(specialist: Agent, choice: Tried) -> list[str]:
    lines = []
    if choice["model"] != specialist.model.alias:
        lines.append(f"model: {encode(choice['model']).decode()}")
    if (effort := choice["reasoning_effort"]) != specialist.configuration.reasoning_effort:
        # The line replaces the file's own, so it keeps the other settings.
        settings = to_builtins(specialist.configuration) | {"reasoning_effort": effort}
        kept = {name: value for name, value in settings.items() if value not in (None, {})}
        lines.append(f"agent_configuration: {as_text(kept)}")
    if choice["pack"] != specialist.pack:
        lines.append(f"pack: {choice['pack']}")
    return lines
