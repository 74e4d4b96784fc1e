"""Reading, answering and stopping runs. These need only the store, not an app that loads."""

import math
import time
from collections.abc import AsyncIterator, Collection, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from fanfold import limits
from fanfold.errors import Conflict, Invalid, NotFound, suggest
from fanfold.orchestration import lifecycle
from fanfold.orchestration import progress as report
from fanfold.orchestration.activities import collections
from fanfold.orchestration.engines.protocol import Engine
from fanfold.orchestration.records import Answer, Node, Request, Run, Status
from fanfold.orchestration.stores.protocols import PAGE, Store
from fanfold.service import backend
from fanfold.values import admit, decode, digest

if TYPE_CHECKING:
    from fanfold.logs import Entry

Envelope = dict[str, Any]

SESSION = r"^[A-Za-z0-9._-]{1,128}$"
"""What a caller may name its session."""
FOLLOW_POLL = 0.1
PRUNED_AT_ONCE = 200


class Runs:
    """Belongs to one event loop. Use it with `async with`, or call `close`."""

    def __init__(self, root: Path, env: Mapping[str, str]) -> None:
        self.root = root
        self.env = env

    @cached_property
    def store(self) -> Store:
        return backend.open_store(self.root, self.env)

    @cached_property
    def engine(self) -> Engine | None:
        """None where nothing has to be told of a change but the store."""
        return backend.remote_engine(self.env, self.store)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        for part in ("engine", "store"):
            if opened := vars(self).pop(part, None):
                await opened.close()

    async def find(
        self, run_id: str, *, agent: str | None = None, session: str | None = None
    ) -> Run:
        """Given an agent or a session, another's run is as absent as one that does not exist."""
        run = await self.store.run(run_id)
        if not run or agent not in (None, run.agent) or session not in (None, run.session):
            raise NotFound(f"no run has the id {run_id[:100]!r}")
        return run

    async def runs(
        self,
        *,
        agent: str | None = None,
        session: str | None = None,
        before: float | None = None,
        limit: int = 25,
    ) -> list[Envelope]:
        """The newest runs, without their results."""
        found = await self.store.runs(agent=agent, session=session, before=before, limit=limit)
        return [
            report.headline(
                run, run.summary or report.summarize(await report.progress(self.store, run))
            )
            for run in found
        ]

    async def status(
        self,
        run_id: str,
        *,
        inline: float = math.inf,
        link: report.Link | None = None,
        final: bool = False,
    ) -> Envelope:
        """The run's envelope. Results past `inline` bytes give way to their size and `link`.

        With `final`, only the results that no other task uses.
        """
        run = await self.find(run_id)
        return await report.envelope(self.store, run, inline=inline, link=link, final=final)

    async def progress(self, run_id: str) -> list[report.TaskProgress]:
        return await report.progress(self.store, await self.find(run_id))

    async def pending(self, run_id: str) -> list[Request]:
        """The questions that the run waits to have answered."""
        return report.pending(await self.find(run_id), await self.store.task_nodes(run_id))

    async def plan(self, run_id: str) -> dict[str, Any]:
        await self.find(run_id)
        plan: dict[str, Any] = decode(await self.store.document(run_id, "plan") or b"{}")
        return plan

    async def result(self, run_id: str, task: str, start: int = 0, stop: int | None = None) -> Any:
        """One task's result. Of a map, the entries from `start` to `stop`."""
        run, node = await self._started(run_id, task)
        if node.width is None:
            return await collections.result_of(self.store, run, task)
        return await collections.entries(
            self.store, run, node, start, node.width if stop is None else stop
        )

    async def _started(self, run_id: str, name: str) -> tuple[Run, Node]:
        run = await self.find(run_id)
        tasks = {task.vertex.id: task for task in await report.progress(self.store, run)}
        if name not in tasks:
            raise NotFound(f"the run has no task {name[:100]!r}; {suggest(name, tasks)}")
        task = tasks[name]
        if not (task.node and task.has_result):
            raise NotFound(f"{name!r} is {task.state}, and has no result yet")
        return run, task.node

    async def logs(
        self,
        run_id: str,
        *,
        node: str | None = None,
        events: Collection[str] | None = None,
        after: int = 0,
        follow: bool = False,
    ) -> AsyncIterator["Entry"]:
        """Entries after the one whose `seq` is `after`. With `follow`, until the run stops."""
        run, last_look = await self.find(run_id), not follow
        while True:
            page = await self.store.logs(run_id, node=node, events=events, after=after)
            for entry in page:
                yield entry
                after = entry["seq"]
            if len(page) < PAGE:
                if last_look:
                    return
                # A stop is logged just after it is stored, so there is one more pause and look.
                last_look = not run.active
                run = await self.store.changed(run, FOLLOW_POLL)

    async def cancel(self, run_id: str, reason: str = "canceled by the operator") -> None:
        """Interrupt the run. Finished results are kept, and it can be resumed."""
        await self._stop(run_id, "Canceled", reason, ("Running", "Suspended"))

    async def terminate(self, run_id: str, reason: str = "terminated by the operator") -> None:
        """End the run for good. Finished results stay readable."""
        await self._stop(
            run_id, "Terminated", reason, ("Running", "Suspended", "Canceled", "Failed")
        )

    async def _stop(self, run_id: str, status: Status, reason: str, of: tuple[Status, ...]) -> None:
        run = await self.find(run_id)
        while run.status in of:
            run = await lifecycle.stop(self.store, run, status, reason=reason[:500])
        if run.status != status:
            raise Conflict(f"{run_id} is already {run.status}")
        await self._notify(run)

    async def respond(self, run_id: str, request_id: str, response: Any) -> None:
        """Answer one of the run's `pending` requests. An answer counts once."""
        from fanfold.policy.schemas import mismatches

        def still_open(run: Run) -> Run:
            if request_id in run.answers:
                raise Conflict(f"the request {request_id} has already been answered")
            if not run.active:
                raise Conflict(f"{run_id} is {run.status}, and waits for no answer")
            return run

        still_open(await self.find(run_id))
        requests = {request.request_id: request for request in await self.pending(run_id)}
        if not (request := requests.get(request_id)):
            way_out = suggest(request_id, requests)
            raise NotFound(f"the run has no pending request {request_id[:100]!r}; {way_out}")
        body = admit(response, "response", limits.ANSWER_BYTES)
        schema = request.response_schema
        if problems := mismatches(decode(body), schema, "response_invalid", "response"):
            raise Invalid(*problems)

        # Named by its content, so that the loser of a race overwrites nothing.
        given = Answer(request.node_id, f"answers/{digest(body)}")
        await self.store.put_document(run_id, given.document, body)
        run = await self.store.update_run(
            run_id, lambda run: still_open(run).but(answers=run.answers | {request_id: given})
        )
        lifecycle.announce(self.store, run, "run_answered", node_id=request.node_id)
        await self._notify(run)

    async def _notify(self, run: Run) -> None:
        if self.engine:
            await self.engine.notify(run)

    async def prune(self, older_than: float) -> int:
        """Delete the stopped runs and the chats that have not changed for that many seconds."""
        cutoff = before = time.time() - older_than
        deleted = 0
        while found := await self.store.runs(before=before, limit=PRUNED_AT_ONCE):
            for run in found:
                if not run.active and run.updated < cutoff:
                    await self.store.delete_run(run.id)
                    deleted += 1
            before = found[-1].created
        await self.store.delete_messages(cutoff)
        return deleted
