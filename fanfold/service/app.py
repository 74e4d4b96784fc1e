"""An app folder at work: starts, awaits and resumes its runs."""

import asyncio
import math
import secrets
import sys
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, nullcontext
from functools import cached_property
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from msgspec.structs import asdict, replace

from fanfold import limits, logs
from fanfold.codes import Code
from fanfold.errors import Conflict, Invalid, Problem
from fanfold.handles import Handle
from fanfold.inputs import Omissions
from fanfold.orchestration import lifecycle
from fanfold.orchestration.activities.collections import read_omissions
from fanfold.orchestration.activities.files import copy_files, put_files
from fanfold.orchestration.activities.plans import read_plan, specialists_document, with_setting
from fanfold.orchestration.graph import Asking, graph_of
from fanfold.orchestration.progress import open_questions
from fanfold.orchestration.records import Allowance, Graph, Run, RunState, Setting
from fanfold.owners import PROGRAM
from fanfold.policy.expand import ExpandedPlan, expand
from fanfold.policy.owner import OwnerPolicy, WorkflowLimits
from fanfold.policy.plan import Plan
from fanfold.policy.rounds import unroll
from fanfold.policy.trials import may_act
from fanfold.service.background.batches import cancel_batches
from fanfold.service.estimates import forecast, trials
from fanfold.service.loaded import LoadedApp
from fanfold.service.notify import webhook
from fanfold.service.reruns import Work
from fanfold.service.status import titles
from fanfold.service.status.types import Status
from fanfold.service.visibility import HTTP_SESSION, MCP_SESSION
from fanfold.usage import Usage
from fanfold.values import canonical, decode, digest, encode

ID_LENGTH = 20
WAIT_POLL = 0.25
CANCEL_WAIT = 3


class SameInput(NamedTuple):
    """In place of an input, it stands for a stored run's, with what that lacks and its files."""

    run: Run


class BaseApp(LoadedApp):
    """What every front works on. `fanfold.App` adds what a Python program needs."""

    @cached_property
    def _starts(self) -> WeakValueDictionary[str, asyncio.Lock]:
        return WeakValueDictionary()

    @staticmethod
    def run_id(key: str, agent: str, session: str | None = None) -> str:
        """The id of the run that a key starts."""
        return digest(agent, session or "", key)[:ID_LENGTH]

    async def run(self, plan: Mapping[str, Any] | str, input: Any = None, **how: Any) -> Status:
        """`start`, and wait for the end. A failed run is returned, not raised."""
        return await self.wait(await self.start(plan, input, **how))

    async def start(
        self,
        plan: Mapping[str, Any] | str,
        input: Any = None,
        *,
        agent: str | OwnerPolicy | None = None,
        key: str | None = None,
        session: str | None = None,
        notify: bool = False,
        fresh: bool = False,
        economy: bool | None = None,
        sample: int | None = None,
        title: str | None = None,
        file: str | None = None,
        job: str | None = None,
        setting: Setting | None = None,
    ) -> str:
        """Check a plan, or a named workflow's, and return its run's id once the run is stored.

        The same `key` continues or returns the same run. With `notify`, a server owes a
        notification when the run stops. A `fresh` run reuses no reply of an earlier one. With
        `economy`, which is by default the owner's, it pays half and may take hours. With `sample`,
        it is a trial on that many items of each map, perhaps of another `setting`. A run with the
        name of a `job` takes over from an unfinished one, and its tools get the same idempotency
        keys. `file` names where the input came from.
        """
        now = time.time()
        if lender := input.run if isinstance(input, SameInput) else None:
            body, omissions = await self.input(lender), await read_omissions(self.store, lender)
            files = set[Handle]()
        else:
            body, omissions, files = self.admitted(plan, input)
        input, earlier = decode(body), await self.earlier_runs(plan, agent, session)
        # Checking a query waits for a process, and checking a large input takes a while too.
        checked, policy = await asyncio.to_thread(self.checked, plan, input, agent, earlier)
        named = self.workflows[plan] if isinstance(plan, str) else None
        fingerprint = ""
        if key:
            written = expand(named.plan, policy.tools).written() if named else plan
            fingerprint = digest(canonical(written), canonical(input)) + str(sample or "")
        title = titles.for_plan(checked, title or (named.name if named else None))
        allowance = _allowance(policy.budget, economy)
        trial, tell = None, notify or bool(webhook.url(self.env))
        documents = earlier.documents | {"input": body}
        if sample is not None:
            documents["whole_plan"] = encode(checked.as_authored())
            checked, trial = trials.trial_of(unroll(checked), sample, self.catalog.agents, policy)
            asking = self._asking(checked, allowance, setting)
            batched = (
                each.id for each in graph_of(expand(checked, policy.tools), asking) if each.batched
            )
            trial = replace(trial, batched=tuple(batched), setting=setting)
            title, tell = titles.TRIAL + title, notify
        else:
            await forecast.check_nodes(expand(checked, policy.tools), policy, input, omissions)
        run = Run(
            id=self.run_id(key or secrets.token_hex(), policy.owner, session),
            agent=policy.owner,
            session=session,
            in_session_alone=(session or "").startswith((HTTP_SESSION, MCP_SESSION)),
            workflow=named.name if named else None,
            title=title,
            trial=trial,
            input=titles.for_input(input),
            file=titles.for_file(file),
            has_omissions=omissions != Omissions(),
            failed_rows=len(omissions.failed),
            fingerprint=fingerprint,
            allowance=allowance,
            reuse="off" if not self.catalog.reuse else "fresh" if fresh else "on",
            status="Running",
            created=now,
            updated=now,
            notification="owed" if tell else "unwanted",
            in_chat=notify,
        )
        work = None
        if job and not trial and self._needs_series(checked, policy, run):
            work = Work(job, digest(encode(checked.written())), digest(body))
        # Starts take turns, or each would count a session's active runs before the others, and
        # two would take over from one unfinished run.
        turn = self._starts.setdefault(session or job or run.id, asyncio.Lock())
        has_files = self.sends_files(plan)
        async with turn, self._taking_back(run) if has_files else nullcontext():
            # The files go first, so that no worker meets a run that lacks them.
            if has_files and not await self.store.runs.get(run.id):
                await put_files(self.store, run.id, files)
                await earlier.copy_files(run.id)
                if lender:
                    await copy_files(self.store, input, [lender.id], run.id)
            await self._launch(run, checked, documents, omissions, work)
        return run.id

    @asynccontextmanager
    async def _taking_back(self, run: Run) -> AsyncIterator[None]:
        """Delete what was stored for a run that then did not start."""
        try:
            yield
        except BaseException:
            if not await self.store.runs.get(run.id):
                await self.store.runs.delete(run.id)
            raise

    def _needs_series(self, plan: Plan, policy: OwnerPolicy, run: Run) -> bool:
        """If nothing in the plan acts, reuse alone makes a rerun safe and cheap.

        An economy run may have batches out, which its rerun must wait for.
        """
        agents = [self.catalog.agents[slug] for slug in plan.specialists]
        return (
            run.reuse != "on"
            or run.allowance.economy
            or any(agent.may_act or not agent.reuse for agent in agents)
            or any(may_act(task, policy) for task in unroll(plan).tasks)
        )

    async def _launch(
        self,
        run: Run,
        as_written: Plan,
        documents: dict[str, bytes],
        omissions: Omissions,
        work: Work | None,
    ) -> None:
        plan = expand(as_written, self.owner_of(run).tools)
        if not (run.fingerprint and await self.store.runs.get(run.id)):
            self.engine.admit(plan, self.activities)
            await self._check_session(run)
            series = await self.reruns.series(run, work) if work else None
            run = run.but(driver=self.engine.driver, series=series)
            documents |= {
                "plan": encode(as_written.written()),
                "graph": encode(self._graph(plan, run)),
                "specialists": self._specialists(plan, run),
            }
            documents |= {"omissions": encode(omissions)} if run.has_omissions else {}
            if await self.store.runs.create(run, documents):
                lifecycle.announce_start(self.store, run, omissions)
                if work:
                    await self.reruns.mark(run, work)
                await self.drive(run)
                return
        first = await self.find(run.id)
        if first.fingerprint != run.fingerprint:
            raise Conflict(f"this key began {run.id} with another plan or input; use a new key")
        # An active run may end at any moment, and a resume would then refuse it or retry it.
        if first.active:
            self.engine.admit(plan, self.activities)
            await self.drive(first)
        elif first.fault in (lifecycle.INTERRUPTED, lifecycle.ORPHANED):
            await self.resume(run.id)

    def _graph(self, plan: ExpandedPlan, run: Run) -> Graph:
        failed_rows = 0 if run.trial else run.failed_rows  # A trial's sample has none of them.
        allowance = replace(run.allowance, economy=False) if run.trial else run.allowance
        setting = run.trial.setting if run.trial else None
        return graph_of(plan, self._asking(plan, allowance, setting), failed_rows)

    def _asking(
        self, plan: Plan, allowance: Allowance, setting: Setting | None
    ) -> dict[str, Asking]:
        runner = with_setting(self.runner, setting)
        agents = runner.catalog.agents
        return {
            slug: Asking(
                agents[slug].model.alias,
                agents[slug].pack,
                in_batches=allowance.economy and runner.economy(slug) == "batch",
            )
            for slug in plan.specialists & agents.keys()
        }

    def _specialists(self, plan: Plan, run: Run) -> bytes:
        runner = with_setting(self.runner, run.trial.setting if run.trial else None)
        return specialists_document(runner.catalog, plan.specialists)

    def owner_of(self, run: Run) -> OwnerPolicy:
        if run.owner_kind == "python_workflow":
            return self.workflows.policy(run.workflow)
        return self.catalog.policy_of(run.agent) or self.policy(run.agent)

    async def _can_drive(self, run: Run) -> bool:
        """A program's run may need specialists that only that program defines."""
        if run.owner_kind != "program" or run.driver == self.engine.driver:
            return True
        return (await self.expanded_plan(run)).specialists <= self.catalog.agents.keys()

    async def expanded_plan(self, run: Run) -> ExpandedPlan:
        return await read_plan(self.store, run, self.catalog)

    async def _check_session(self, run: Run) -> None:
        most = limits.ACTIVE_RUNS
        if run.session:
            active = await self.store.runs.find(
                agent=run.agent, session=run.session, active=True, limit=most
            )
            if len(active) >= most:
                raise Conflict(f"this session has {most} active runs; wait for one, or cancel one")

    async def at_full_price(self, run: Run) -> list[str]:
        """The models of a run that `economy` makes no cheaper."""
        slugs = (await self.expanded_plan(run)).specialists & self.catalog.agents.keys()
        dear = (slug for slug in slugs if not self.runner.economy(slug))
        return sorted({self.catalog.agents[slug].model.alias for slug in dear})

    async def charge(self, usage: Usage, runs: Sequence[str]) -> None:
        """Account for a coordinator's turn. The first of the runs that it served gets the bill."""
        logs.log.info("turn_ended", workflow_id=next(iter(runs), None), **asdict(usage))
        if runs and usage.total_tokens:
            await lifecycle.charge(self.store, runs[0], usage)

    async def drive(self, run: Run) -> None:
        """See that an active run is moving. If its driver has died, this process takes over."""
        if await self._can_drive(run):
            await self.engine.drive(run, self.activities)

    async def is_unclaimed(self, run_id: str) -> bool:
        """Whether a run that this process waits for has found no worker."""
        return self.engine.unclaimed(await self.find(run_id))

    async def settle(
        self, run_id: str, timeout: float | None = None, *, asked: bool = False
    ) -> Run:
        """Wait until the run stops, or with `asked` until it has a question, or for `timeout`.

        If the process that drives the run dies meanwhile, this one takes over.
        """
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        run = await self.find(run_id)
        while run.active and (left := deadline - time.monotonic()) > 0:
            await self.drive(run)
            if asked and open_questions(run, await self.store.nodes.tasks(run_id)):
                break
            run = await self.store.runs.changed(run, min(left, WAIT_POLL))
        return run

    async def wait(self, run_id: str, timeout: float | None = None) -> Status:
        """The run's status once it has stopped, or as it is after `timeout` seconds."""
        await self.settle(run_id, timeout)
        return await self.status(run_id)

    async def resume(
        self,
        run_id: str,
        *,
        max_nodes: int | None = None,
        max_tokens: int | None = None,
        max_cost: float | None = None,
        economy: bool | None = None,
        budget: WorkflowLimits | None = None,
    ) -> None:
        """Run again what is unfinished or failed, with what depends on it.

        The limits are `budget`, or else the owner's of today. A higher earlier budget stays,
        and so does `economy`.
        """
        check_max_cost(max_cost)
        self.take_up_edits()
        run = await self.find(run_id)
        plan = await self.expanded_plan(run)
        if run.owner_kind == "program" and not plan.specialists <= self.catalog.agents.keys():
            raise Conflict(f"{run_id} needs a program's own specialists; run that program again")
        self.engine.admit(plan, self.activities)
        if not run.active:
            budget = budget or self.owner_of(run).budget
            tokens = max_tokens or max(run.allowance.tokens, budget.max_tokens)
            cost = max_cost or max(run.allowance.cost or 0, budget.max_cost or 0) or None
            if cost:
                self._require_prices(plan)
                await self._require_known_cost(run)
            economy = run.allowance.economy if economy is None else economy
            nodes = max_nodes or max(run.allowance.nodes, budget.max_nodes)
            allowance = replace(_allowance(budget, economy), nodes=nodes, tokens=tokens, cost=cost)
            graph = self._graph(plan, run.but(allowance=allowance))
            run = await lifecycle.resume(self.store, run, graph, allowance, self.engine.driver)
            await self.store.documents.put(run.id, "specialists", self._specialists(plan, run))
        elif max_nodes or max_tokens or max_cost:
            raise Conflict(f"{run_id} is running; its budget can be raised once it has stopped")
        elif economy not in (None, run.allowance.economy):
            raise Conflict(f"{run_id} is running; cancel it, and then resume it at the other price")
        await self.drive(run)

    async def _require_known_cost(self, run: Run) -> None:
        if models := ", ".join((await lifecycle.spent(self.store, run)).unpriced_models):
            message = f"what the run has spent on {models} is unknown; resume it without max_cost"
            raise Invalid(Problem(Code.PRICE_UNKNOWN, "max_cost", message))

    async def _stop(
        self, run_id: str, status: RunState, reason: str, of: tuple[RunState, ...]
    ) -> None:
        await super()._stop(run_id, status, reason, of)
        if await self.batches_out(await self.find(run_id)):
            # A provider may take minutes over it, and the caller should not.
            await asyncio.wait(
                [self._in_background(self.cancel_batches(run_id))], timeout=CANCEL_WAIT
            )

    async def cancel_batches(self, run_id: str) -> None:
        """Wait until a stopped run's batches are cancelled, and keep what they had finished."""
        await cancel_batches(self.store, self.runner, run_id)

    async def suspend(self, run_id: str) -> None:
        """What Ctrl-C does, unless another process drives the run.

        `resume`, or a start with the run's key, continues it.
        """
        run = await self.find(run_id)
        if run.active and run.driver == self.engine.driver:
            run = await lifecycle.stop(self.store, run, "Suspended", fault=lifecycle.INTERRUPTED)
            await self.engine.notify(run)

    async def suspend_orphans(self) -> None:
        """Suspend the runs of programs that have died, since nobody reads their results."""
        for run in await self.store.runs.find(agent=PROGRAM, active=True, limit=sys.maxsize):
            if await self.is_abandoned(run.id):
                await lifecycle.stop(self.store, run, "Suspended", fault=lifecycle.ORPHANED)

    async def recover(self) -> None:
        """Take over the active runs that no living process drives, except a program's."""
        await self.suspend_orphans()
        for run in await self.store.runs.find(active=True, limit=sys.maxsize):
            try:
                if not (run.owner_kind == "program" and run.driver):
                    await self.drive(run)
            except Exception as error:  # One broken run must not keep the others waiting.
                logs.log.error("run_not_recovered", workflow_id=run.id, exc_info=error)


def check_max_cost(max_cost: float | None) -> None:
    if max_cost is not None and not 0 < max_cost <= limits.COST:
        message = f"must be above 0, and at most {limits.COST:,}"
        raise Invalid(Problem("value_invalid", "max_cost", message))


def _allowance(budget: WorkflowLimits, economy: bool | None) -> Allowance:
    limits = budget.max_nodes, budget.max_parallelism, budget.max_tokens, budget.max_cost
    return Allowance(*limits, economy=budget.economy if economy is None else economy)
