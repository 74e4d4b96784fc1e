"""The route that gives a task's result as a file."""

import asyncio
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException, Query
from fastapi.responses import FileResponse

from fanfold.data.writers import FORMATS
from fanfold.errors import suggest
from fanfold.orchestration.records import Run
from fanfold.service.app import BaseApp
from fanfold.service.http.callers import Admit, Caller
from fanfold.service.http.table_routes import Viewed
from fanfold.service.results.export import write
from fanfold.service.results.view import WHOLE_TABLE, View
from fanfold.service.status.run_status import read_summary, standing, title_of

AT_ONCE = 2
"""Files that are being made. Each takes a thread and its share of the processor from the runs."""
STATUS_HEADER = "x-run-status"
TITLE_CHARACTERS = 40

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
            view: Viewed,
            format: Annotated[str, Query(json_schema_extra={"enum": [*FORMATS]})] = "csv",
        ) -> FileResponse:
            """A task's result as a file. A table is filtered and sorted as in `table/{task}`."""
            run = await caller.find(app, workflow_id)
            if format not in FORMATS:
                way_out = suggest(format, FORMATS)
                raise HTTPException(400, f"there is no format {format[:100]!r}; {way_out}")
            headers = {STATUS_HEADER: standing(await read_summary(app.store, run))}
            # The file is finished before it is sent, so that no error can cut a download short.
            async with room:
                await write(app, run, task, format, file := folder / "export", view)
            name, media_type = f"{_stem(run, task, view)}.{format}", FORMATS[format].media_type
            return FileResponse(file, headers=headers, media_type=media_type, filename=name)

    for base, admit in places.items():
        add(base, admit)
    return router


def _stem(run: Run, task: str, view: View) -> str:
    """Runs may share a title, so the id is there too. Any file system takes these characters."""
    is_filtered = replace(view, sort="") != WHOLE_TABLE
    title = title_of(run)[:TITLE_CHARACTERS]
    words = (title, "" if title == task else task, run.id[:8], "filtered" if is_filtered else "")
    return "-".join(re.findall(r"\w+", " ".join(words)))


def _scratch() -> Iterator[Path]:
    """FastAPI leaves this once the reply has been sent, or the caller has gone."""
    with TemporaryDirectory() as folder:
        yield Path(folder)
