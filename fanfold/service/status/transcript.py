"""Reads a node's transcript."""

from typing import Any, NotRequired, cast

from fanfold import transcripts
from fanfold.errors import NotFound
from fanfold.orchestration.node_id import NodeId
from fanfold.orchestration.records import Run
from fanfold.orchestration.stores.protocols import Store, scan_logs
from fanfold.transcripts import BASE, STEP, Entry, Reader, Said, Step

WITHHELD = "[for the operator only]"


class TranscriptStep(Step):
    node_id: str
    """The node that sent it. Under `distinct`, that may be the one whose answer was shared."""
    time: float
    pack_id: NotRequired[int]
    """The id of this node's task among those of a pack."""


async def read_transcript(store: Store, run: Run, node: str) -> list[TranscriptStep]:
    """Every attempt's steps, oldest first."""
    id = NodeId.parse(node)
    if not (stored := await store.nodes.get(run.id, id.stored_under, id.index)):
        raise NotFound(f"the run has not started a node {node[:100]!r}")
    if stored.width is not None and id.index is None:
        raise NotFound(f"{node} is a map; name one of its items, such as '{node}[0]'")
    bases = {each["base"]: each["body"] for each in await _entries(store, run, BASE)}
    names = [str(id)]
    async for shared in scan_logs(store.logs, run.id, ["answer_shared"], str(id)):
        names += [shared.get("asked_by", "")]
    return [step for name in dict.fromkeys(names) for step in await _steps(store, run, name, bases)]


async def _steps(store: Store, run: Run, node: str, bases: dict[str, str]) -> list[TranscriptStep]:
    reader, entries = Reader(bases), await _entries(store, run, STEP, node)
    packs = {entry["turn"] for entry in entries if "under" in entry}
    steps: list[Any] = []
    for entry in entries:
        own, found = {"node_id": entry["node_id"]}, [entry]
        if "under" in entry:
            own["pack_id"] = entry["id"]
            theirs = await _entries(store, run, STEP, entry["under"])
            found = [each for each in theirs if each["turn"] == entry["turn"] and "body" in each]
        elif entry["turn"] in packs:
            continue
        # A store that was down may have lost a base.
        steps += (own | {"time": e["time"]} | reader.step(e) for e in found if e["base"] in bases)
    return steps


async def _entries(store: Store, run: Run, event: str, node: str | None = None) -> list[Entry]:
    found = scan_logs(store.logs, run.id, [event], node)
    return [entry async for entry in found if transcripts.is_part_of_one(entry)]


def for_its_caller(step: TranscriptStep) -> TranscriptStep:
    """A tool's result may be a skill's instructions, or an error's own text."""

    def without_results(said: Said) -> Said:
        parts = (
            part | {"text": WITHHELD} if part["type"] == "function_result" else part
            for part in said["parts"]
        )
        return Said(role=said["role"], parts=cast(Any, list(parts)))

    return step | {
        "instructions": WITHHELD,
        "settings": {},
        "tools": [],
        "schema": None,
        "messages": [*map(without_results, step["messages"])],
    }
