"""The scripted model's side of the job: its answers, its limits, and its bill."""

import asyncio
import json
import re
import time
import zlib

from benchmarks.alternatives.bucket import Bucket
from fanfold.testing import Call, Error, ScriptedModel

TICKET = re.compile(r"Order (\d+): ([a-z ]+)")
COST = re.compile(r"It cost (\d+) cents")
CENTS = re.compile(r'"cents": ?(\d+)')
BILLED = ("messages", "tools", "response_format")


def refund(text, cost=0):
    return zlib.crc32(f"{text} {cost}".encode()) % 10_000


def answer(request):
    """Each refund depends on all that was said, and the total on every refund."""
    if not (ticket := TICKET.search(request.prompt)):
        return {"cents": sum(map(int, CENTS.findall(request.prompt)))}
    order, text = ticket.groups()
    if "look_up" in request.tools and not request.tool_results:
        return Call("look_up", order=int(order))
    costs = COST.findall("\n".join([request.prompt, *request.tool_results]))
    return {"finding": text[:40], "cents": refund(text, *costs)}


class Provider(ScriptedModel):
    """It bills each call that it begins. Past `at_once` or `a_second` it answers 429.

    A call takes `seconds` on average. Past `slots` it waits in a queue, and is not yet billed.
    """

    def __init__(self, seconds=0, slots=10**6, at_once=10**6, a_second=10**6):
        super().__init__(self.serve, record=False)
        self.seconds, self.at_once, self.bucket = seconds, at_once, Bucket(a_second)
        self.slots = asyncio.Semaphore(slots)
        self.busy = 0
        self.reset()

    def reset(self):
        self.calls = self.tokens = self.refused = self.replies = 0
        self.first_call = self.last_reply = 0

    async def serve(self, request):
        if not request.body["messages"]:
            return Error(400, "Curator sends this to read the rate limits from the headers.")
        if self.busy >= self.at_once or not self.bucket.take():
            self.refused += 1
            return Error(429, "Rate limit reached.", headers={"Retry-After": "1"})
        self.first_call = self.first_call or request.started
        self.busy += 1
        try:
            async with self.slots:
                self.bill(request)
                if self.seconds:
                    # The times vary by half either way, alike for every contender.
                    await asyncio.sleep(self.seconds * (0.5 + self.calls * 0.618 % 1))
        finally:
            self.busy -= 1
        self.replies, self.last_reply = self.replies + 1, time.monotonic()
        return answer(request)

    def bill(self, request):
        """A token is four bytes of compact JSON, so that a client's spacing costs nothing."""
        prompt = [request.body[key] for key in BILLED if request.body.get(key)]
        self.calls += 1
        self.tokens += len(json.dumps(prompt, separators=(",", ":"))) // 4
