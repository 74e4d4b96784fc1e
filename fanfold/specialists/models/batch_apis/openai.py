"""OpenAI's and Azure's batches: a file of requests goes up, and files of replies come back."""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import IO

import aiohttp

from fanfold.logs import log
from fanfold.specialists.catalog import Model
from fanfold.specialists.models.batch_apis import BatchApi, Ending, Gone, Progress, retried
from fanfold.specialists.models.providers import Endpoint
from fanfold.specialists.models.request import Payload
from fanfold.specialists.models.transport import Transport
from fanfold.values import as_text, decode_leniently, encode

CLOCK_SKEW = 3_600
IMPORT_SECONDS = 120
_PATHS = {"chat": "/v1/chat/completions", "responses": "/v1/responses"}
_ENDINGS: dict[str, Ending] = {
    "completed": "ended",
    "expired": "ended",
    "cancelled": "cancelled",
    "failed": "failed",
}


class OpenAiBatches(BatchApi):
    path = "/batches"
    most_lines = 50_000

    def __init__(self, model: Model, endpoint: Endpoint, transport: Transport) -> None:
        api, url = next(iter(endpoint.apis.items()))
        # Azure's dated routes have the deployment in their path, but not those for batches.
        super().__init__(transport, re.sub(r"/deployments/[^/?]+", "", url), {})
        self._line_path = _PATHS[api]
        self._model = model.batch_deployment or model.name

    def line(self, id: str, body: Payload) -> bytes:
        request = {"method": "POST", "url": self._line_path, "body": body | {"model": self._model}}
        return encode({"custom_id": id} | request) + b"\n"

    @retried
    async def upload(self, name: str, lines: IO[bytes]) -> str:
        lines.seek(0)
        form = aiohttp.FormData({"purpose": "batch"})
        form.add_field("file", lines.read(), filename=_file_name(name))
        file = await self._json("POST", "/files", data=form)
        # Azure refuses a file that it has not finished importing.
        for _ in range(IMPORT_SECONDS):
            if file.get("status") not in ("pending", "running"):
                break
            await asyncio.sleep(1)
            file = await self._get(f"/files/{file['id']}")
        return str(file["id"])

    async def create(self, name: str, lines: IO[bytes], upload: str) -> str:
        batch = {"input_file_id": upload, "endpoint": self._line_path, "completion_window": "24h"}
        created = await self._json("POST", "/batches", json=batch | {"metadata": {"fanfold": name}})
        return str(created["id"])

    async def find(self, name: str, lines: int, since: float) -> str | None:
        async for batch in self._listed("/batches", "after"):
            if (batch.get("metadata") or {}).get("fanfold") == name:
                return str(batch["id"])
            if batch["created_at"] < since - CLOCK_SKEW:
                break
        return None

    async def progress(self, id: str) -> Progress:
        batch = await self._get(f"/batches/{id}")
        counts, ending = batch.get("request_counts") or {}, _ENDINGS.get(batch["status"])
        if ending == "failed":
            log.warning("batch_failed", batch=id, error=(errors := as_text(batch.get("errors"))))
            ending = "full" if "token_limit_exceeded" in errors else ending
        return Progress(counts.get("completed", 0) + counts.get("failed", 0), ending)

    async def results(self, id: str) -> AsyncIterator[tuple[str, Payload]]:
        if not (file := (await self._get(f"/batches/{id}")).get("output_file_id")):
            return
        async for line in self._lines(f"/files/{file}/content"):
            if (response := line.get("response") or {}).get("status_code") == 200:
                # Some servers give the reply as JSON inside a string.
                body = response["body"]
                yield line["custom_id"], decode_leniently(body) if isinstance(body, str) else body

    async def cancel(self, id: str) -> None:
        await self._json("POST", f"/batches/{id}/cancel")

    async def delete(self, name: str, id: str | None) -> None:
        batch = await self._get(f"/batches/{id}") if id else {}
        files = {batch.get(f"{kind}_file_id") for kind in ("input", "output", "error")}
        # An upload whose reply was lost is known only by its name.
        listed = (await self._get("/files", purpose="batch"))["data"]
        files |= {each["id"] for each in listed if each["filename"] == _file_name(name)}
        for file in filter(None, files):
            with suppress(Gone):
                await self._json("DELETE", f"/files/{file}")


def _file_name(name: str) -> str:
    return f"fanfold-{name}.jsonl"
