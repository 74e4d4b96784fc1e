"""What a task's fields mean, given the input and the results before it.

A run reads those from its store. A forecast works out those that it can, and so counts by the very
rules that the run will follow.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from fanfold.codes import Code
from fanfold.errors import Failure
from fanfold.handles import Pages
from fanfold.inputs import Omissions, in_place
from fanfold.orchestration.activities.collections import Array, Collection, Entries
from fanfold.orchestration.records import State
from fanfold.policy import conditions
from fanfold.policy.expand import ExpandedPlan
from fanfold.policy.found_labels import filled_schema, usable_labels
from fanfold.policy.owner import OwnerPolicy
from fanfold.policy.plan import AgentTask, CallTask, Condition, EarlierTask, Schema, Task, ToolTask
from fanfold.policy.references import mapped, referenced, takes_input_rows
from fanfold.policy.templates import ABSENT, Reference, Template, kind_of, leading, whole
from fanfold.specialists.prompt import Prompt
from fanfold.values import as_text


class Resolver(ABC):
    def __init__(self, plan: ExpandedPlan, omissions: Omissions) -> None:
        self.tasks: Mapping[str, Task] = {task.id: task for task in plan.tasks}
        self.omissions = omissions
        self._templates: dict[tuple[str, str], Template] = {}
        self._label_references: dict[str, list[str]] = {}
        self._schemas: dict[str, Schema] = {}
        self._shared_lengths: dict[tuple[str, str], int] = {}

    @property
    @abstractmethod
    def policy(self) -> OwnerPolicy: ...

    @abstractmethod
    async def value(self, root: str, sources: bool = False) -> Any:
        """The input, or a task's result. Other nodes share it, so it must not be changed."""

    @abstractmethod
    async def ending(self, task: str) -> State | None: ...

    @abstractmethod
    async def map_result(self, task: str) -> Entries: ...

    @abstractmethod
    async def empty_columns(self, query: str) -> list[str]:
        """The columns of a query whose result has no rows."""

    async def fill(self, task: str, field: str, source: Any, /, **scope: Any) -> Any:
        """Resolve one field of a task. `scope` holds the built-in values other than the input."""
        if not (template := self._templates.get((task, field))):
            template = self._templates[task, field] = Template(source)
        return template.fill({each: await self.follow(each, scope) for each in template.references})

    async def follow(self, reference: Reference, scope: Mapping[str, Any]) -> Any:
        if reference.root in scope:
            return reference.follow(scope[reference.root])
        value = await self.value(reference.root, reference.needs_sources)
        if reference.path and not value and await self._ending(reference) == "skipped":
            return None
        if reference.find(value) is ABSENT and await self._ending(reference) == "failed":
            message = f"{reference} has no value, because {reference.root} failed"
            raise Failure(Code.DEPENDENCY_FAILED, message)
        return reference.follow(value)

    async def prompt(self, task: str, field: str, source: str, /, **scope: Any) -> Prompt:
        text = as_text(await self.fill(task, field, source, **scope))
        if not scope:
            return Prompt(text)
        if (length := self._shared_lengths.get((task, field))) is None:
            shared = await self.fill(task, f"{field} shared", leading(source, scope))
            length = self._shared_lengths[task, field] = len(as_text(shared))
        return Prompt(text[length:], text[:length])

    async def task_prompt(self, task: AgentTask, /, **scope: Any) -> Prompt:
        prompt = await self.prompt(task.id, "task", task.task, **scope)
        if not task.files:
            return prompt
        found = await self.fill(task.id, "files", task.files, **scope)
        named = [v for each in found for v in (each if isinstance(each, list) else [each]) if v]
        if len(files := [*filter(None, map(Pages.named_by, named))]) < len(named):
            raise Failure(Code.FILE_NOT_SENT, "files takes only the `file` of an input's row")
        return replace(prompt, files=tuple(files))

    async def input_of(self, task: CallTask, **scope: Any) -> str:
        """A tool's arguments, or a specialist's prompt, as text."""
        if isinstance(task, ToolTask):
            return as_text(await self.fill(task.id, "args", task.args, **scope))
        if isinstance(task, EarlierTask):
            return as_text(scope["item"])
        return (await self.task_prompt(task, **scope)).given

    async def terms(self, task: CallTask, **scope: Any) -> str:
        """What a call is given beside its prompt, if that may differ: labels, and a question."""
        if not isinstance(task, AgentTask):
            return ""
        question = task.review and await self.fill(task.id, "review", task.review.task, **scope)
        labels = self._labels(task) and await self.schema(task)
        return as_text([question, labels]) if question or labels else ""

    def _labels(self, task: AgentTask) -> list[str]:
        if task.id not in self._label_references:
            self._label_references[task.id] = task.labels or []
        return self._label_references[task.id]

    async def schema(self, task: AgentTask) -> Schema | None:
        """The task's own, with its labels filled in. Raises Failure if they cannot be used."""
        if task.response_schema is not None and task.id not in self._schemas:
            found = {
                each: usable_labels(each, await self.fill(task.id, each, each))
                for each in self._labels(task)
            }
            self._schemas[task.id] = filled_schema(task.response_schema, found)
        return self._schemas.get(task.id)

    async def holds(self, task: Task, /, **scope: Any) -> bool:
        """Whether the task is to run: its round does, and its condition holds."""
        if not await self.is_reached(task):
            return False
        condition = getattr(task, "when", None)
        return not condition or await self.satisfies(task.id, "when", condition, **scope)

    async def is_reached(self, task: Task) -> bool:
        return not task.in_round or await self.ending(task.in_round.gate) == "completed"

    async def satisfies(self, task: str, field: str, condition: Condition, /, **scope: Any) -> bool:
        value = await self.fill(task, field, condition.ref, **scope)
        # A skipped task has said nothing, so nothing is true of it, not even `not_equals`.
        if not value and await self.ending_behind(condition.ref) == "skipped":
            return False
        return conditions.holds(condition, value)

    async def wants_map(self, task: CallTask) -> bool:
        """A condition that is not about the item is for the map, whose array may not exist."""
        is_for_items = task.when and Template(task.when.ref).reads_item
        return await (self.is_reached(task) if is_for_items else self.holds(task))

    async def collection(self, task: str, field: str, source: Any) -> Collection:
        """Resolve a field that must be an array. A map's result is not read whole."""
        if name := mapped(source, self.tasks):
            return await self.map_result(name)
        if await self.ending_behind(source) == "skipped":
            return Array([])
        array = await self.fill(task, field, source)
        if not isinstance(array, list):
            message = f"{field} needs an array, and {source} is {kind_of(array)}"
            raise Failure(Code.NOT_AN_ARRAY, message)
        if not ((failed := self.omissions.failed) and takes_input_rows(source, self.tasks)):
            return Array(array)
        # Among the pieces of a split, a row's position means nothing.
        return Array([*array, *failed] if referenced(source) else in_place(array, failed))

    async def ending_behind(self, source: Any) -> State | None:
        """The state of the task into whose result a field leads, if it is one such reference."""
        return await self._ending(reference) if (reference := whole(source)) else None

    async def _ending(self, reference: Reference) -> State | None:
        return await self.ending(reference.root) if reference.root in self.tasks else None
