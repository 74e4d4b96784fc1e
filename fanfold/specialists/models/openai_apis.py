"""OpenAI's two APIs, which most other servers also speak, each with its own deviations."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any
from uuid import uuid4

import httpx2
from agent_framework import ChatResponse, Content, Message, UsageDetails
from agent_framework_openai import RawOpenAIChatClient, RawOpenAIChatCompletionClient
from openai import AsyncOpenAI, AsyncStream, Omit, not_given, omit
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import Response, ResponseStreamEvent

from fanfold.specialists.models.exchange import NO_KEY, Client, Exchange, in_two, present
from fanfold.specialists.models.formats import OPENAI
from fanfold.specialists.models.providers import Endpoint
from fanfold.specialists.models.request import Marks, Payload, Request
from fanfold.values import as_text, decode, decode_leniently, encode

_REASONING_FIELDS = (
    *("reasoning", "reasoning_content", "reasoning_details", "thinking_blocks"),
    *("extra_content", "encrypted_content"),
)
"""Where servers put the reasoning or the signature that they want back with a tool's result."""
_CALL_FIELDS = ("id", "index", "type", "function")


class _Sdk(AsyncOpenAI):
    """The SDK, less what it would build anew for each request, which is half of its time."""

    def __init__(self, url: str, http: httpx2.AsyncClient) -> None:
        base = httpx2.URL(url)
        super().__init__(
            api_key=NO_KEY,
            base_url=base.copy_with(query=None),
            default_query=dict(base.params),
            http_client=http,
            max_retries=0,
        )
        self._root = str(self.base_url).rstrip("/")

    @property
    def default_headers(self) -> dict[str, str | Omit]:
        return {"Content-Type": "application/json", "User-Agent": self.user_agent}

    @property
    def chat(self) -> Any:
        return SimpleNamespace(completions=SimpleNamespace(create=self._complete))

    @property
    def responses(self) -> Any:
        return SimpleNamespace(with_raw_response=SimpleNamespace(create=self._respond))

    async def _complete(self, **fields: Any) -> Any:
        if fields["stream"]:
            return await self._create("/chat/completions", fields, AsyncStream[ChatCompletionChunk])
        # A normalized reply is valid, and validating is faster than the SDK's lenient reading.
        return ChatCompletion.model_validate_json(await self._create("/chat/completions", fields))

    async def _respond(self, **fields: Any) -> Any:
        if fields["stream"]:
            reply = await self._create("/responses", fields, AsyncStream[ResponseStreamEvent])
        else:
            reply = Response.model_construct(**decode(await self._create("/responses", fields)))
        return SimpleNamespace(parse=lambda: reply)

    async def _create(self, path: str, fields: Payload, events: Any = None) -> Any:
        """The SDK's `create` walks its parameters' types to rename fields, and ours need none."""
        extra = fields.pop("extra_body", {})
        body = encode({name: each for name, each in (fields | extra).items() if each is not omit})
        # The SDK makes a deep copy of the default of each option that it is not given.
        options: Any = {"headers": {}, "max_retries": 0, "timeout": None, "idempotency_key": ""}
        return await self.post(
            self._root + path,  # Joining URLs parses them three times.
            cast_to=bytes,
            content=body,
            options=options | {"post_parser": not_given},
            stream=bool(events),
            stream_cls=events,
        )


class _OpenAiExchange(Exchange):
    dialect = OPENAI
    text_block: str

    def mark_messages(self, body: Payload, messages: list[Payload], marks: Marks) -> None:
        if not marks.end:
            body["prompt_cache_options"] = {"mode": "explicit"}
        role = ("user",) if self.shared_words else ("system", "developer")
        first = next((each for each in messages if each.get("role") in role), None)
        if marks.shared and first:
            content = first["content"]
            words, *images = [{"text": content}] if isinstance(content, str) else content
            text = words["text"]
            mark = {"prompt_cache_breakpoint": {"mode": "explicit"}}
            first["content"] = in_two(text, self.shared_words or text, self.text_block, mark)
            first["content"] += images

    @property
    def flex(self) -> Payload:
        return {"service_tier": "flex"} if self.request.economy == "flex" else {}


class ChatCompletions(_OpenAiExchange):
    text_block = "text"

    def __init__(self, request: Request, endpoint: Endpoint) -> None:
        super().__init__(request, endpoint)
        self._reasoning: dict[str, Any] = {}
        self._calls: dict[str, Payload] = {}
        """The fields of each tool call that are not OpenAI's, by the call's id."""
        self._latest: dict[int | None, tuple[str, str]] = {}
        """The id and the arguments so far of the latest call at each index of a stream."""
        self._parts: list[Payload] = []
        self._usage: Payload = {}

    @staticmethod
    def client(model: str, url: str, http: httpx2.AsyncClient) -> Client:
        return RawOpenAIChatCompletionClient(
            model, async_client=_Sdk(url, http), message_preparer=_send_back
        )

    def options(self) -> dict[str, Any]:
        settings = self.request.configuration
        body = present(
            temperature=settings.temperature,
            top_p=settings.top_p,
            seed=settings.seed,
            reasoning_effort=settings.reasoning_effort,
        )
        if settings.max_output_tokens:
            # Some servers ignore OpenAI's newer name for the cap, so they get the older one first.
            newer = self.endpoint.official == self.uses("cap_name")
            body["max_completion_tokens" if newer else "max_tokens"] = settings.max_output_tokens
        if self.endpoint.may_store and self.uses("store"):
            body["store"] = False  # A project's default may be to keep every prompt and reply.
        if self.request.on_text and not self.uses("stream_options"):
            body["stream_options"] = omit
        return present(extra_body=body | self.flex | dict(settings.options) or None)

    def mark(self, body: Payload, marks: Marks) -> None:
        self.mark_messages(body, body["messages"], marks)

    def as_event(self, payload: Payload) -> Payload:
        choice = (payload.get("choices") or [{}])[0]
        delta = choice.get("message") or {}
        for index, call in enumerate(delta.get("tool_calls") or ()):
            call["index"] = index
        finish = choice.get("finish_reason") or "stop"
        return payload | {"choices": [{"delta": delta, "finish_reason": finish}]}

    def normalize_response(self, payload: Payload) -> Payload:
        self.identify(payload.get("id"))
        self.tier = payload.get("service_tier") or self.tier
        self.may_cut_prompt = payload.get("system_fingerprint") == "fp_ollama"
        key = "delta" if self.request.on_text else "message"
        choice = (payload.get("choices") or [{}])[0]
        said = choice.get(key) or {}
        self.finish = choice.get("finish_reason") or self.finish
        for name in said.keys() & _REASONING_FIELDS:
            if said[name] is not None:
                self._reasoning[name] = _extended(self._reasoning.get(name), said[name])
        message = {"content": self._text(said.get("content")), "refusal": said.get("refusal")}
        if calls := said.get("tool_calls"):
            message["tool_calls"] = [self._call(call) for call in calls]
        self._usage = payload.get("usage") or self._usage
        choice = {"index": 0, "finish_reason": "stop", key: {"role": "assistant", **message}}
        kind = "chat.completion.chunk" if self.request.on_text else "chat.completion"
        return {"id": "", "model": "", "created": 0, "object": kind, "choices": [choice]}

    def restore_dropped_fields(self, response: ChatResponse[Any]) -> None:
        usage = self._usage
        read, wrote = (usage.get(f"{n}_tokens_details") or {} for n in ("prompt", "completion"))
        response.usage_details = UsageDetails(
            input_token_count=usage.get("prompt_tokens"),
            output_token_count=usage.get("completion_tokens"),
            total_token_count=usage.get("total_tokens"),
            cache_read_input_token_count=read.get("cached_tokens"),
            cache_creation_input_token_count=read.get("cache_write_tokens"),
            reasoning_output_token_count=wrote.get("reasoning_tokens"),
        )
        if self._calls:
            thinks = any(part["type"] != "text" for part in self._parts)
            fields = self._reasoning | ({"content": self._parts} if thinks else {})
            response.messages[0].additional_properties["chat"] = fields, self._calls

    def _text(self, content: Any) -> str:
        """Mistral's content is a list of thinking parts and text parts."""
        parts = _as_parts(content)
        self._parts += (part for part in parts if part.get("text") != "")
        return "".join(part["text"] for part in parts if part["type"] == "text")

    def _call(self, call: Payload) -> Payload:
        """Gemini streams all its calls at index 0, and some servers give a call no id."""
        function, index = call.get("function") or {}, call.get("index")
        name, more = function.get("name") or "", as_text(function.get("arguments") or "")
        latest, arguments = self._latest.get(index, ("", ""))
        id = call.get("id")
        if not self.request.on_text:
            id = None if id in self._calls else id
        elif not id and not (name and _is_json(arguments)):
            id = latest
        id = id or f"call_{uuid4().hex}"
        self._latest[index] = id, (arguments if id == latest else "") + more
        extra = self._calls.setdefault(id, {})
        extra |= present(**{key: call[key] for key in call if key not in _CALL_FIELDS})
        index, function = list(self._calls).index(id), {"name": name, "arguments": more}
        return {"id": id, "index": index, "type": "function", "function": function}


def _as_parts(content: Any) -> list[Payload]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def _is_json(text: str) -> bool:
    try:
        decode_leniently(text)
    except ValueError:
        return False
    return True


def _extended(earlier: Any, more: Any) -> Any:
    """A stream sends a field's text or list in pieces."""
    if isinstance(earlier, str) and isinstance(more, str):
        return earlier + more
    if not (isinstance(earlier, list) and isinstance(more, list)):
        return more
    for part in more:
        # OpenRouter streams one block as many parts, and its signature covers their whole text.
        last = earlier[-1] if earlier else {}
        same = all(last.get(key) == part.get(key) for key in ("type", "index"))
        if same and part.get("type") == "reasoning.text" and not last.get("signature"):
            last |= present(**part) | {"text": (last.get("text") or "") + (part.get("text") or "")}
        else:
            earlier.append(part)
    return earlier


def _send_back(message: Message, prepared: list[Payload]) -> list[Payload]:
    if message.role == "user" and len(prepared) > 1:
        # The framework makes a message of each image, and many chat templates refuse that.
        parts = (part for each in prepared for part in _as_parts(each["content"]))
        return [{"role": "user", "content": list(parts)}]
    if "chat" not in message.additional_properties:
        return prepared
    fields, extras = message.additional_properties["chat"]
    calls = [call | extras[call["id"]] for each in prepared for call in each.get("tool_calls", ())]
    return [{"role": "assistant", "content": message.text or None, **fields, "tool_calls": calls}]


class _ResponsesClient(RawOpenAIChatClient[Any]):
    def _prepare_message_for_openai(self, message: Message, **how: Any) -> list[Payload]:
        """The framework has no hook for this, and would drop `phase` and reorder the items."""
        items: list[Payload] | None = message.additional_properties.get("responses")
        return items or super()._prepare_message_for_openai(message, **how)


class Responses(_OpenAiExchange):
    text_block = "input_text"

    def __init__(self, request: Request, endpoint: Endpoint) -> None:
        super().__init__(request, endpoint)
        self._output: list[Payload] = []
        self._commentary: set[str] = set()
        """The ids of the streamed messages that are not the answer."""

    @staticmethod
    def client(model: str, url: str, http: httpx2.AsyncClient) -> Client:
        return _ResponsesClient(model, async_client=_Sdk(url, http))

    def options(self) -> dict[str, Any]:
        settings = self.request.configuration
        body = self.flex | dict(settings.options)
        if settings.reasoning_effort:
            written = body.get("reasoning") or {}
            body["reasoning"] = {"effort": settings.reasoning_effort, **written}
        if not self.uses("include"):
            body["include"] = omit
        return present(
            store=False,  # The provider would otherwise keep every prompt and reply.
            max_tokens=settings.max_output_tokens,
            temperature=settings.temperature,
            top_p=settings.top_p,
            extra_body=body or None,
        )

    def mark(self, body: Payload, marks: Marks) -> None:
        # The field `instructions` cannot hold a mark.
        if marks.shared and not self.shared_words and (told := body.pop("instructions", None)):
            body["input"].insert(0, {"type": "message", "role": "developer", "content": told})
        self.mark_messages(body, body["input"], marks)

    def as_event(self, payload: Payload) -> Payload:
        return {"type": "response.completed", "response": payload}

    def normalize_response(self, payload: Payload) -> Payload | None:
        if not self.request.on_text:
            return self._whole(payload)
        match payload:
            case {"type": "response.output_item.added", "item": {"phase": "commentary", "id": id}}:
                self._commentary.add(id)
            case {"type": "response.output_text.delta"}:
                return None if payload.get("item_id") in self._commentary else payload
            case {"type": "response.completed" | "response.incomplete" | "response.failed"}:
                return self.as_event(self._whole(payload["response"]))
        return None

    def restore_dropped_fields(self, response: ChatResponse[Any]) -> None:
        """A stream's last event repeats all the items, so both forms are read from those."""
        contents = [content for item in self._output for content in _contents(item)]
        items = [present(**item) for item in self._output]
        response.messages = [Message("assistant", contents)]
        response.messages[0].additional_properties["responses"] = items

    def _whole(self, response: Payload) -> Payload:
        self.identify(response.get("id"))
        self.tier = response.get("service_tier") or ""
        self._output = response.get("output") or []
        status = response.get("status") or "completed"
        reason = (response.get("incomplete_details") or {}).get("reason")
        self.finish = reason or {"completed": "stop", "incomplete": "length"}.get(status, "error")
        if any(part.get("type") == "refusal" for item in self._output for part in _parts(item)):
            self.finish = "refusal"
        return {"created_at": 0, "output": [], "usage": response.get("usage")}


def _parts(item: Payload) -> Sequence[Payload]:
    is_answer = item["type"] == "message" and item.get("phase") != "commentary"
    return item.get("content") or () if is_answer else ()


def _contents(item: Payload) -> list[Content]:
    if item["type"] == "function_call":
        arguments = as_text(item.get("arguments") or "")
        return [Content.from_function_call(item["call_id"], item["name"], arguments=arguments)]
    return [Content.from_text(part.get("text") or part.get("refusal", "")) for part in _parts(item)]
