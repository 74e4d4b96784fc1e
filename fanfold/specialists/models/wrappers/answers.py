"""The framework would take thinking, or a truncated, refused or empty reply, for an answer."""

from contextlib import suppress
from typing import Any

from agent_framework import Content

from fanfold.codes import Code
from fanfold.errors import Failure
from fanfold.logs import log
from fanfold.specialists.models.provider_errors import NoRoom
from fanfold.specialists.models.request import Reply, Request, Send
from fanfold.specialists.turn import Turn
from fanfold.usage import Usage
from fanfold.values import decode_leniently

WHOLE = {
    *("stop", "eos", "eos_token", "end_turn", "stop_sequence"),
    *("tool_calls", "function_call", "tool_use"),
}
"""The finish reasons of a reply that ended by itself."""
_CAPPED = {"length", "max_tokens", "max_output_tokens"}
_WINDOW_FULL = {"model_length", "model_context_window_exceeded"}

THINKING_TAGS = {f"<{name}>": f"</{name}>" for name in ("think", "thinking", "thought")}
THINKING_TAGS["[THINK]"] = "[/THINK]"


def reached(cap: int, reply: Reply) -> bool:
    """Whether the cap ended the reply. A full window gives the same reason, but far sooner."""
    return reply.finish in _CAPPED and 2 * reply.usage.output_tokens >= cap


def without_thinking(text: str) -> str:
    """Only a block that opens the text is thinking. Further on, the answer is quoting the tags."""
    # Some chat templates put the opening tag in the prompt, so the reply has only the closing one.
    thinking, closed, answer = text.partition("\n</think>\n")
    if closed and "<think>" not in thinking:
        return answer.lstrip()
    while opening := next(filter(text.lstrip().startswith, THINKING_TAGS), None):
        text = text.partition(THINKING_TAGS[opening])[2].lstrip()
    return text


async def whole_answer(send: Send, request: Request, turn: Turn) -> Reply:
    """The reply as the tool loop should see it, or the Failure that it is."""
    reply = await send(request, turn)
    message, finish = reply.message, reply.finish
    squeezed = _squeezed(reply.usage, request.configuration.max_output_tokens)
    calls = [content for content in message.contents if content.type == "function_call"]
    text = "".join(content.text or "" for content in message.contents if content.type == "text")
    answer = without_thinking(text)
    if any(each.additional_properties.get("model_output_kind") for each in message.contents):
        finish = "refusal"
    if failure := _defect(finish, bool(calls or answer.strip()), squeezed):
        log.warning("reply_refused", code=failure.code, finish_reason=finish, reply=text)
        raise failure
    for call in calls:
        call.arguments = _arguments(call.arguments)
    # A message with calls stays as it came, because its server wants the thinking back.
    if not calls and answer != message.text:
        message.contents = [Content.from_text(answer)]
    return reply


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
