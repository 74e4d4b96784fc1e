"""A model's reply: gathered from a stream, and refused unless it is a whole answer.

The framework would return a truncated, filtered, refused or empty reply as a success.
"""

from collections.abc import AsyncIterable, Callable
from contextlib import suppress
from typing import Any
from uuid import uuid4

from msgspec import Struct, field, json
from openai.types.chat import ChatCompletion

from fanfold import values
from fanfold.codes import Code
from fanfold.errors import Failure
from fanfold.logs import log
from fanfold.specialists.models.refusals import NoRoom, Retryable, filtered

_WHOLE = {"stop", "tool_calls", "function_call", "eos", "eos_token", "end_turn", "stop_sequence"}


class Function(Struct):
    name: str | None = None
    arguments: Any = None


class ToolCall(Struct):
    id: str | None = None
    index: int | None = None
    function: Function = field(default_factory=Function)


class Message(Struct):
    content: str | None = None
    refusal: str | None = None
    tool_calls: list[ToolCall] | None = None


class Choice(Struct):
    message: Message | None = None
    delta: Message | None = None
    finish_reason: str | None = None


class Tokens(Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None

    def __post_init__(self) -> None:
        # A count that cannot be true would refill a budget, or overflow the store's integers.
        for name in self.__struct_fields__:
            if not 0 <= (getattr(self, name) or 0) < 2**32:
                setattr(self, name, None)


class Completion(Struct):
    """What we read of a reply or a chunk. Compatible servers leave out much of OpenAI's shape."""

    choices: list[Choice] | None = None
    usage: Tokens | None = None
    error: Any = None
    system_fingerprint: Any = None


decode = json.Decoder(Completion).decode


async def gather(events: AsyncIterable[bytes], on_text: Callable[[str], None]) -> Completion:
    words: list[str] = []
    calls: dict[int | str | None, ToolCall] = {}
    refusal, finish, usage, error = "", None, None, None
    async for data in events:
        chunk = decode(data)
        usage, error = chunk.usage or usage, chunk.error or error
        for choice in chunk.choices or ():
            finish = choice.finish_reason or finish
            delta = choice.delta or Message()
            refusal += delta.refusal or ""
            if delta.content:
                words.append(delta.content)
                on_text(delta.content)
            for part in delta.tool_calls or ():
                key = part.id if part.index is None else part.index
                whole = calls.setdefault(key, ToolCall(part.id, function=Function(arguments="")))
                whole.function.name = whole.function.name or part.function.name
                whole.function.arguments += values.as_text(part.function.arguments or "")
    if error or not finish:
        raise broken(error)
    message = Message("".join(words), refusal, list(calls.values()))
    return Completion([Choice(message, finish_reason=finish)], usage)


def broken(error: object) -> Retryable:
    log.warning("reply_broken", error=error)
    return Retryable("The provider stopped before the reply was whole.")


def accept(completion: Completion, model: str, most: int | None) -> ChatCompletion:
    """The reply as the framework reads it, or the Failure that it is. `most` was its cap."""
    choice = completion.choices[0] if completion.choices else Choice()
    message = choice.message or Message()
    finish = (choice.finish_reason or "stop").lower()
    if failure := _defect(message, finish, _squeezed(completion.usage or Tokens(), most)):
        detail = message.refusal or message.content or completion.error
        log.warning("reply_refused", code=failure.code, finish_reason=finish, reply=detail)
        raise failure
    calls = [
        {
            "id": call.id or f"call_{uuid4().hex}",
            "type": "function",
            "function": {"name": call.function.name or "", "arguments": _arguments(call.function)},
        }
        for call in message.tool_calls or ()
    ]
    said = {"role": "assistant", "content": message.content, "tool_calls": calls}
    only = {"index": 0, "message": said, "finish_reason": "tool_calls" if calls else "stop"}
    return ChatCompletion.model_validate(
        {"id": "", "created": 0, "model": model, "object": "chat.completion", "choices": [only]}
    )


def _squeezed(tokens: Tokens, most: int | None) -> bool:
    """Whether it was the prompt, and not the reply's own length, that used up the room."""
    wrote = tokens.completion_tokens or 0
    return wrote * 4 < (tokens.prompt_tokens or 0) and not (most and wrote >= most)


def _defect(message: Message, finish: str, squeezed: bool) -> Failure | None:
    if finish == "content_filter":
        return filtered()
    if message.refusal:
        return Failure(Code.REFUSED, "The model refused the task.")
    if finish == "length" and squeezed:
        cut = "The model's reply was cut off. Send less, or use a model with a larger window."
        return NoRoom(Code.OUTPUT_TRUNCATED, cut)
    if finish not in _WHOLE:
        cut = "The model's reply was cut off. Ask for less, or raise max_output_tokens."
        return Failure(Code.OUTPUT_TRUNCATED, cut)
    if not (message.tool_calls or (message.content or "").strip()):
        return Failure(Code.OUTPUT_EMPTY, "The model's reply was empty.")
    return None


def _arguments(function: Function) -> str:
    """Some models encode their arguments twice, and some servers not at all."""
    text = values.as_text(function.arguments or "{}")
    with suppress(ValueError):
        if text.startswith('"'):
            return str(values.decode(text))
    return text
