"""A workflow's latest checkpoint, in one of its run's documents."""

import pickle
from dataclasses import dataclass, field
from io import BytesIO
from types import SimpleNamespace
from typing import Any

from agent_framework import InMemoryCheckpointStorage, WorkflowCheckpoint

from fanfold.codes import Code
from fanfold.errors import Failure, StoreError
from fanfold.logs import log
from fanfold.orchestration.activities.context import RunContext
from fanfold.values import digest

DOCUMENT = "checkpoint"
BEHIND = "checkpoint-behind"
"""It has a body while the last superstep is not in the checkpoint."""
_VERSION_1 = ("fanfold.orchestration.framework.checkpoints", "Saved")
"""The class that checkpoints of format version 1 name."""


@dataclass
class Saved:
    """Its fields are a stored format: a new one needs a default, and none may be renamed."""

    checkpoint: WorkflowCheckpoint
    outputs: list[Any]
    """What was yielded until then, which the framework's checkpoint leaves out."""
    request_ids: dict[str, str] = field(default_factory=dict)
    """Our id for each of the framework's. A workflow may use an id twice, and we may not."""


class Checkpoints(InMemoryCheckpointStorage):
    def __init__(
        self, context: RunContext, signatures: dict[str, str], package: str | None
    ) -> None:
        super().__init__()
        self._context = context
        self._signatures = signatures
        self._package = package
        self.saved: Saved | None = None
        self.outputs: list[Any] = []
        self.behind = False
        self.stop: Exception | None = None
        """Why the workflow must not go on. The framework only logs what `save` raises."""

    async def restore(self) -> None:
        if body := await self._context.store.documents.get(self._context.run.id, DOCUMENT):
            try:
                self.saved = self._loads(body)
            except Exception as error:
                log.error("checkpoint_unreadable", exc_info=error)
                message = "the workflow's code no longer fits its checkpoint; restore it and resume"
                raise Failure(Code.WORKFLOW_CHANGED, message) from None
            self.outputs = list(self.saved.outputs)
        if await self._context.store.documents.get(self._context.run.id, BEHIND):
            message = (
                "steps have finished since the workflow's state could last be pickled, and would "
                "be repeated; mend what the log names, and start a new run"
            )
            raise Failure(Code.CHECKPOINT_FAILED, message)

    async def note_step(self, *, saved: bool) -> None:
        """A superstep has ended, and has or has not been checkpointed."""
        if saved == self.behind:
            self.behind = not saved
            await self._context.put_document(BEHIND, b"" if saved else b"true")

    async def load(self, checkpoint_id: str) -> WorkflowCheckpoint:
        assert self.saved
        return self.saved.checkpoint

    async def save(self, checkpoint: WorkflowCheckpoint) -> str:
        known = self.saved.request_ids if self.saved else {}
        request_ids = {
            name: known.get(name) or digest(checkpoint.checkpoint_id, name)[:16]
            for name in checkpoint.pending_request_info_events
        }
        saved = Saved(checkpoint, list(self.outputs), request_ids)
        body = self._dumps(saved)
        try:
            if not (await self._context.latest()).is_active_in(self._context.run.epoch):
                raise Failure(Code.INTERRUPTED, "the run went on elsewhere")
            await self._context.put_document(DOCUMENT, body)
        except (Failure, StoreError) as error:
            self.stop = error
            raise
        self.saved = saved
        return checkpoint.checkpoint_id

    # The app's modules have another name in each process, and so each graph has another hash.
    # The pickle holds a stable form of both, which loading turns into this process's.

    def _dumps(self, saved: Saved) -> bytes:
        signatures, package = self._signatures, self._package

        class Pickler(pickle.Pickler):
            def persistent_id(self, value: object) -> tuple[str, bytes] | None:
                if type(value) is not str:
                    return None
                if value in signatures:
                    return "graph", signatures[value].encode()
                if package and value.startswith(package):
                    return "module", value.removeprefix(package).encode()
                return None

        # A pickle names each class's module, so none of our own classes goes into it.
        Pickler(buffer := BytesIO(), protocol=5).dump(SimpleNamespace(**vars(saved)))
        return buffer.getvalue()

    def _loads(self, body: bytes) -> Saved:
        hashes, package = {same: own for own, same in self._signatures.items()}, self._package

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, key: tuple[str, bytes]) -> str:
                kind, name = key[0], key[1].decode()
                return hashes[name] if kind == "graph" else f"{package}{name}"

            def find_class(self, module: str, name: str) -> Any:
                if (module, name) == _VERSION_1:
                    return SimpleNamespace
                return super().find_class(module, name)

        return Saved(**vars(Unpickler(BytesIO(body)).load()))
