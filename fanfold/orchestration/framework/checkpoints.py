"""A workflow's latest checkpoint, in one of its run's documents."""

import pickle
from dataclasses import dataclass, field
from io import BytesIO
from typing import Any

from agent_framework import InMemoryCheckpointStorage, WorkflowCheckpoint

from fanfold.codes import Code
from fanfold.errors import Failure, StoreError
from fanfold.logs import log
from fanfold.orchestration.activities.context import Epoch
from fanfold.values import digest

DOCUMENT = "checkpoint"


@dataclass
class Saved:
    """A file format: add fields with defaults, rename none."""

    checkpoint: WorkflowCheckpoint
    outputs: list[Any]
    """What was yielded until then, which the framework's checkpoint leaves out."""
    request_ids: dict[str, str] = field(default_factory=dict)
    """Ours, by the framework's. A workflow may use one of its own twice; an answer counts once."""


class Checkpoints(InMemoryCheckpointStorage):
    def __init__(self, epoch: Epoch, signatures: dict[str, str], package: str | None) -> None:
        super().__init__()
        self._epoch = epoch
        self._signatures = signatures
        self._package = package
        self.saved: Saved | None = None
        self.outputs: list[Any] = []
        self.stop: Exception | None = None
        """Why the workflow must not go on. The framework only logs what `save` raises."""

    async def restore(self) -> None:
        if body := await self._epoch.store.document(self._epoch.run.id, DOCUMENT):
            try:
                self.saved = self._loads(body)
            except Exception as error:
                log.error("checkpoint_unreadable", exc_info=error)
                message = "the workflow's code no longer fits its checkpoint; restore it and resume"
                raise Failure(Code.WORKFLOW_CHANGED, message) from None
            self.outputs = list(self.saved.outputs)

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
        store, run = self._epoch.store, self._epoch.run
        try:
            if not ((latest := await store.run(run.id)) and latest.drives(run.epoch)):
                raise Failure(Code.INTERRUPTED, "the run went on elsewhere")
            await store.put_document(run.id, DOCUMENT, body)
        except (Failure, StoreError) as error:
            self.stop = error
            raise
        self.saved = saved
        return checkpoint.checkpoint_id

    # In each process the app's modules have another name, and so each graph has another hash.
    # Both are strings, which are stored as what they stand for.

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

        Pickler(buffer := BytesIO(), protocol=5).dump(saved)
        return buffer.getvalue()

    def _loads(self, body: bytes) -> Saved:
        hashes, package = {same: own for own, same in self._signatures.items()}, self._package

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, key: tuple[str, bytes]) -> str:
                kind, name = key[0], key[1].decode()
                return hashes[name] if kind == "graph" else f"{package}{name}"

        saved: Saved = Unpickler(BytesIO(body)).load()
        return saved
