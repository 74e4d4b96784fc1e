"""Anthropic's batches. They have no name, so one is found again by its time, size and ids."""

from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from datetime import datetime
from typing import IO

from fanfold.specialists.models.batch_apis import BatchApi, Gone, NotYetKnown, Progress
from fanfold.specialists.models.providers import Endpoint
from fanfold.specialists.models.request import Payload
from fanfold.specialists.models.transport import Transport
from fanfold.values import encode

CLOCK_SKEW = 600
_PATH = "/v1/messages/batches"


class AnthropicBatches(BatchApi):
    path = _PATH
    most_lines = 100_000

    def __init__(self, endpoint: Endpoint, transport: Transport) -> None:
        super().__init__(transport, endpoint.apis["anthropic"], {"anthropic-version": "2023-06-01"})

    def line(self, id: str, body: Payload) -> bytes:
        return encode({"custom_id": id, "params": body}) + b","

    async def upload(self, name: str, lines: IO[bytes]) -> str:
        return ""  # The requests go with `create`.

    async def create(self, name: str, lines: IO[bytes], upload: str) -> str:
        lines.seek(0)
        body = b'{"requests":[%b]}' % lines.read()[:-1]
        headers = {"content-type": "application/json"}
        return str((await self._json("POST", _PATH, data=body, headers=headers))["id"])

    async def find(self, name: str, lines: int, since: float) -> str | None:
        may_be_out = False
        async for batch in self._listed(_PATH, "after_id"):
            if datetime.fromisoformat(batch["created_at"]).timestamp() < since - CLOCK_SKEW:
                break
            if sum(batch["request_counts"].values()) == lines:
                if batch["processing_status"] != "ended":
                    may_be_out = True
                elif await self._has_ids(batch["id"], name):
                    return str(batch["id"])
        if may_be_out:
            raise NotYetKnown
        return None

    async def _has_ids(self, id: str, name: str) -> bool:
        with suppress(Gone):
            async with aclosing(self._lines(f"{_PATH}/{id}/results")) as lines:
                async for line in lines:
                    return str(line["custom_id"]).startswith(name)
        return False

    async def progress(self, id: str) -> Progress:
        batch = await self._get(f"{_PATH}/{id}")
        counts = batch["request_counts"]
        done = counts["succeeded"] + counts["errored"]
        if batch["processing_status"] != "ended":
            return Progress(done, None)
        return Progress(done, "cancelled" if counts["canceled"] else "ended")

    async def results(self, id: str) -> AsyncIterator[tuple[str, Payload]]:
        # The batch has a `results_url` too, but the key goes only to the model's own endpoint.
        async for line in self._lines(f"{_PATH}/{id}/results"):
            if line["result"]["type"] == "succeeded":
                yield line["custom_id"], line["result"]["message"]

    async def cancel(self, id: str) -> None:
        await self._json("POST", f"{_PATH}/{id}/cancel")

    async def delete(self, name: str, id: str | None) -> None:
        if id:
            await self._json("DELETE", f"{_PATH}/{id}")
