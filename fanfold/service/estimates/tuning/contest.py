"""Holds one setting after another against today's, on more rows for as long as it is unclear."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from typing_extensions import TypedDict

from fanfold.errors import FanfoldError, Invalid, Problem
from fanfold.orchestration.records import Setting
from fanfold.policy.labels import label_at, require_field
from fanfold.policy.plan import AgentTask
from fanfold.policy.templates import with_leaves
from fanfold.service.estimates import trials
from fanfold.service.estimates.tuning.sample import Sample
from fanfold.service.estimates.tuning.spending import Spending, why_stopped
from fanfold.service.results import rows, statistics, truth
from fanfold.service.results.row import Row
from fanfold.service.results.truth import Truth

MARGIN = 0.03
"""A setting keeps the answers if it is shown to lose less than this."""
EARLY_RISK, LAST_RISK, ONLY_RISK = 0.003, 0.02, 0.05
"""The chance of passing a setting that loses more, at each look. They add up to 5% at most."""
FIRST_LOOK, GROWTH = 200, 2.5
WORTH_IT = 0.95
"""A setting must cost less than this share of the best so far."""

Verdict = Literal["today", "keeps", "loses", "unclear", "no cheaper", "fails", "stopped"]


class Tried(TypedDict):
    model: str
    reasoning_effort: str | None
    pack: int
    verdict: Verdict
    rows: int
    agreement: float | None
    """With the truth, or else with today's answers. Today's own is that of a second asking."""
    low: float | None
    loss: float | None
    """The most by which its agreement may be below today's."""
    cost: float | None
    """Of the map in the whole run."""
    error: str | None


def untried(setting: Setting, verdict: Verdict = "today") -> Tried:
    return Tried(
        model=setting.model,
        reasoning_effort=setting.reasoning_effort,
        pack=setting.pack,
        verdict=verdict,
        rows=0,
        agreement=None,
        low=None,
        loss=None,
        cost=None,
        error=None,
    )


class _Stopped(FanfoldError):
    """A setting's trial did not give every row its chance."""


@dataclass
class _Entrant:
    setting: Setting
    tried: Tried
    answers: list[Row] = field(default_factory=list)
    largest_trial: int = 0


class Contest:
    def __init__(
        self,
        spending: Spending,
        task: AgentTask,
        sample: Sample,
        fields: Sequence[str],
        today: Setting,
        tell: Callable[[str], None],
    ) -> None:
        self._spending = spending
        self._task = task
        self._sample = sample
        self._fields = fields
        self._tell = tell
        self._today = self._best = _Entrant(today, untried(today))
        self._first_answers: list[Row] = []
        """Without a truth, today's settings answer each row twice, and these stand in for it."""
        self.tried = [self._today.tried]

    @property
    def best(self) -> Setting:
        return self._best.setting

    @property
    def choice(self) -> Tried:
        return self._best.tried

    async def price_of_today(self, rows: int) -> float:
        """Dollars for one row, as so many show."""
        await self._ask_today(rows)
        given = [row.result for row in self._today.answers if row.status == "completed"]
        for name in self._fields:
            require_field(given, name, "expect" if self._sample.expect else "field", "answer")
        if not self._today.tried["agreement"]:
            # No setting could then lose anything, and every one would pass.
            message = f"none of today's first {len(self._today.answers)} answers agrees with it"
            raise Invalid(Problem("value_invalid", "the truth", f"{message}; compare a few by eye"))
        return (self._today.tried["cost"] or 0) / self._sample.population

    async def judge(self, setting: Setting) -> Verdict:
        """One that keeps the answers becomes the best. Raises OutOfBudget."""
        entrant = _Entrant(setting, tried := untried(setting, "stopped"))
        self.tried.append(tried)
        self._tell(f"Trying {described(setting)}.")
        for count, risk in _looks(len(self._sample.items)):
            await self._ask_today(count)
            try:
                await self._ask(entrant, count)
            except _Stopped as stopped:
                tried["verdict"], tried["error"] = "fails", str(stopped)
                break
            if (verdict := self._compare(entrant, risk)) != "unclear" or risk != EARLY_RISK:
                tried["verdict"] = verdict
                break
        if tried["verdict"] == "keeps":
            self._best = entrant
        return tried["verdict"]

    def _compare(self, entrant: _Entrant, risk: float) -> Verdict:
        pairs = list(zip(self._score(entrant), self._score(self._today), strict=False))
        split = pairs.count((True, False)), pairs.count((False, True)), len(pairs)
        entrant.tried["loss"] = loss = max(0, -statistics.gain(*split, risk).low)
        likely = statistics.gain(*split)
        if likely.high < 0 and likely.estimate <= -MARGIN:
            return "loses"
        if (entrant.tried["cost"] or 0) >= (self._best.tried["cost"] or 0) * WORTH_IT:
            return "no cheaper"
        return "keeps" if loss < MARGIN else "unclear"

    def _score(self, entrant: _Entrant) -> list[bool]:
        """Whether each answer agrees. It notes the share that does."""
        pairs = zip(entrant.answers, self._truths(entrant.answers), strict=False)
        agrees = [bool(known and known.holds_for(row)) for row, known in pairs]
        agreement, low, _ = statistics.share(sum(agrees), len(agrees))
        entrant.tried.update({"rows": len(agrees), "agreement": agreement, "low": low})
        return agrees

    def _truths(self, answers: list[Row]) -> list[Truth | None]:
        if self._sample.against == "today":
            return [
                Truth({name: label_at(row.result, name) for name in self._fields})
                if row.status == "completed"
                else None
                for row in self._first_answers
            ]
        if not (expect := self._sample.expect):
            return [item.truth for item in self._sample.items]
        sources, closed = [item.source for item in self._sample.items], self._sample.closed_fields
        given = [
            row.result for row in (*self._today.answers, *answers) if row.status == "completed"
        ]
        return truth.from_columns(sources, expect, closed, given)

    async def _ask_today(self, count: int) -> None:
        await self._ask(self._today, count, twice=self._sample.against == "today")
        self._score(self._today)

    async def _ask(self, entrant: _Entrant, count: int, *, twice: bool = False) -> None:
        """Equal items of one run are independent samples, and those of two runs are reused."""
        if not (items := self._sample.items[len(entrant.answers) : count]):
            return
        app, first = self._spending.app, items[0]
        tasks = [[item.prompt.own, item.question.own] for item in items] * (1 + twice)
        input = {"shared": [first.prompt.shared, first.question.shared], "tasks": tasks}
        title = f"tuning {self._task.id}, {described(entrant.setting)}"
        run = await self._spending.trial(self._plan, input, len(tasks), title, entrant.setting)
        if run.status != "Completed":
            raise _Stopped(why_stopped(run))
        progress = await app.task(run, self._task.id)
        found = [row async for page in rows.rows(app, run, progress) for row in page]
        self._first_answers += found[len(items) :]
        entrant.answers += found[: len(items)]
        if len(tasks) >= entrant.largest_trial:
            entrant.largest_trial, scale = len(tasks), self._sample.population / len(tasks)
            entrant.tried["cost"] = await trials.cost_at(app.store, run, progress, scale)

    @property
    def _plan(self) -> dict[str, Any]:
        """Its requests are those of the whole run, which will therefore reuse their replies."""
        own = self._task.model_dump(mode="json", exclude_defaults=True)
        execution = {**own.get("execution", {}), "continue_on_error": True, "min_success": None}
        task = {name: own.get(name) for name in ("id", "type", "agent", "votes")}
        task["response_schema"] = with_leaves(self._sample.schema, _escaped)
        task |= {"for_each": "${input.tasks}", "task": "${input.shared.0}${item.0}"}
        task["review"] = own.get("review") and own["review"] | {
            "task": "${input.shared.1}${item.1}"
        }
        return {"tasks": [task | {"execution": execution}]}


def _escaped(value: Any) -> Any:
    return value.replace("${", "$${") if isinstance(value, str) else value


def described(setting: Setting) -> str:
    effort = f", effort {setting.reasoning_effort}" if setting.reasoning_effort else ""
    return f"{setting.model}{effort}, pack {setting.pack}"


def _looks(rows: int) -> Iterator[tuple[int, float]]:
    """After how many rows a setting is looked at, and at what risk."""
    count = FIRST_LOOK
    while count < rows:
        yield count, EARLY_RISK
        count = round(count * GROWTH)
    yield rows, LAST_RISK if rows > FIRST_LOOK else ONLY_RISK
