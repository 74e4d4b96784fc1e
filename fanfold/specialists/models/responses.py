"""Chat Completions put into the Responses API's words, and back.

OpenAI's newer models take tools, or any request at all, only there.
"""

from collections.abc import AsyncIterable, Callable, Iterator
from typing import Any

from msgspec import Struct, json

from fanfold.specialists.models.replies import (
    Choice,
    Completion,
    Function,
    Message,
    Tokens,
    ToolCall,
    broken,
)


class _Part(Struct):
    text: str = ""
    refusal: str = ""


class _Item(Struct):
    type: str
    content: list[_Part] | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: Any = None


class _Usage(Struct):
    input_tokens: int | None = None
    output_tokens: int | None = None


class _Incomplete(Struct):
    reason: str | None = None


class _Response(Struct):
    status: str = "completed"
    output: list[_Item] | None = None
    usage: _Usage | None = None
    incomplete_details: _Incomplete | None = None
    error: Any = None


class _Event(Struct):
    type: str = ""
    delta: str = ""
    response: _Response | None = None


def request(chat: dict[str, Any]) -> dict[str, Any]:
    body: dict[str, Any] = {k: chat[k] for k in ("model", "stream", "tool_choice") if k in chat}
    # Unlike a chat completion, a response is kept by the provider unless it is told not to.
    body["store"] = False
    body["input"] = [item for message in chat["messages"] for item in _items(message)]
    if tools := chat.get("tools"):
        # Strict is the default here, and would make every optional argument required.
        body["tools"] = [{"type": "function", "strict": False} | t["function"] for t in tools]
    if wanted := chat.get("response_format"):
        body["text"] = {"format": {"type": "json_schema"} | wanted["json_schema"]}
    if effort := chat.get("reasoning_effort"):
        body["reasoning"] = {"effort": effort}
    if most := chat.get("max_completion_tokens"):
        body["max_output_tokens"] = most
    return body


def _items(message: dict[str, Any]) -> Iterator[dict[str, Any]]:
    role, content = message["role"], message.get("content") or ""
    if role == "tool":
        yield {
            "type": "function_call_output",
            "call_id": message["tool_call_id"],
            "output": content,
        }
    elif content:
        yield {"type": "message", "role": role, "content": content}
    for call in message.get("tool_calls") or ():
        yield {"type": "function_call", "call_id": call["id"]} | call["function"]


def decode(content: bytes) -> Completion:
    return _completion(json.decode(content, type=_Response))


async def gather(events: AsyncIterable[bytes], on_text: Callable[[str], None]) -> Completion:
    """The last event of a stream repeats the whole response."""
    latest = _Response("in_progress")
    async for data in events:
        event = json.decode(data, type=_Event)
        if event.type == "response.output_text.delta":
            on_text(event.delta)
        elif event.type == "error":
            raise broken(data.decode())
        latest = event.response or latest
    return _completion(latest)


def _completion(response: _Response) -> Completion:
    if response.status not in ("completed", "incomplete"):
        raise broken(response.error)
    output, usage = response.output or [], response.usage or _Usage()
    parts = [part for item in output if item.type == "message" for part in item.content or ()]
    calls = [
        ToolCall(item.call_id, function=Function(item.name, item.arguments))
        for item in output
        if item.type == "function_call"
    ]
    message = Message("".join(p.text for p in parts), "".join(p.refusal for p in parts), calls)
    reason = (response.incomplete_details or _Incomplete()).reason
    finish = "stop" if response.status == "completed" else reason or "length"
    tokens = Tokens(usage.input_tokens, usage.output_tokens)
    return Completion([Choice(message, finish_reason=finish)], tokens)
