"""A node's transcript: each request to its model and each reply, whole. It is kept in the log.

A task's first step is stored once as a base, and every step is compressed against that. So
whatever its items share takes no room again, wherever in a request it stands.
"""

import secrets
import sys
import time
from base64 import b64decode, b64encode
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NotRequired

from typing_extensions import TypedDict

from fanfold.values import decode, encode

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

STEP, BASE = "transcript", "transcript_base"
"""The events of their entries."""
BASES_IN_MEMORY = 16

Entry = dict[str, Any]


class Part(TypedDict):
    type: str
    """Such as `text`, `text_reasoning`, `function_call` or `function_result`."""
    text: str
    tool: NotRequired[str]


class Said(TypedDict):
    role: str
    parts: list[Part]


class Step(TypedDict):
    """One request, and what came of it."""

    model: str
    settings: dict[str, Any]
    instructions: str
    tools: list[dict[str, Any]]
    schema: dict[str, Any] | None
    messages: list[Said]
    reply: Said | None
    finish: str | None
    reused: bool
    """The reply came from the store: an earlier run or attempt bought it, or a batch did."""
    error: str | None


def is_part_of_one(entry: Entry) -> bool:
    """Whatever the app's own code logs has a level, under any event's name."""
    return "level" not in entry and entry.get("event") in (STEP, BASE)


def _dictionary(base: bytes) -> zstd.ZstdDict:
    return zstd.ZstdDict(base, is_raw=True)


class Writer:
    """Writes the transcripts of one run, in one process."""

    def __init__(self, log: Callable[[Entry], None]) -> None:
        self.log = log
        self._bases: dict[str, tuple[str, zstd.ZstdCompressor]] = {}

    def compressed(self, kind: str, body: bytes) -> Entry:
        """The steps of one `kind` have much in common."""
        base = self._bases.pop(kind) if kind in self._bases else self._new_base(body)
        id, compressor = self._bases[kind] = base
        if len(self._bases) > BASES_IN_MEMORY:
            del self._bases[next(iter(self._bases))]
        frame = compressor.compress(body, zstd.ZstdCompressor.FLUSH_FRAME)
        return {"base": id, "body": b64encode(frame).decode()}

    def _new_base(self, body: bytes) -> tuple[str, zstd.ZstdCompressor]:
        id = secrets.token_hex(4)
        self.log({"event": BASE, "base": id, "body": b64encode(zstd.compress(body)).decode()})
        return id, zstd.ZstdCompressor(zstd_dict=_dictionary(body))


class Transcript:
    """One turn's. A step stores only the messages that the one before it lacked."""

    def __init__(self, writer: Writer, node: str, kind: str) -> None:
        self._writer = writer
        self._node = node
        self._compressed = partial(writer.compressed, kind)
        self._turn = secrets.token_hex(3)
        self._said: list[Said] = []

    def record(self, step: Step) -> None:
        messages, reply = step["messages"], step["reply"]
        pairs = enumerate(zip(self._said, messages, strict=False))
        kept = next((at for at, (a, b) in pairs if a != b), min(len(self._said), len(messages)))
        self._said = [*messages, reply] if reply else messages
        body = encode((step | {"messages": messages[kept:]}, kept))
        self._log(turn=self._turn, **self._compressed(body))

    def refer_to(self, pack: "Transcript", id: int) -> None:
        """The node's request was the task with this id in a pack."""
        self._log(turn=pack._turn, under=pack._node, id=id)

    def _log(self, **fields: Any) -> None:
        self._writer.log(
            {"event": STEP, "node_id": self._node, "time": round(time.time(), 3), **fields}
        )


class Reader:
    """Give it a node's entries in order."""

    def __init__(self, bases: Mapping[str, str]) -> None:
        self._bases = bases
        self._said: dict[str, list[Said]] = {}

    def step(self, entry: Entry) -> Step:
        base = zstd.decompress(b64decode(self._bases[entry["base"]]))
        stored, kept = decode(zstd.decompress(b64decode(entry["body"]), _dictionary(base)))
        step: Step = stored
        step["messages"][:0] = self._said.get(entry["turn"], [])[:kept]
        self._said[entry["turn"]] = [*step["messages"], *filter(None, [step["reply"]])]
        return step
