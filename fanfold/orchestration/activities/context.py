"""What a run's activities share: its plan, its policy, and the values that references lead to."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, Generic, TypeVar

from fanfold.codes import Code
from fanfold.concurrency import SharedLock
from fanfold.errors import Failure, StoreError
from fanfold.inputs import Omissions, in_place
from fanfold.orchestration import validity
from fanfold.orchestration.activities.budget import Account
from fanfold.orchestration.activities.collections import Array, Collection, MapResult, Results
from fanfold.orchestration.activities.gaps import Gaps
from fanfold.orchestration.activities.reply_claims import RunReplies
from fanfold.orchestration.activities.streaks import Streaks
from fanfold.orchestration.records import Graph, Node, Run, State
from fanfold.orchestration.stores.protocols import Store, lost, read_document
from fanfold.policy import conditions
from fanfold.policy.owner import OwnerPolicy
from fanfold.policy.plan import AgentTask, CallTask, Condition, Plan, Task
from fanfold.policy.references import dependants, mapped, referenced, takes_input_rows
from fanfold.policy.templates import Reference, Template, kind_of, whole
from fanfold.specialists.catalog import Agent, WorkflowTool
from fanfold.specialists.runner import Runner
from fanfold.values import as_text

T = TypeVar("T")


class Recent(Generic[T]):
    """The last few values loaded. Callers that arrive together share one load."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._loads: OrderedDict[Hashable, asyncio.Future[T]] = OrderedDict()

    async def get(self, key: Hashable, load: Callable[[], Awaitable[T]]) -> T:
        if key not in self._loads:
            self._loads[key] = asyncio.ensure_future(load())
        self._loads.move_to_end(key)
        loading = self._loads[key]
        if len(self._loads) > self._size:
            self._loads.popitem(last=False)
        try:
            return await asyncio.shield(loading)
        except Exception:
            self._loads.pop(key, None)
            raise


class RunContext:
    """One epoch's context. A result that an epoch has settled never changes, so it is cached."""

    def __init__(
        self,
        store: Store,
        runner: Callable[[], Runner],
        run: Run,
        plan: Plan,
        graph: Graph,
        *,
        omissions: Omissions,
        accounts: Sequence[Account],
        replies: RunReplies,
        app_code: SharedLock,
        tool_slots: asyncio.Semaphore,
        query_slots: asyncio.Semaphore,
        defer_after: float | None,
    ) -> None:
        self.store = store
        self._runner = runner
        self._windows: dict[str, tuple[str, int]] = {}
        self.run = run
        self.graph = graph
        self.accounts = accounts
        self.replies = replies
        self.streaks = Streaks()
        self.app_code = app_code
        """It is held while any of the app's code runs in this process."""
        self.tool_slots = tool_slots
        self.query_slots = query_slots
        self.defer_after = defer_after
        """Seconds after which a node that only waits for a rate limit is deferred."""
        self.tasks: Mapping[str, Task] = {task.id: task for task in plan.tasks}
        self.vertices = {vertex.id: vertex for vertex in graph}
        self.log = partial(store.logs.append, run.id)
        self._read = partial(read_document, store.documents, run.id)
        self._templates: dict[tuple[str, str], Template] = {}
        self.cached = Recent[Any](32).get
        self._results = Results(store, run, graph, self.document)
        self.gaps = Gaps(store, run, self.tasks, graph, self._results, omissions)
        # What a whole task shares is kept apart from its pages of items, which would evict it.
        self.shared = Recent[Any](64).get
        # The input has a cache of its own, so that a task with many references cannot evict it.
        self._input = Recent[Any](1)

    @property
    def runner(self) -> Runner:
        return self._runner()

    @cached_property
    def dependants(self) -> dict[str, list[Task]]:
        return dependants(self.tasks.values())

    def window(self, slug: str) -> tuple[str, int]:
        """A specialist's model and input budget. An edit must not change them between levels."""
        agent = self.granted_agent(slug)
        if slug not in self._windows:
            self._windows[slug] = agent.model.name, self.runner.input_budget(slug, look_up=True)
        return self._windows[slug]

    # Grants. They are today's, not those that accepted the plan: a withdrawn one ends at once.

    @property
    def policy(self) -> OwnerPolicy:
        if not (policy := self.runner.catalog.policy_of(self.run.agent)):
            raise _not_granted(f"the owner {self.run.agent!r} no longer has workflows enabled")
        return policy

    def granted_agent(self, slug: str) -> Agent:
        agent = self.runner.catalog.agents.get(slug)
        if slug not in self.policy.agents or not agent:
            raise _not_granted(f"{self.run.agent!r} is no longer granted the specialist {slug!r}")
        return agent

    def granted_tool(self, name: str) -> WorkflowTool:
        tool = self.runner.catalog.workflow_tools.get(name)
        if not tool or name not in self.policy.tools:
            raise _not_granted(f"{self.run.agent!r} is no longer granted the tool {name!r}")
        return tool

    def require_queries(self) -> None:
        if not self.policy.queries:
            raise _not_granted(f"{self.run.agent!r} may no longer use queries")

    # What is stored.

    async def node(self, task: str, index: int | None = None) -> Node | None:
        return await self.store.nodes.get(self.run.id, task, index)

    async def begin(self, task: str, index: int | None, digest: str) -> tuple[Node | None, Node]:
        """The node that is stored, and the one that a new attempt would start with."""
        stored = await self.node(task, index)
        return stored, validity.begin(self.run, stored, task, index, digest, time.time())

    async def document(self, name: str, default: Any = None) -> Any:
        return await self.cached(name, partial(self._read, name, default))

    async def put_document(self, name: str, body: bytes) -> None:
        await self.store.documents.put(self.run.id, name, body)

    async def latest(self) -> Run:
        """The run's record as it is now, with the answers that have come since the epoch began."""
        if not (run := await self.store.runs.get(self.run.id)):
            raise lost(self.run.id, "its record")
        return run

    # References.

    async def value(self, root: str, sources: bool = False) -> Any:
        """The input, or a task's result. Other nodes share it, so it must not be changed."""
        if root == "input":
            return await self._input.get(root, partial(self._read, root))
        return await self.cached(("result", root, sources), partial(self._result, root, sources))

    async def _result(self, task: str, sources: bool) -> Any:
        result = await self._results.whole(task, sources=sources)
        # A later epoch may be rewriting the result, and a tool must not act on half of that.
        if (await self.latest()).epoch != self.run.epoch:
            raise StoreError(f"the run {self.run.id} has been resumed elsewhere")
        return result

    async def fill(self, task: str, field: str, source: Any, /, **scope: Any) -> Any:
        """Resolve one field of a task. `given` holds the built-in values other than the input."""
        if not (template := self._templates.get((task, field))):
            template = self._templates[task, field] = Template(source)
        return template.fill({each: await self.follow(each, scope) for each in template.references})

    async def follow(self, reference: Reference, scope: Mapping[str, Any]) -> Any:
        if reference.root in scope:
            return reference.follow(scope[reference.root])
        value = await self.value(reference.root, reference.needs_sources)
        if reference.path and not value and await self._ending(reference.root) == "skipped":
            return None
        return reference.follow(value)

    async def resolve(self, task: CallTask, **scope: Any) -> Any:
        """A specialist's prompt, or a tool's arguments."""
        if isinstance(task, AgentTask):
            return as_text(await self.fill(task.id, "task", task.task, **scope))
        return await self.fill(task.id, "args", task.args, **scope)

    async def holds(self, task: str, condition: Condition | None, /, **scope: Any) -> bool:
        if not condition:
            return True
        value = await self.fill(task, "when", condition.ref, **scope)
        # A skipped task has said nothing, so nothing is true of it, not even `not_equals`.
        if not value and await self.ending_behind(condition.ref) == "skipped":
            return False
        return conditions.holds(condition, value)

    async def collection(self, task: str, field: str, source: Any) -> Collection:
        """Resolve a field that must be an array. A map's result stays in the store."""
        if name := mapped(source, self.tasks):
            return await self.map_result(name)
        if await self.ending_behind(source) == "skipped":
            return Array([])
        array = await self.fill(task, field, source)
        if not isinstance(array, list):
            message = f"{field} needs an array, and {source} is {kind_of(array)}"
            raise Failure(Code.NOT_AN_ARRAY, message)
        if not ((failed := self.gaps.omissions.failed) and takes_input_rows(source, self.tasks)):
            return Array(array)
        # Among the pieces of a split, a row's position means nothing.
        return Array([*array, *failed] if referenced(source) else in_place(array, failed))

    async def ending_behind(self, source: Any) -> State | None:
        """The state of the task into whose result a field leads, if it is one such reference."""
        return await self._ending(reference.root) if (reference := whole(source)) else None

    async def _ending(self, root: str) -> State | None:
        async def read() -> State | None:
            return node.state if (node := await self.node(root)) else None

        return await self.shared(("state", root), read) if root in self.tasks else None

    async def map_result(self, task: str) -> MapResult:
        result: MapResult = await self.shared(task, partial(self._results.of_map, task))
        return result


def _not_granted(reason: str) -> Failure:
    return Failure(Code.NOT_GRANTED, f"{reason}; restore it and resume")
