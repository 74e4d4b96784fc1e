"""The route that gives a task's result as a file."""

import asyncio
from collections.abc import Iterator, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException, Query
from fastapi.responses import FileResponse

from fanfold.data.writers import FORMATS
from fanfold.errors import suggest
from fanfold.service.app import BaseApp
from fanfold.service.http.callers import Admit, Caller
from fanfold.service.results.export import write
from fanfold.service.status.run_status import read_summary, standing

AT_ONCE = 2
"""Files that are being made. Each takes a thread and its share of the processor from the runs."""
STATUS_HEADER = "x-run-status"

_FILES: dict[int | str, dict[str, Any]] = {
    200: {"content": {format.media_type: {} for format in FORMATS.values()}}
}


def exporting(app: BaseApp, places: Mapping[str, Admit]) -> APIRouter:
    router, room = APIRouter(tags=["runs"]), asyncio.Semaphore(AT_ONCE)

    def add(base: str, admit: Admit) -> None:
        path = f"{base}/runs/{{workflow_id}}/export/{{task}}"

        @router.get(path, response_class=FileResponse, status_code=200, responses=_FILES)
        async def export(
            caller: Annotated[Caller, Depends(admit)],
            folder: Annotated[Path, Depends(_scratch)],
            workflow_id: str,
            task: str,
            format: Annotated[str, Query(json_schema_extra={"enum": [*FORMATS]})] = "csv",
        ) -> FileResponse:
            """A task's result as a file. A map gives a row for each item."""
            run = await caller.find(app, workflow_id)
            if format not in FORMATS:
                way_out = suggest(format, FORMATS)
                raise HTTPException(400, f"there is no format {format[:100]!r}; {way_out}")
            headers = {STATUS_HEADER: standing(await read_summary(app.store, run))}
            # The file is finished before it is sent, so that no error can cut a download short.
            async with room:
                await write(app, run, task, format, file := folder / "export")
            name, media_type = f"{task}.{format}", FORMATS[format].media_type
            return FileResponse(file, headers=headers, media_type=media_type, filename=name)

    for base, admit in places.items():
        add(base, admit)
    return router


def _scratch() -> Iterator[Path]:
    """FastAPI leaves this once the reply has been sent, or the caller has gone."""
    with TemporaryDirectory() as folder:
        yield Path(folder)
