"""A scripted model on loopback HTTP, so that an app is tested with all its real parts."""

import asyncio
import inspect
import socket
import threading
import time
from base64 import b64decode
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Literal, Self

from aiohttp import web
from msgspec import json

from fanfold.policy.plan import Schema
from fanfold.specialists import packs, structured
from fanfold.specialists.models import stand_in
from fanfold.specialists.models.outages import PROBE_PROMPT
from fanfold.specialists.models.providers import CHOICES

__all__ = ["Call", "Error", "Reply", "Request", "ScriptedModel"]

_IMAGE_BYTES = 4_000
"""What an image is billed as, whatever its size."""


@dataclass(slots=True)
class Request:
    """One request, as the model received it. Times are `time.monotonic()`."""

    body: dict[str, Any]
    path: str
    headers: Mapping[str, str] = field(repr=False)
    number: int
    """1 for the model's first request."""
    in_flight: int
    """How many requests were open when this one arrived, itself included."""
    started: float
    finished: float | None = None

    def _texts(self, *roles: str) -> list[str]:
        """A message that has a mark for the provider's cache comes in parts."""
        contents = (m.get("content") or "" for m in self.body["messages"] if m["role"] in roles)
        return [
            c if isinstance(c, str) else "".join(p.get("text", "") for p in c) for c in contents
        ]

    @property
    def instructions(self) -> str:
        return "\n".join(self._texts("system", "developer"))

    @property
    def prompt(self) -> str:
        """The last user message."""
        return next(reversed(self._texts("user")), "")

    @property
    def images(self) -> list[bytes]:
        """The pictures that a task's `files` sent, as JPEG."""
        contents = (message.get("content") for message in self.body["messages"])
        parts = (part for content in contents if isinstance(content, list) for part in content)
        urls = (part["image_url"]["url"] for part in parts if "image_url" in part)
        return [b64decode(url.partition(",")[2]) for url in urls]

    @property
    def tools(self) -> list[str]:
        return [tool["function"]["name"] for tool in self.body.get("tools", ())]

    @property
    def tool_results(self) -> list[str]:
        """What tools have returned since the last user message, oldest first."""
        results: list[str] = []
        for message in self.body["messages"]:
            if message["role"] == "user":
                results.clear()
            elif message["role"] == "tool":
                results.append(message["content"])
        return results


class Call:
    """Call a tool: `Call("fetch", url=url)`. A str in place of the arguments is sent as it is."""

    def __init__(self, name: str, arguments: Mapping[str, Any] | str = {}, /, **more: Any) -> None:
        self.name = name
        self.arguments = arguments if isinstance(arguments, str) else _text({**arguments, **more})


@dataclass(frozen=True, slots=True)
class Reply:
    """A reply in full, for what a plain value cannot say."""

    text: str = ""
    _: KW_ONLY
    calls: Sequence[Call] = ()
    finish: Literal["length", "content_filter"] | None = None
    refusal: str | None = None
    usage: tuple[int, int] | None = None
    """Input and output tokens. By default, one for every four bytes."""


@dataclass(frozen=True, slots=True)
class Error:
    """An HTTP error, with a body in OpenAI's shape."""

    status: int
    message: str = "The script refused this request."
    _: KW_ONLY
    code: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict)


class ScriptedModel:
    """Serves Chat Completions from `script`, on a thread of its own, inside a `with` block.

    The script runs on that thread's event loop: it needs no locks, and must be `async` to wait.
    If it raises, the request gets a 400 and the exception is raised when the block ends.
    """

    def __init__(
        self,
        script: Callable[[Request], Any],
        *,
        port: int = 0,
        record: bool = True,
        unpack: bool = True,
    ) -> None:
        """With `unpack`, the script is given each item of a pack as a request of its own."""
        self._unpack = unpack
        self.requests: list[Request] = []
        """The requests in order of arrival. It stays empty under `record=False`."""
        self.count = 0
        self.peak = 0
        """The most requests that were open at once."""
        self.script = script
        self._port = port
        self._record = record
        self._in_flight = 0
        self._mistake: Exception | None = None

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self._port}/v1"

    @property
    def env(self) -> dict[str, str]:
        """The variables that point an app here, whatever other provider is configured.

        They turn reuse off, or a second run would get the first script's answers.
        """
        return {
            "FANFOLD_REUSE": "false",
            CHOICES[0]: "openai",
            stand_in.SETTING: self.url,
            "OPENAI_BASE_URL": self.url,
            "OPENAI_API_KEY": "scripted-model-key",
        }

    def __enter__(self) -> Self:
        listener = socket.create_server(("127.0.0.1", self._port))
        self._port = listener.getsockname()[1]
        self._loop = asyncio.new_event_loop()
        self._stop = asyncio.Event()
        self._thread = threading.Thread(target=self._run, args=[listener], daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join(5)
        if self._mistake:
            raise self._mistake

    def _run(self, listener: socket.socket) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._serve(listener))

    async def _serve(self, listener: socket.socket) -> None:
        server = web.Server(self._handle, handler_cancellation=True, access_log=None)
        runner = web.ServerRunner(server, shutdown_timeout=0.01)
        await runner.setup()
        await web.SockSite(runner, listener, backlog=4096).start()
        await self._stop.wait()
        await runner.cleanup()

    async def _handle(self, http: web.BaseRequest) -> web.Response:
        if not http.path.endswith("/chat/completions"):
            return _refuse(Error(404, "Only Chat Completions is served."))
        raw = await http.content.read()
        body = json.decode(raw)
        self._in_flight += 1
        now = time.monotonic()
        request = Request(body, http.path_qs, http.headers, self.count + 1, self._in_flight, now)
        try:
            if request.prompt == PROBE_PROMPT:
                return await self._probe(request, len(raw))
            self.count += 1
            self.peak = max(self.peak, self._in_flight)
            if self._record:
                self.requests.append(request)
            return await self._answer(request, len(raw))
        except Exception as mistake:
            self._mistake = self._mistake or mistake
            return _refuse(Error(400, f"The script raised {mistake!r}."))
        finally:
            self._in_flight -= 1
            request.finished = time.monotonic()

    async def _answer(self, request: Request, size: int) -> web.Response:
        is_pack = self._unpack and packs.RULES in request.instructions
        reply = await (self._answer_pack if is_pack else self._run_script)(request)
        return _refuse(reply) if isinstance(reply, Error) else _complete(request, reply, size)

    async def _run_script(self, request: Request) -> Reply | Error:
        answer = self.script(request)
        if inspect.isawaitable(answer):
            answer = await answer
        return answer if isinstance(answer, Error) else _reply(answer)

    async def _answer_pack(self, pack: Request) -> Reply | Error:
        """An error, a refusal or a cut for any item is one for the whole pack."""
        tasks, schema, told = packs.tasks(pack.prompt), *_unpacked(pack)
        items = (_item(pack, told, task, schema) for task in tasks.values())
        answers, usages = [], []
        for id, reply in zip(
            tasks, await asyncio.gather(*map(self._run_script, items)), strict=True
        ):
            if isinstance(reply, Error) or reply.finish or reply.refusal:
                return reply
            data, _ = structured.parse(reply.text, {}) if schema else (None, None)
            answers.append({"id": id, "answer": reply.text if data is None else data})
            usages += [reply.usage] if reply.usage else []
        usage = sum(read for read, _ in usages), sum(wrote for _, wrote in usages)
        return Reply(_text({"answers": answers}), usage=usage if usages else None)

    async def _probe(self, request: Request, size: int) -> web.Response:
        """The script decides whether this is an outage, but it need not expect the question."""
        try:
            return await self._answer(request, size)
        except Exception:
            return _complete(request, Reply("OK"), size)


def _unpacked(pack: Request) -> tuple[Schema | None, str]:
    """The schema and the instructions that each of a pack's items would have had alone."""
    told, _, in_words = pack.instructions.partition(packs.RULES)
    format = pack.body.get("response_format", {})
    whole = (
        json.decode(in_words.rpartition("\n")[2]) if in_words else format["json_schema"]["schema"]
    )
    schema = packs.answer_schema(whole)
    return schema, told.rstrip() + (
        f"\n{structured.instruction(schema)}" if schema and in_words else ""
    )


def _item(pack: Request, instructions: str, task: str, schema: Schema | None) -> Request:
    messages = [{"role": "system", "content": instructions}, {"role": "user", "content": task}]
    body = {name: value for name, value in pack.body.items() if name != "response_format"}
    if format := schema and structured.response_format(schema):
        body["response_format"] = format
    return replace(pack, body=body | {"messages": messages})


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.encode(value).decode()


def _reply(answer: Any) -> Reply:
    match answer:
        case Reply():
            return answer
        case Call():
            return Reply(calls=[answer])
        case [Call(), *_]:
            return Reply(calls=answer)
        case None:
            raise TypeError("the script returned None; return text, JSON, a Call, Reply or Error")
    return Reply(_text(answer))


def _refuse(error: Error) -> web.Response:
    detail = {"message": error.message, "type": error.code or "error", "code": error.code}
    return web.json_response({"error": detail}, status=error.status, headers=error.headers)


def _metered(request: Request, reply: Reply, size: int) -> tuple[Reply, int, int]:
    """The reply, cut off at the request's cap as a provider would cut it, and its usage."""
    written = len(reply.text.encode()) + sum(len(call.arguments) for call in reply.calls)
    size += sum(_IMAGE_BYTES - len(image) * 4 // 3 for image in request.images)
    read, wrote = reply.usage or (size // 4, written // 4 + 1)
    cap = request.body.get("max_completion_tokens") or request.body.get("max_tokens") or wrote
    if wrote > cap:
        reply = Reply(reply.text[: len(reply.text) * cap // wrote], finish="length")
    return reply, read, min(wrote, cap)


def _complete(request: Request, reply: Reply, size: int) -> web.Response:
    reply, read, wrote = _metered(request, reply, size)
    calls = [
        {
            "id": f"call_{request.number}_{index}",
            "type": "function",
            "function": {"name": call.name, "arguments": call.arguments},
        }
        for index, call in enumerate(reply.calls)
    ]
    usage = {"prompt_tokens": read, "completion_tokens": wrote, "total_tokens": read + wrote}
    finish = reply.finish or ("tool_calls" if calls else "stop")
    head: dict[str, Any] = {
        "id": f"chatcmpl-{request.number}",
        "created": int(time.time()),
        "model": request.body.get("model", "scripted"),
    }
    if request.body.get("stream"):
        head["object"] = "chat.completion.chunk"
        chunks: list[Any] = [
            {"choices": [{"index": 0, "delta": delta}]} for delta in _deltas(reply, calls)
        ]
        last: Any = {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]}
        events = [_text(head | chunk) for chunk in (*chunks, last, {"choices": [], "usage": usage})]
        text = "".join(f"data: {event}\n\n" for event in (*events, "[DONE]"))
        return web.Response(text=text, content_type="text/event-stream")
    message: dict[str, Any] = {"role": "assistant", "content": reply.text or None}
    message |= {"refusal": reply.refusal} | ({"tool_calls": calls} if calls else {})
    choice = {"index": 0, "message": message, "finish_reason": finish}
    body = head | {"object": "chat.completion", "choices": [choice], "usage": usage}
    return web.Response(body=json.encode(body), content_type="application/json")


def _deltas(reply: Reply, calls: list[Any]) -> Iterator[dict[str, Any]]:
    yield {"role": "assistant", "refusal": reply.refusal}
    for start in range(0, len(reply.text), 16):
        yield {"content": reply.text[start : start + 16]}
    for index, call in enumerate(calls):
        yield {"tool_calls": [{"index": index, **call}]}
