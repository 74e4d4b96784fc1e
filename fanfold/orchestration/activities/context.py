"""One run at one epoch, as its activities read it. What an epoch has settled never changes."""

import asyncio
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable, Mapping
from functools import partial
from typing import Any, Generic, Self, TypeVar

from fanfold.errors import StoreError
from fanfold.orchestration.activities.collections import result_of
from fanfold.orchestration.progress import read_graph
from fanfold.orchestration.records import Graph, Run
from fanfold.orchestration.stores.protocols import Store
from fanfold.policy.plan import Condition, Plan, Task
from fanfold.policy.templates import Template
from fanfold.values import decode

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


class Epoch:
    def __init__(self, store: Store, run: Run, plan: Plan, graph: Graph) -> None:
        self.store = store
        self.run = run
        self.graph = graph
        self.tasks: Mapping[str, Task] = {task.id: task for task in plan.tasks}
        self.vertices = {vertex.id: vertex for vertex in graph}
        self.log = partial(store.log, run.id)
        self._templates: dict[tuple[str, str], Template] = {}
        self._values = Recent[Any](32)
        # Apart, or a task with many references would have each of its items decode it again.
        self._input = Recent[Any](1)

    @classmethod
    async def load(cls, store: Store, run: Run) -> Self:
        plan = Plan.model_validate(await _document(store, run, "plan"))
        return cls(store, run, plan, await read_graph(store, run.id))

    async def document(self, name: str) -> Any:
        return await self._values.get(name, partial(_document, self.store, self.run, name))

    async def value(self, root: str) -> Any:
        """What a reference starts from: the input, or a task's result. Shared, so never changed."""
        if root == "input":
            return await self._input.get(root, partial(_document, self.store, self.run, root))
        return await self._values.get(("result", root), partial(self._result, root))

    async def _result(self, task: str) -> Any:
        result = await result_of(self.store, self.run, task)
        # Once a later epoch has begun, what this one wrote is dropped and this may be anything.
        latest = await self.store.run(self.run.id)
        if not latest or latest.epoch != self.run.epoch:
            raise StoreError(f"the run {self.run.id} has been resumed elsewhere")
        return result

    async def fill(self, task: str, field: str, source: Any, /, **given: Any) -> Any:
        """Resolve one field of a task. `given` holds `item` and `index`, or `items`."""
        if not (template := self._templates.get((task, field))):
            template = self._templates[task, field] = Template(source)
        values = {}
        for reference in template.references:
            root = reference.root
            values[reference] = reference.follow(
                given[root] if root in given else await self.value(root)
            )
        return template.fill(values)

    async def holds(self, task: str, condition: Condition | None, /, **given: Any) -> bool:
        return not condition or condition.holds(
            await self.fill(task, "when", condition.ref, **given)
        )


def lost(run_id: str, what: str) -> StoreError:
    return StoreError(f"the run {run_id} has lost {what}; was it pruned?")


async def _document(store: Store, run: Run, name: str) -> Any:
    if (body := await store.document(run.id, name)) is None:
        raise lost(run.id, f"its document {name!r}")
    return decode(body)
