"""Reading, answering and stopping runs. These need only the store, not an app that loads."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Collection, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from typing_extensions import TypedDict

from fanfold import limits, transcripts
from fanfold.errors import Conflict, Invalid, NotFound, suggest
from fanfold.orchestration import lifecycle
from fanfold.orchestration.activities.collections import MapResult, Results, read_omissions
from fanfold.orchestration.engines.protocol import Engine
from fanfold.orchestration.progress import (
    TaskProgress,
    batches_out,
    open_questions,
    read_graph,
    read_progress,
)
from fanfold.orchestration.records import Answer, Batch, Question, Run, RunState, written_ids
from fanfold.orchestration.stores.protocols import PAGE, Store, lost, read_document, scan_logs
from fanfold.service import backend
from fanfold.service.status.run_status import (
    Link,
    progress_of,
    read_status,
    read_summary,
)
from fanfold.service.status.transcript import TranscriptStep, read_transcript
from fanfold.service.status.types import Progress, Status, Summary
from fanfold.service.visibility import OPERATOR, Viewer
from fanfold.values import admit, decode, digest

if TYPE_CHECKING:
    from fanfold.logs import Entry
    from fanfold.orchestration.activities.gaps import Gaps
    from fanfold.policy.plan import Task

FOLLOW_POLL = 0.1
STOP_LOGGED_WITHIN = 5.0
PRUNED_AT_ONCE = 200


class ResultPage(TypedDict):
    result: Any
    total: int | None
    """How many items a map has. It is None for any other task."""
    next: int | None
    """The `start` of the next page."""


class Runs:
    """It belongs to one event loop. Use it with `async with`, or call `close`."""

    def __init__(
        self,
        root: Path,
        env: Mapping[str, str],
        *,
        store: backend.OpenStore = backend.open_store,
        engine: backend.OpenEngine = backend.open_engine,
    ) -> None:
        self.root = root
        self.env = env
        self._open_store = store
        self._open_engine = engine

    @cached_property
    def home(self) -> Path:
        """Where this machine keeps the app's keys, locks and SQLite file."""
        return backend.home(self.root, self.env)

    @cached_property
    def store(self) -> Store:
        return self._open_store(self.root, self.env)

    @cached_property
    def engine(self) -> Engine:
        return self._open_engine(self.root, self.env, self.store)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._close_parts("engine", "store")

    async def _close_parts(self, *parts: str) -> None:
        for part in parts:
            if opened := vars(self).pop(part, None):
                await opened.close()

    async def look_up(self, run_id: str, viewer: Viewer = OPERATOR) -> Run | None:
        if not isinstance(run_id, str):
            raise TypeError("expected a run's id, such as rows.run_id")
        run = await self.store.runs.get(run_id)
        return run if run and viewer.sees(run) else None

    async def find(self, run_id: str, viewer: Viewer = OPERATOR) -> Run:
        if not (run := await self.look_up(run_id, viewer)):
            raise NotFound(f"no run has the id {run_id[:100]!r}")
        return run

    async def runs(
        self,
        *,
        agent: str | None = None,
        session: str | None = None,
        before: float | None = None,
        limit: int = 25,
    ) -> list[Summary]:
        """The newest runs, without their results."""
        found = await self.store.runs.find(agent=agent, session=session, before=before, limit=limit)
        return [await read_summary(self.store, run) for run in found]

    async def progress(self, run_id: str) -> Progress:
        run = await self.find(run_id)
        return progress_of(run, await read_progress(self.store, run), await self.batches_out(run))

    async def batches_out(self, run: Run) -> list[Batch]:
        return await batches_out(self.store, run)

    async def status(
        self,
        run_id: str,
        *,
        inline: float = math.inf,
        link: Link | None = None,
        final: bool = False,
    ) -> Status:
        """Results past `inline` bytes give way to their size and `link`.

        With `final`, it has only the results that no other task uses.
        """
        run = await self.find(run_id)
        return await read_status(self.store, run, inline=inline, link=link, final=final)

    async def final_status(self, run: Run, inline: float = math.inf) -> Status:
        """For a caller that wants only the end: no result is read until the run has completed."""
        room = inline if run.status == "Completed" else -1
        return await read_status(self.store, run, inline=room, link=None, final=True)

    async def is_abandoned(self, run_id: str) -> bool:
        """Whether the process that drove an active run has died."""
        run = await self.find(run_id)
        if not (run.active and run.driver):
            return False
        from fanfold.orchestration.engines import driver_locks

        return not await driver_locks.alive(self.home, self.store, run.driver)

    async def pending(self, run_id: str) -> list[Question]:
        """The questions that the run waits to have answered."""
        return open_questions(await self.find(run_id), await self.store.nodes.tasks(run_id))

    async def question(self, run_id: str, request_id: str) -> Question:
        """One of `pending`. If it is too late to answer, Conflict says what happened instead."""
        from fanfold.service.questions import open_question

        return await open_question(self.store, await self.find(run_id), request_id)

    async def plan(self, run_id: str) -> dict[str, Any]:
        await self.find(run_id)
        plan: dict[str, Any] = await read_document(self.store.documents, run_id, "plan")
        return plan

    async def plan_as_authored(self, run: Run) -> dict[str, Any]:
        """It can be run again. A trial's own plan is only a part, and a follow-up's has copies."""
        from fanfold.policy.plan import Plan

        whole = run.trial and await read_document(self.store.documents, run.id, "whole_plan", {})
        return dict(whole) if whole else Plan.model_validate(await self.plan(run.id)).as_authored()

    async def tasks_of(self, run_id: str) -> dict[str, "Task"]:
        """The plan's tasks by their ids, with those of each round of a loop."""
        from fanfold.policy.plan import Plan
        from fanfold.policy.rounds import unroll

        return {
            task.id: task for task in unroll(Plan.model_validate(await self.plan(run_id))).tasks
        }

    async def input(self, run: Run) -> bytes:
        """The input as JSON, since it may be too large to decode just to pass it on."""
        if (body := await self.store.documents.get(run.id, "input")) is None:
            raise lost(run.id, "its input")
        return body

    async def task(self, run: Run, name: str) -> TaskProgress:
        tasks = {task.vertex.id: task for task in await read_progress(self.store, run)}
        if name not in tasks:
            known = (id for id, task in tasks.items() if task.vertex.type != "gate")
            raise NotFound(f"the run has no task {name[:100]!r}; {suggest(name, known)}")
        return tasks[name]

    async def latest(self, run: Run, name: str) -> TaskProgress:
        """Like `task`, but the id of a task in a loop means the last round in which it began."""
        tasks = {task.vertex.id: task for task in await read_progress(self.store, run)}
        rounds = written_ids(task.vertex for task in tasks.values()).get(name, [])
        found = [tasks[each.id] for each in rounds]
        begun = [task for task in found if task.node and task.state != "skipped"]
        return (begun or found[:1] or [await self.task(run, name)])[-1]

    async def results_of(self, run: Run) -> Results:
        return Results(self.store, run, await read_graph(self.store, run.id))

    async def gaps_of(self, run: Run) -> "Gaps":
        from fanfold.orchestration.activities.gaps import Gaps

        store, tasks = self.store, await self.tasks_of(run.id)
        graph, omissions = await read_graph(store, run.id), await read_omissions(store, run)
        return Gaps(store, run, tasks, graph, Results(store, run, graph), omissions)

    async def map_result(self, run: Run, task: TaskProgress) -> MapResult:
        return await (await self.results_of(run)).of_map(task.vertex.id)

    async def result(self, run_id: str, task: str, start: int = 0, stop: int | None = None) -> Any:
        """One task's result. Of a map, it is the entries from `start` to `stop`."""
        return (await self.result_page(run_id, task, start, stop))["result"]

    async def result_page(self, run_id: str, name: str, start: int, stop: int | None) -> ResultPage:
        run = await self.find(run_id)
        task = await self.task(run, name)
        if not (task.node and task.has_result):
            raise NotFound(f"{name!r} is {task.state}, and has no result yet")
        results = await self.results_of(run)
        if (total := task.width) is None:
            return {"result": await results.whole(name), "total": None, "next": None}
        stop = total if stop is None else stop
        entries = await (await results.of_map(name)).page(start, stop)
        return {"result": entries, "total": total, "next": stop if stop < total else None}

    async def logs(
        self,
        run_id: str,
        *,
        node: str | None = None,
        events: Collection[str] | None = None,
        after: int = 0,
        follow: bool = False,
        until: asyncio.Event | None = None,
    ) -> AsyncIterator["Entry"]:
        """Entries after the one whose `seq` is `after`.

        With `follow`, it goes on until the run stops, or `until` is set.
        """
        run, last_look = await self.find(run_id), not follow
        while True:
            page = await self.store.logs.read(run_id, node=node, events=events, after=after)
            for entry in page:
                if not transcripts.is_part_of_one(entry):
                    yield entry
                after = entry["seq"]
            if len(page) < PAGE:
                if last_look or (until and until.is_set()):
                    return
                last_look = not run.active and await self._stop_is_logged(run)
                run = await self.store.runs.changed(run, FOLLOW_POLL)

    async def transcript(self, run_id: str, node: str) -> list[TranscriptStep]:
        """Every request that a node sent to its model, and every reply, whole."""
        return await read_transcript(self.store, await self.find(run_id), node)

    async def _stop_is_logged(self, run: Run) -> bool:
        """A stop is logged after it is stored, or never if its process dies in between."""
        stopped = run.ended or 0
        if time.time() - stopped > STOP_LOGGED_WITHIN:
            return True
        stops = scan_logs(self.store.logs, run.id, ["run_stopped"])
        return any([entry["time"] >= stopped async for entry in stops])

    async def cancel(self, run_id: str, reason: str = "canceled by the operator") -> None:
        """Interrupt the run. Finished results are kept, and it can be resumed."""
        await self._stop(run_id, "Canceled", reason, ("Running", "Suspended"))

    async def terminate(self, run_id: str, reason: str = "terminated by the operator") -> None:
        """End the run for good. Finished results stay readable."""
        await self._stop(
            run_id, "Terminated", reason, ("Running", "Suspended", "Canceled", "Failed")
        )

    async def _stop(
        self, run_id: str, status: RunState, reason: str, of: tuple[RunState, ...]
    ) -> None:
        run = await self.find(run_id)
        while run.status in of:
            run = await lifecycle.stop(self.store, run, status, reason=reason[:500])
        if run.status != status:
            raise Conflict(f"{run_id} is already {run.status}")
        await self.engine.notify(run)

    async def respond(self, run_id: str, request_id: str, response: Any) -> None:
        """Answer one of the run's `pending` requests. An answer counts once.

        An approval takes `{"approved": True, ...}` as a yes, and `False` as a no.
        """
        from fanfold.policy.approvals import Approval
        from fanfold.policy.plan import ApprovalTask
        from fanfold.policy.references import dependants
        from fanfold.policy.schemas import mismatches

        request = await self.question(run_id, request_id)
        body = admit(response, "response", limits.ANSWER_BYTES)
        answer, tasks = decode(body), await self.tasks_of(run_id)
        if isinstance(asker := tasks[request.node_id], ApprovalTask):
            problems = Approval.of(asker, dependants(tasks.values())).problems(answer)
        else:
            problems = mismatches(answer, request.response_schema, "response_invalid", "response")
        if problems:
            raise Invalid(*problems)

        # The document is named by its content, so that the loser of a race overwrites nothing.
        stored = Answer(request.node_id, f"answers/{digest(body)}")
        await self.store.documents.put(run_id, stored.document, body)

        def take(run: Run) -> Run:
            if request_id in run.answers or not run.active:
                raise Conflict(f"{run_id} changed meanwhile, so this answer was not taken")
            return run.but(answers=run.answers | {request_id: stored})

        try:
            run = await self.store.runs.update(run_id, take)
        except Conflict:
            await self.question(run_id, request_id)  # It raises with what came first.
            raise
        lifecycle.announce(self.store, run, "run_answered", node_id=request.node_id)
        await self.engine.notify(run)

    async def prune(self, older_than: float) -> int:
        """Delete the stopped runs, chats and replies that have not changed for so many seconds."""
        cutoff = before = time.time() - older_than
        deleted = 0
        while found := await self.store.runs.find(before=before, limit=PRUNED_AT_ONCE):
            for run in found:
                deleted += await lifecycle.delete_if_idle(self.store, run, cutoff)
            before = found[-1].created
        await self.store.chats.delete(cutoff)
        await self.store.replies.delete(cutoff)
        await self.store.shrink()
        return deleted
