"""What a plan reads as `${runs.ID.TASK.result}`: found, and copied for the run that is starting."""

from contextlib import suppress
from typing import Any

from msgspec import Raw

from fanfold import limits, shapes
from fanfold.codes import Code
from fanfold.envelopes import ENVELOPED
from fanfold.errors import Invalid, NotFound, Problem
from fanfold.inputs import FailedRow, in_place
from fanfold.orchestration.activities import earlier, empty_results, files
from fanfold.orchestration.activities.collections import read_omissions
from fanfold.orchestration.activities.earlier import Copy
from fanfold.orchestration.progress import TaskProgress
from fanfold.orchestration.records import Node, Run
from fanfold.policy.plan import EarlierTask, Execution
from fanfold.policy.references import INPUT
from fanfold.policy.templates import Reference, earlier_root
from fanfold.policy.validation import earlier_references
from fanfold.service.runs import Runs
from fanfold.shapes import UNKNOWN, Shape
from fanfold.values import decode, encode


class EarlierRuns:
    """The tasks and the documents that they add to one new run."""

    def __init__(self, runs: Runs) -> None:
        self._runs = runs
        self.tasks: dict[str, EarlierTask] = {}
        self.documents: dict[str, bytes] = {}
        self._rows: list[tuple[str, Any]] = []
        """What was copied from each run and may name its files."""

    async def read(self, plan: object, owner: str, session: str | None) -> None:
        """Raises `Invalid`, with the place of the reference that leads nowhere."""
        for (run_id, name), place in earlier_references(plan).items():
            try:
                run = await self._find(run_id, owner, session)
                if (task := await self._runs.latest(run, name)).state != "completed":
                    raise NotFound(f"{name!r} is {task.state} in {run_id}; it must have completed")
                await self._copy(run, name, task)
                if (await self._find(run_id, owner, session)).resumed != run.resumed:
                    raise NotFound(f"{run_id} was resumed just now; wait for it")
            except NotFound as error:
                raise Invalid(Problem(Code.REFERENCE_UNRESOLVED, place, str(error))) from None

    async def copy_files(self, run_id: str) -> None:
        for origin, rows in self._rows:
            await files.copy_files(self._runs.store, rows, await self._behind(origin), run_id)

    async def _behind(self, run_id: str) -> list[str]:
        """The run and all that it follows up, since one that sent no files has stored none."""
        found = [run_id]
        for each in found:
            with suppress(NotFound):  # It has been pruned.
                tasks = (await self._runs.tasks_of(each)).values()
                found += {t.run for t in tasks if isinstance(t, EarlierTask)}.difference(found)
        return found

    async def _find(self, run_id: str, owner: str, session: str | None) -> Run:
        run = await self._runs.look_up(run_id)
        if not run or run.deleting or (run.agent, run.session) != (owner, session):
            raise NotFound(f"no run of this owner and session has the id {run_id!r}")
        if run.trial:
            raise NotFound(f"{run_id} is a trial, and has only a sample; run its whole plan first")
        return run

    async def _copy(self, run: Run, name: str, task: TaskProgress) -> str:
        if (id := earlier_root(run.id, name)) in self.tasks:
            return id
        store, vertex = self._runs.store, task.vertex
        copies = await self._copies(run, task)
        if columns := await empty_results.read_columns(store, run.id, vertex.id):
            self.documents[empty_results.document(id)] = encode(columns)
        # What failed on the way to it comes along, so that later tasks can name that too.
        origins = [
            await self._copy_input(run)
            if origin == INPUT
            else await self._copy(run, origin, await self._runs.task(run, origin))
            for origin in await (await self._runs.gaps_of(run)).origins(vertex.id)
        ]
        return self._add(
            run,
            name,
            copies,
            type="earlier_answers" if vertex.type in ENVELOPED else "earlier",
            for_each=[] if vertex.shape == "map" else None,
            grouped=vertex.grouped,
            made_from=[str(Reference(origin, ())) for origin in origins],
        )

    async def _copies(self, run: Run, task: TaskProgress) -> list[Copy]:
        if task.width is None:
            node = await self._runs.store.nodes.get(run.id, task.vertex.id)
            if not node:
                raise NotFound(f"{run.id} is being pruned")
            return [_copy_of(node, None)]
        result = await self._runs.map_result(run, task)
        items = result.items(range(result.count), results=True)
        return [_copy_of(item, await result.sources.read(item.index or 0)) async for item in items]

    async def _copy_input(self, run: Run) -> str:
        """An input that lacked something, as a map whose items only say which rows those were."""
        failed = (await read_omissions(self._runs.store, run)).failed
        rows = decode(await self._runs.input(run))
        unnamed = [FailedRow(0, None, Code.UPSTREAM_FAILED, "")]
        copies = [
            Copy(row.source, "failed", code=row.code) if row else Copy(None, "completed")
            for row in in_place(
                [None] * (len(rows) if type(rows) is list else 1), failed or unnamed
            )
        ]
        return self._add(run, INPUT, copies, type="earlier", for_each=[])

    def _add(self, run: Run, name: str, copies: list[Copy], **fields: Any) -> str:
        id, done = earlier_root(run.id, name), [c for c in copies if c.state == "completed"]
        self.documents[earlier.document(id)] = encode(copies)
        if sum(map(len, self.documents.values())) > limits.TABLE_BYTES:
            most = f"{limits.TABLE_BYTES // limits.MB} MB"
            raise NotFound(f"a plan reads at most {most} of earlier runs; export it, and use that")
        sources, results = [c.source for c in done], [decode(bytes(c.result)) for c in done]
        self._rows.append((run.id, [sources, results]))
        self.tasks[id] = EarlierTask(
            id=id,
            run=run.id,
            execution=Execution(continue_on_error=True),
            source_shape=_shape(sources),
            result_shape=_shape(results),
            **fields,
        )
        return id


def _copy_of(node: Node, source: Any) -> Copy:
    return Copy(
        source, node.state, Raw(node.result or b"null"), node.fault.code if node.fault else ""
    )


def _shape(values: list[Any]) -> Shape:
    """Without a value to show it, any field may be one that the task could have given."""
    return shapes.of_values(values) if any(each != [] for each in values) else UNKNOWN
