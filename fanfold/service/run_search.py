"""Finds runs by their words, state, date, input file and failures."""

import math
from dataclasses import dataclass
from datetime import date, datetime, time
from typing import Literal, NamedTuple

from typing_extensions import TypedDict

from fanfold.codes import label_of
from fanfold.errors import Invalid, Problem
from fanfold.orchestration.progress import open_questions
from fanfold.orchestration.records import Run
from fanfold.service.runs import Runs
from fanfold.service.status.failures import causes, kind_of
from fanfold.service.status.run_status import read_summary, standing, title_of
from fanfold.service.status.types import Summary
from fanfold.service.visibility import OPERATOR, Viewer

SEARCHED_AT_ONCE = 1_000
"""Runs that one page of a search looks through."""
REMEMBERED = 10_000

Standing = Literal[
    "running",
    "waiting",
    "suspended",
    "completed",
    "partial",
    "failed",
    "canceled",
    "terminated",
    "trial",
]


class RunPage(TypedDict):
    runs: list[Summary]
    next: float | None
    """The `before` of the next page. A search may give a short page that has a next one."""


@dataclass(frozen=True, kw_only=True)
class RunFilter:
    search: str = ""
    """Each word is in a run's title, input, file, owner, id or failures, or is its day or month."""
    state: Standing | None = None
    file: str = ""
    """Part of the name of its input file, in any letter case."""
    error: str = ""
    """The code with which it stopped, or with which any of its nodes failed."""
    since: float = 0
    until: float = math.inf
    """It was created between the two."""


def moment(name: str, text: str | None, *, is_end: bool = False) -> float:
    """An ISO date or time, in this machine's zone unless it has one. A day counts whole."""
    if not text:
        return math.inf if is_end else 0
    try:
        if len(text) > len("2026-03-31"):
            return datetime.fromisoformat(text).timestamp()
        day = date.fromisoformat(text)
        return datetime.combine(day, time.max if is_end else time.min).timestamp()
    except (ValueError, OverflowError, OSError):
        message = f"{text[:100]!r} is not a date such as 2026-03-31, or 2026-03-31T14:00Z"
        raise Invalid(Problem("value_invalid", name, message)) from None


class _Failures(NamedTuple):
    codes: frozenset[str]
    text: str


class RunSearch:
    """It remembers each run's failures, so that a page that polls does not read them again."""

    def __init__(self, runs: Runs) -> None:
        self._runs = runs
        self._known: dict[tuple[str, float, int, int], _Failures] = {}

    async def newest(self, wanted: RunFilter, limit: int) -> list[Summary]:
        """Among all runs, however far back they are."""
        page = await self.page(OPERATOR, wanted, None, limit)
        found = page["runs"]
        while len(found) < limit and page["next"]:
            page = await self.page(OPERATOR, wanted, page["next"], limit - len(found))
            found += page["runs"]
        return found

    async def page(
        self, viewer: Viewer, wanted: RunFilter, before: float | None = None, limit: int = 25
    ) -> RunPage:
        is_search = wanted.search or wanted.state or wanted.file or wanted.error
        most, until = SEARCHED_AT_ONCE if is_search else limit, wanted.until
        if until < (math.inf if before is None else before):
            before = until
        found = await self._runs.store.runs.find(
            agent=viewer.agent,
            session=None if viewer.operator else viewer.session,
            active=wanted.state in ("running", "waiting"),
            before=before,
            limit=most,
        )
        runs: list[Summary] = []
        for run in found:
            if run.created < wanted.since:
                return {"runs": runs, "next": None}
            if not (viewer.sees(run) and await self._matches(run, wanted)):
                continue
            summary = await read_summary(self._runs.store, run)
            if wanted.state in (None, standing(summary)):
                runs.append(summary)
            if len(runs) == limit:
                return {"runs": runs, "next": run.created}
        return {"runs": runs, "next": found[-1].created if found and len(found) == most else None}

    async def _matches(self, run: Run, wanted: RunFilter) -> bool:
        """What needs the store is checked last."""
        if wanted.file.casefold() not in (run.file or "").casefold():
            return False
        # The page keeps asking for these, so a busy run's items are not counted each time.
        nodes = self._runs.store.nodes
        if wanted.state == "waiting" and not open_questions(run, await nodes.tasks(run.id)):
            return False
        words = _not_in(run, wanted.search.casefold().split())
        if not (words or wanted.error):
            return True
        codes, text = await self._failures(run)
        return (not wanted.error or wanted.error in codes) and all(word in text for word in words)

    async def _failures(self, run: Run) -> _Failures:
        failed = run.summary.counts.failed if run.summary else 0
        if run.active:
            failed = (await read_summary(self._runs.store, run))["counts"]["failed"]
        key = run.id, run.created, run.version, failed
        if not (known := self._known.get(key)):
            found = {(run.fault.code, kind_of(run.fault))} if run.fault else set()
            if (failed or not (run.active or run.summary)) and not run.deleting:
                found |= {(c["code"], c["kind"]) for c in (await causes(self._runs, run))["causes"]}
            text = " ".join(f"{code} {label_of(code)} {kind}" for code, kind in found)
            known = _Failures(frozenset(code for code, _ in found), text.casefold())
            if len(self._known) >= REMEMBERED:
                self._known.clear()
            self._known[key] = known
        return known


def _not_in(run: Run, words: list[str]) -> list[str]:
    text = f"{title_of(run)} {run.input or ''} {run.file or ''} {run.agent} {run.id}".casefold()
    day = date.fromtimestamp(run.created).isoformat()
    return [word for word in words if word not in text and word not in (day, day[:7])]
