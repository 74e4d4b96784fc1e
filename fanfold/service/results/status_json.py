"""A run's whole status as indented JSON, in pieces, since its results may not fit in memory."""

from collections.abc import AsyncIterator
from functools import partial
from typing import Any

from msgspec.json import format as indented

from fanfold.orchestration.progress import TaskProgress, read_progress
from fanfold.service.results import rows
from fanfold.service.runs import Runs
from fanfold.service.status.run_status import read_status
from fanfold.values import encode

Pieces = AsyncIterator[bytes]


async def status_json(runs: Runs, run_id: str) -> Pieces:
    run = await runs.find(run_id)
    status = await read_status(runs.store, run, inline=-1, link=None, final=False)
    stored = await runs.results_of(run)
    for each in status["tasks"]:
        each.pop("omitted", None)  # Each result is written after all.

    async def result(task: TaskProgress) -> Pieces:
        if not task.width:
            yield indented(encode(await stored.whole(task.vertex.id)))
            return
        opening = b"["
        async for page in rows.entries(await stored.of_map(task.vertex.id), task):
            yield opening + indented(encode(page)).removeprefix(b"[").removesuffix(b"\n]")
            opening = b","
        yield b"\n]"

    results = status["output"]["results"]
    for task in await read_progress(runs.store, run):
        if task.vertex.id in results:
            results[task.vertex.id] = partial(result, task)
    async for piece in _pieces(status):
        yield piece
    yield b"\n"


async def _pieces(value: Any) -> Pieces:
    """A function stands for the pieces that it gives."""
    if callable(value):
        async for piece in value():
            yield piece
    elif isinstance(value, dict) and value:
        for number, (key, child) in enumerate(value.items()):
            yield (b",\n  " if number else b"{\n  ") + encode(key) + b": "
            async for piece in _pieces(child):
                yield piece.replace(b"\n", b"\n  ")
        yield b"\n}"
    else:
        yield indented(encode(value))
