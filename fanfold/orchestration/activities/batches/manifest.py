"""What a batch's lines were sent for, so that any process can put their replies in place."""

from msgspec import Struct
from msgspec.msgpack import Decoder, encode

from fanfold.orchestration.records import Reply
from fanfold.orchestration.stores.protocols import Store, lost
from fanfold.policy.plan import Schema


class Item(Struct, array_like=True):
    index: int
    origin: int | None
    reply: Reply
    """The reply as it is to be stored, but for its message and usage."""
    weight: float = 1
    """Its part in its line's usage."""


class Manifest(Struct):
    schema: Schema | None
    lines: list[list[Item]]
    """A line with several items is a pack."""


_manifest = Decoder(Manifest).decode


async def write_manifest(store: Store, run_id: str, batch: str, manifest: Manifest) -> None:
    await store.documents.put(run_id, f"manifests/{batch}", encode(manifest))


async def read_manifest(store: Store, run_id: str, batch: str) -> Manifest:
    if not (body := await store.documents.get(run_id, f"manifests/{batch}")):
        raise lost(run_id, f"the manifest of its batch {batch}")
    manifest: Manifest = _manifest(body)
    return manifest
