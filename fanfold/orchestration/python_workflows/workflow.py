"""A registered workflow, and a private copy of it for each run."""

import json
from collections.abc import Callable, Collection
from copy import deepcopy
from pathlib import Path
from typing import Any
from uuid import uuid4

from agent_framework import (
    AgentSession,
    Executor,
    SupportsAgentRun,
    SupportsChatGetResponse,
    Workflow,
    WorkflowExecutor,
)

from fanfold.orchestration.python_workflows.stored_types import StoredTypes
from fanfold.values import digest

Source = Workflow | Callable[[], Workflow]


class FrameworkWorkflow:
    def __init__(
        self,
        source: Source,
        timeout: float,
        root: Path,
        package: str | None,
        checkpoint_types: Collection[Any],
    ) -> None:
        """`package` is this process's name for the app's own modules. Raises TypeError."""
        self._factory = source if callable(source) else lambda: source
        self.timeout = timeout
        self.sample = self._factory()
        if not isinstance(self.sample, Workflow):
            kind = type(self.sample).__name__
            raise TypeError(f"expected a built Workflow, or a function that builds one, not {kind}")
        parts = executors(self.sample).values()
        self._reused = {id(executor) for executor in parts}
        modules = {getattr(each, "_original_func", each).__module__ for each in parts}
        self.types = StoredTypes(root, package, modules, checkpoint_types)
        try:
            self.build()
        except TypeError as error:
            raise TypeError(
                f"an executor cannot be copied for each run ({error}); "
                "pass a function that builds the workflow and its executors anew"
            ) from None

    @property
    def name(self) -> str | None:
        """None if the framework made it up, as it then differs in each process."""
        name = self.sample.name
        return None if name.startswith("WorkflowBuilder-") else name

    def build(self) -> Workflow:
        """A workflow that shares no executor with any other: they hold state, and a lock."""
        workflow = self._factory()
        kept: dict[int, Any] = {}
        for executor in executors(workflow).values():
            if id(executor) not in self._reused and not isinstance(executor, WorkflowExecutor):
                kept[id(executor)] = executor
            for value in vars(executor).values():
                # Agents and clients hold connections, so runs share them. Sessions are not shared.
                if isinstance(value, SupportsAgentRun | SupportsChatGetResponse):
                    kept[id(value)] = value
                elif isinstance(value, AgentSession):
                    kept[id(value)] = AgentSession.from_dict(
                        deepcopy(value.to_dict()) | {"session_id": str(uuid4())}
                    )
        return deepcopy(workflow, kept)

    def signatures(self, workflow: Workflow) -> dict[str, str]:
        """For the framework's hash of each graph, a hash that is the same in every process."""
        inner = (e for e in executors(workflow).values() if isinstance(e, WorkflowExecutor))
        package = self.types.package or ""
        return {
            each.graph_signature_hash: digest(
                json.dumps(each.graph_signature, sort_keys=True).replace(package, "")
            )
            for each in (workflow, *(executor.workflow for executor in inner))
        }


def executors(workflow: Workflow, path: tuple[str, ...] = ()) -> dict[tuple[str, ...], Executor]:
    """Those of nested workflows too, each by the ids that lead to it."""
    found: dict[tuple[str, ...], Executor] = {}
    for executor in workflow.get_executors_list():
        found[*path, executor.id] = executor
        if isinstance(executor, WorkflowExecutor):
            found |= executors(executor.workflow, (*path, executor.id))
    return found
