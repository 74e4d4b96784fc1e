"""The scripted model that every contender calls, in a process of its own.

A prompt says how to answer it, so that all contenders meet the same latencies: `sleep=0.8` takes
that many seconds, `next=0.8` answers `sleep=0.8` for a second stage, and `size=400` gives that many
characters. Markers such as `<7>` are repeated.
"""

import argparse
import asyncio
import json
import re
import sys

from aiohttp import web

from fanfold.testing import Call, Error, ScriptedModel

SETTING = re.compile(r"(sleep|next|size)=([\d.]+)")
MARKER = re.compile(r"<\d+>")


class Model(ScriptedModel):
    def __init__(self, options):
        super().__init__(self.answer, record=False)
        self.options = options
        self.refused = self.busy = 0
        self.arrivals = []

    async def answer(self, request):
        self.arrivals.append(request.started)
        if len(request.prompt) > self.options.window:
            self.refused += 1
            return Error(400, "Too long.", code="context_length_exceeded")
        if self.busy >= self.options.capacity:
            self.refused += 1
            return Error(429, "Slow down.", headers={"Retry-After": "1"})
        if "start_workflow" in request.tools and "PLAN" in request.instructions:
            plan = request.instructions.split("PLAN")[1]
            return "Started." if request.tool_results else Call("start_workflow", plan)
        if "lookup" in request.tools and not request.tool_results:
            return Call("lookup", key=request.prompt[:20])
        if '"feedback"' in request.instructions:
            return {"ok": True, "feedback": ""}
        if "matches this schema" in request.instructions:
            return {"verdict": "fine"}
        return await self.text(request.prompt)

    async def text(self, prompt):
        settings = {name: float(value) for name, value in SETTING.findall(prompt[:200])}
        self.busy += 1
        try:
            if settings.get("sleep"):
                await asyncio.sleep(settings["sleep"])
        finally:
            self.busy -= 1
        text = (
            f"sleep={settings['next']}" if "next" in settings else "".join(MARKER.findall(prompt))
        )
        return (text or "Looks fine.").ljust(int(settings.get("size", 0)), ".")

    async def _handle(self, http):
        if http.path.endswith("/stats"):
            stats = {"count": self.count, "refused": self.refused, "arrivals": self.arrivals}
            return web.json_response(stats)
        if not http.path.endswith("/responses"):
            return await super()._handle(http)
        # The Azure runtime speaks only the Responses API.
        text = await self.text(json.dumps((await http.json())["input"][-1]["content"]))
        content = [{"type": "output_text", "text": text, "annotations": []}]
        message = {"type": "message", "id": "m", "role": "assistant", "content": content}
        reply = {"id": "r", "object": "response", "created_at": 0, "model": "scripted"}
        return web.json_response(reply | {"status": "completed", "output": [message]})


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--window", type=int, default=sys.maxsize, help="characters in a prompt")
    parser.add_argument("--capacity", type=int, default=sys.maxsize, help="calls at a time")
    with Model(parser.parse_args()) as model:
        print(json.dumps(model.env), flush=True)
        sys.stdin.read()
