"""What a reply says and what it used.

The framework would return thinking, or a truncated, filtered, refused or empty reply, as an answer.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from agent_framework import ChatResponse, Content, Message

from fanfold.codes import Code
from fanfold.errors import Failure
from fanfold.logs import log
from fanfold.specialists.models.exchange import Request
from fanfold.specialists.models.prices import Prices
from fanfold.specialists.models.provider_errors import NoRoom
from fanfold.usage import BYTES_PER_TOKEN, Usage
from fanfold.values import as_text, decode_leniently

WHOLE = {
    *("stop", "eos", "eos_token", "end_turn", "stop_sequence"),
    *("tool_calls", "function_call", "tool_use"),
}
"""The finish reasons of a reply that ended by itself."""
_CAPPED = {"length", "max_tokens", "max_output_tokens"}
_WINDOW_FULL = {"model_length", "model_context_window_exceeded"}

_TAGS = {f"<{name}>": f"</{name}>" for name in ("think", "thinking", "thought")}
_TAGS["[THINK]"] = "[/THINK]"


@dataclass(frozen=True, slots=True)
class Reply:
    message: Message
    finish: str
    usage: Usage


def reached(cap: int, reply: Reply) -> bool:
    """Whether the cap ended the reply. A full window gives the same reason, but far sooner."""
    return reply.finish in _CAPPED and 2 * reply.usage.output_tokens >= cap


def without_thinking(text: str) -> str:
    """Only a block that opens the text is thinking. Further on, the answer is quoting the tags."""
    # Some chat templates put the opening tag in the prompt, so the reply has only the closing one.
    thinking, closed, answer = text.partition("\n</think>\n")
    if closed and "<think>" not in thinking:
        return answer.lstrip()
    while opening := next(filter(text.lstrip().startswith, _TAGS), None):
        text = text.partition(_TAGS[opening])[2].lstrip()
    return text


class Speech:
    """Passes on the words of a stream, and holds back the thinking that may open it."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self.begun = False
        self._say = say
        self._held = ""

    def hear(self, words: str) -> None:
        if not self.begun:
            self._held += words
            words = without_thinking(self._held)
            self.begun = not any(tag.startswith(words.lstrip()) for tag in _TAGS)
        if self.begun and words:
            self._say(words)


def accept(message: Message, finish: str, usage: Usage, cap: int | None) -> Message:
    """The message as the tool loop should see it, or the Failure that it is."""
    calls = [content for content in message.contents if content.type == "function_call"]
    text = "".join(content.text or "" for content in message.contents if content.type == "text")
    answer = without_thinking(text)
    if any(each.additional_properties.get("model_output_kind") for each in message.contents):
        finish = "refusal"
    if failure := _defect(finish, bool(calls or answer.strip()), _squeezed(usage, cap)):
        log.warning("reply_refused", code=failure.code, finish_reason=finish, reply=text)
        raise failure
    for call in calls:
        call.arguments = _arguments(call.arguments)
    # A message with calls stays as it came, because its server wants the thinking back.
    if not calls and answer != message.text:
        message.contents = [Content.from_text(answer)]
    return message


def _squeezed(usage: Usage, cap: int | None) -> bool:
    """Whether it was the prompt, and not the reply's own length, that used up the room."""
    return usage.output_tokens * 4 < usage.input_tokens and not (cap and usage.output_tokens >= cap)


def _defect(finish: str, says_something: bool, squeezed: bool) -> Failure | None:
    if finish == "refusal":
        return Failure(Code.REFUSED, "The model refused the task.")
    if finish in _WINDOW_FULL or (finish in _CAPPED and squeezed):
        cut = "The model's reply was cut off. Send less, or use a model with a larger window."
        return NoRoom(Code.OUTPUT_TRUNCATED, cut)
    if finish not in WHOLE:
        cut = "The model's reply was cut off. Ask for less, or raise max_output_tokens."
        return Failure(Code.OUTPUT_TRUNCATED, cut)
    if not says_something:
        return Failure(Code.OUTPUT_EMPTY, "The model's reply was empty.")
    return None


def _arguments(arguments: Any) -> Any:
    """Some models encode their arguments twice, and some send none for a tool that takes none."""
    if isinstance(arguments, str) and arguments.startswith('"'):
        with suppress(ValueError):
            return decode_leniently(arguments)
    return arguments or "{}"


def usage_of(response: ChatResponse[Any], request: Request, prices: Prices) -> Usage:
    """A budget must also hold on a server that reports no usage, or one that cannot be true."""
    details = response.usage_details or {}
    counts = {k: v for k, v in details.items() if isinstance(v, int) and 0 <= v < 2**32}
    if (read := counts.get("input_token_count")) is None:
        read = input_tokens(request)
    if (shown := counts.get("output_token_count")) is None:
        shown = _tokens(_size(_texts(response.messages)))
    # Gemini and xAI bill for thinking, but count it only in the total.
    unseen = 0
    if "input_token_count" in counts:
        unseen = max(0, counts.get("total_token_count", 0) - read - shown)
    wrote = shown + unseen
    cached = counts.get("cache_read_input_token_count", 0)
    stored = counts.get("cache_creation_input_token_count", 0)
    rates = prices.rates(read, request.configuration)
    return Usage(
        read,
        wrote,
        read + wrote,
        rates.cost(read, wrote, cached, stored) if rates else None,
        cached_tokens=cached,
        reasoning_tokens=counts.get("reasoning_output_token_count") or unseen,
        bought_replies=1,
        unpriced_models=[] if rates else [prices.model.alias],
    )


def input_tokens(request: Request) -> int:
    """An estimate of what the provider will count."""
    return _tokens(input_size(request))


def input_size(request: Request) -> int:
    """The bytes that the model reads."""
    tools = [tool.to_json_schema_spec() for tool in request.tools]
    return _size(
        [request.instructions, request.format_instruction, *tools, *_texts(request.messages)]
    )


def _texts(messages: Iterable[Message]) -> list[Any]:
    contents = [content for message in messages for content in message.contents]
    return [content.text or content.arguments or content.result for content in contents]


def _size(values: Iterable[Any]) -> int:
    return sum(len(as_text(value).encode(errors="replace")) for value in values if value)


def _tokens(size: int) -> int:
    return -(-size // BYTES_PER_TOKEN)
