"""What a run's activities share: its plan, its policy, and the values that references lead to."""

import asyncio
import time
from collections import OrderedDict, defaultdict
from collections.abc import Awaitable, Callable, Hashable, Sequence
from functools import cached_property, partial
from typing import Any, Generic, TypeVar

from fanfold import transcripts
from fanfold.codes import Code
from fanfold.concurrency import SharedLock
from fanfold.data.images import Renderer
from fanfold.errors import Failure, StoreError
from fanfold.inputs import Omissions
from fanfold.orchestration import validity
from fanfold.orchestration.activities.budget import Account
from fanfold.orchestration.activities.collections import MapResult, Results
from fanfold.orchestration.activities.empty_results import read_columns
from fanfold.orchestration.activities.gaps import Gaps
from fanfold.orchestration.activities.reply_claims import RunReplies
from fanfold.orchestration.activities.resolver import Resolver
from fanfold.orchestration.activities.streaks import Streaks
from fanfold.orchestration.node_id import NodeId
from fanfold.orchestration.records import Graph, Node, Run, State
from fanfold.orchestration.stores.protocols import Store, lost, read_document
from fanfold.policy.expand import ExpandedPlan
from fanfold.policy.owner import OwnerPolicy
from fanfold.policy.plan import AgentTask, RepeatEnd, Task
from fanfold.policy.references import dependants
from fanfold.specialists.authoring import Differ
from fanfold.specialists.catalog import Agent, WorkflowTool
from fanfold.specialists.runner import Runner
from fanfold.values import encode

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


class RunContext(Resolver):
    """One epoch's context. A result that an epoch has settled never changes, so it is cached."""

    def __init__(
        self,
        store: Store,
        runner: Callable[[], Runner],
        run: Run,
        plan: ExpandedPlan,
        graph: Graph,
        *,
        omissions: Omissions,
        accounts: Sequence[Account],
        replies: RunReplies,
        app_code: SharedLock,
        tool_slots: asyncio.Semaphore,
        query_slots: asyncio.Semaphore,
        defer_after: float | None,
        differ: Differ,
    ) -> None:
        super().__init__(plan, omissions)
        self.store = store
        self._runner = runner
        self._windows: dict[str, tuple[str, int]] = {}
        self._review_slots: dict[str, asyncio.Semaphore] = {}
        self._widths: dict[str, int] = {}
        self.run = run
        self.graph = graph
        self.accounts = accounts
        self.replies = replies
        self.streaks = Streaks()
        self.waiting_for_answers: set[NodeId] = set()
        """The items that have logged their wait under `distinct`. They look again and again."""
        self.app_code = app_code
        """It is held while any of the app's code runs in this process."""
        self.tool_slots = tool_slots
        self.query_slots = query_slots
        self.renderer = Renderer()
        self.defer_after = defer_after
        """Seconds after which a node that only waits for a rate limit is deferred."""
        self.differ = differ
        self.vertices = {vertex.id: vertex for vertex in graph}
        self.log = partial(store.logs.append, run.id)
        self.transcripts = transcripts.Writer(self.log)
        self._read = partial(read_document, store.documents, run.id)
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

    @cached_property
    def single_calls_alike(self) -> set[str]:
        """The tasks of one call that ask the same specialist as another, under the same schema."""
        alike = defaultdict(list)
        for task in self.tasks.values():
            if isinstance(task, AgentTask) and self.vertices[task.id].shape == "single":
                alike[task.agent, encode(task.response_schema)].append(task.id)
        return {name for names in alike.values() if len(names) > 1 for name in names}

    @cached_property
    def loops(self) -> list[RepeatEnd]:
        return [task for task in self.tasks.values() if isinstance(task, RepeatEnd)]

    def slots_of(self, task: str) -> int:
        return min(self.run.allowance.slots, self.vertices[task].slots or self.run.allowance.slots)

    def review_slots(self, task: str) -> asyncio.Semaphore:
        """The items of a pack share a slot, so their reviews must take turns."""
        if task not in self._review_slots:
            self._review_slots[task] = asyncio.Semaphore(self.slots_of(task))
        return self._review_slots[task]

    async def width(self, task: str) -> int:
        if task not in self._widths:
            self._widths[task] = (await self.map_result(task)).count
        return self._widths[task]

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

    async def begin(self, id: NodeId, digest: str) -> tuple[Node | None, Node]:
        """The node that is stored, and the one that a new attempt would start with."""
        stored = await self.node(task := id.stored_under, id.index)
        return stored, validity.begin(self.run, stored, task, id.index, digest, time.time())

    async def document(self, name: str, default: Any = None) -> Any:
        return await self.cached(name, partial(self._read, name, default))

    async def put_document(self, name: str, body: bytes) -> None:
        await self.store.documents.put(self.run.id, name, body)

    async def latest(self) -> Run:
        """The run's record as it is now, with the answers that have come since the epoch began."""
        if not (run := await self.store.runs.get(self.run.id)):
            raise lost(self.run.id, "its record")
        return run

    # What references lead to.

    async def value(self, root: str, sources: bool = False) -> Any:
        if root == "input":
            return await self._input.get(root, partial(self._read, root))
        return await self.cached(("result", root, sources), partial(self._result, root, sources))

    async def _result(self, task: str, sources: bool) -> Any:
        result = await self._results.whole(task, sources=sources)
        # A later epoch may be rewriting the result, and a tool must not act on half of that.
        if (await self.latest()).epoch != self.run.epoch:
            raise StoreError(f"the run {self.run.id} has been resumed elsewhere")
        return result

    async def ending(self, task: str) -> State | None:
        async def read() -> State | None:
            return node.state if (node := await self.node(task)) else None

        state: State | None = await self.shared(("state", task), read)
        return state

    async def empty_columns(self, query: str) -> list[str]:
        return await read_columns(self.store, self.run.id, query)

    async def map_result(self, task: str) -> MapResult:
        result: MapResult = await self.shared(task, partial(self._results.of_map, task))
        return result


def _not_granted(reason: str) -> Failure:
    return Failure(Code.NOT_GRANTED, f"{reason}; restore it and resume")
