"""The billing provider's side of the job: its answers, its pace, and its limit on requests."""

import asyncio
import json
import time

from aiohttp import web

from benchmarks.alternatives.bucket import Bucket
from benchmarks.bill.contenders.job import MODEL
from fanfold.testing import Call
from tests.vendor import Vendor
from tests.vendor.batches import Batches

LARGEST_FILE = 200_000_000


class DatedBatches(Batches):
    """Curator needs the time at which a batch ended."""

    def _as_openai(self, batch):
        ended = int(time.time()) if batch.ended else None
        return super()._as_openai(batch) | {"completed_at": ended}


class Provider(Vendor):
    """Past `a_second` it answers 429.

    A call takes `seconds`, and `token_seconds` more for each token of its reply. No reply comes in
    the `first_seconds` after the first call, so requests that set out together all miss the cache.
    """

    def __init__(self, messages, seconds=0, token_seconds=0, first_seconds=0, a_second=10**6):
        super().__init__(self.label, record=False)
        self.batches = DatedBatches(self.respond)
        self.answers, self.bucket = dict(messages), Bucket(a_second)
        self.seconds, self.token_seconds, self.first_seconds = seconds, token_seconds, first_seconds
        self.first_call = 0

    def label(self, request):
        labels = [self.answers[line] for line in request.prompt.strip().splitlines()]
        if request.tools:
            # DocETL takes a pack's answers as the arguments of a tool, and pairs them by position.
            return Call(*request.tools, results=[{"label": label} for label in labels])
        (label,) = labels
        # fenic chooses the name of the field itself.
        fields = request.body["response_format"]["json_schema"]["schema"]["properties"]
        return {"output" if "output" in fields else "label": label}

    async def _handle(self, http):
        if not self.bucket.take():
            error = {"error": {"message": "Rate limit reached."}}
            return web.json_response(error, status=429, headers={"Retry-After": "1"})
        return await super()._handle(http.clone(client_max_size=LARGEST_FILE))

    async def respond(self, path, body, tier=None):
        """Every contender pays one model's prices, although fenic must ask for an older one."""
        return await super().respond(path, body | {"model": MODEL}, tier)

    async def _answer(self, request, size):
        self.first_call = self.first_call or request.started
        reply = await super()._answer(request, size)
        seconds = self.seconds
        if self.token_seconds:
            seconds += self.token_seconds * json.loads(reply.body)["usage"]["completion_tokens"]
        ready = max(request.started + seconds, self.first_call + self.first_seconds)
        if (wait := ready - time.monotonic()) > 0:
            await asyncio.sleep(wait)
        return reply
