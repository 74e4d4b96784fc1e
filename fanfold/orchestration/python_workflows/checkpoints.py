"""A workflow's latest checkpoint, in one of its run's documents."""

from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

from agent_framework import InMemoryCheckpointStorage, Workflow, WorkflowCheckpoint

from fanfold.codes import Code
from fanfold.errors import Failure, StoreError
from fanfold.logs import log
from fanfold.orchestration.activities.context import RunContext
from fanfold.orchestration.python_workflows.attributes import Attributes, are_unsaved
from fanfold.orchestration.python_workflows.pickles import ForbiddenClass, Pickles, checked_type
from fanfold.orchestration.python_workflows.workflow import executors
from fanfold.values import digest

DOCUMENT = "checkpoint"


@dataclass
class Saved:
    """Its fields are a stored format: a new one needs a default, and none may be renamed."""

    checkpoint: WorkflowCheckpoint
    outputs: list[Any]
    """What was yielded until then, which the framework's checkpoint leaves out."""
    request_ids: dict[str, str] = field(default_factory=dict)
    """Our id for each of the framework's. A workflow may use an id twice, and we may not."""
    attributes: dict[tuple[str, ...], dict[str, Any]] = field(default_factory=dict)
    """Those that each executor has changed, by the executor's path."""


class Checkpoints(InMemoryCheckpointStorage):
    def __init__(self, context: RunContext, workflow: Workflow, pickles: Pickles) -> None:
        super().__init__()
        self._context = context
        self._pickles = pickles
        self._attributes = {
            path: Attributes(executor, pickles)
            for path, executor in executors(workflow).items()
            if are_unsaved(executor)
        }
        self.saved: Saved | None = None
        self.outputs: list[Any] = []
        self.stop: Exception | None = None
        """Why the workflow must not go on. The framework only logs what `save` raises."""
        self.unsaved: Failure | None = None
        """Set while the workflow's state is not in the store. It may end so, but not go on."""

    async def restore(self) -> None:
        if not (body := await self._context.store.documents.get(self._context.run.id, DOCUMENT)):
            return
        try:
            saved = self._read(body)
            for path, attributes in self._attributes.items():
                attributes.restore(saved.attributes.get(path, {}))
        except ForbiddenClass as refused:
            raise _refusal(refused) from None
        except Exception as error:
            log.error("checkpoint_unreadable", exc_info=error)
            message = "the workflow's code no longer fits its checkpoint; restore it and resume"
            raise Failure(Code.WORKFLOW_CHANGED, message) from None
        self.saved, self.outputs = saved, list(saved.outputs)

    def begin_superstep(self) -> None:
        """Raise if it would build on state that a restart could not bring back."""
        if self.unsaved:
            raise self.unsaved
        # If an executor's `on_checkpoint_save` raises, the framework never calls `save`.
        self.unsaved = _unpicklable()

    async def load(self, checkpoint_id: str) -> WorkflowCheckpoint:
        assert self.saved
        return self.saved.checkpoint

    async def save(self, checkpoint: WorkflowCheckpoint) -> str:
        known = self.saved.request_ids if self.saved else {}
        request_ids = {
            name: known.get(name) or digest(checkpoint.checkpoint_id, name)[:16]
            for name in checkpoint.pending_request_info_events
        }
        attributes = {path: each.changed() for path, each in self._attributes.items()}
        saved = Saved(checkpoint, list(self.outputs), request_ids, attributes)
        try:
            # A pickle names each class's module, so none of our own classes goes into it.
            body = self._pickles.dumps(SimpleNamespace(**vars(saved)))
            self._read(body)
        except Exception as error:
            self.unsaved = _refusal(error) if isinstance(error, ForbiddenClass) else _unpicklable()
            raise
        try:
            if not (await self._context.latest()).is_active_in(self._context.run.epoch):
                raise Failure(Code.INTERRUPTED, "the run went on elsewhere")
            await self._context.put_document(DOCUMENT, body)
        except (Failure, StoreError) as error:
            self.stop = error
            raise
        self.saved, self.unsaved = saved, None
        return checkpoint.checkpoint_id

    def _read(self, body: bytes) -> Saved:
        saved = Saved(**vars(self._pickles.loads(body)))
        for request in saved.checkpoint.pending_request_info_events.values():
            checked_type(request.response_type)
        return saved


def _refusal(refused: ForbiddenClass) -> Failure:
    way_out = "keep plain data in its place, or list it in add_workflow's checkpoint_types"
    return Failure(Code.CHECKPOINT_FAILED, f"the workflow's state has {refused}; {way_out}")


def _unpicklable() -> Failure:
    message = "the workflow's state cannot be pickled; the log has the cause"
    return Failure(Code.CHECKPOINT_FAILED, message)
