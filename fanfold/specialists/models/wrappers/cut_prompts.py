"""Ollama fits a prompt to its window and answers anyway. Only the token count shows it."""

from dataclasses import replace

from agent_framework import Content, Message

from fanfold.specialists.models.provider_errors import too_long
from fanfold.specialists.models.request import Reply, Request, Send
from fanfold.specialists.turn import Turn

ALWAYS_FITS = 4_096
"""Bytes of prompt that even the smallest of Ollama's default windows holds."""


async def whole_prompt(send: Send, request: Request, turn: Turn) -> Reply:
    reply = await send(request, turn)
    if reply.may_cut_prompt and (at := _suspect(request, reply)) is not None:
        # The count does not change when a message that the model never read is made longer.
        messages = list(request.messages)
        messages[at] = _longer(messages[at])
        brief = replace(request.configuration, max_output_tokens=1)
        again = replace(request, messages=messages, configuration=brief, on_text=None)
        if (await send(again, turn)).usage.input_tokens == reply.usage.input_tokens:
            raise too_long()
    return reply


def _suspect(request: Request, reply: Reply) -> int | None:
    """The position of a message that the model may not have read to its end."""
    read, last = reply.usage.input_tokens, len(request.messages) - 1
    if not read:
        return None
    # It drops the oldest messages first, and the oldest of a tool loop is the task. A loop only
    # grows, so its final request is the one to test.
    is_final = not any(each.call_id for each in reply.message.contents)
    if last and is_final and request.size > ALWAYS_FITS:
        return 0
    # A single message that is too long is cut to the window, whose size is a round number.
    return None if read % 512 and read % 1000 else last


def _longer(message: Message) -> Message:
    *earlier, last = message.contents
    if last.call_id:
        longer = Content.from_function_result(last.call_id, result=f"{last.result} Go on.")
    elif last.uri:
        return Message(message.role, [*message.contents, "Go on."])
    else:
        longer = Content.from_text(f"{last.text} Go on.")
    return Message(message.role, [*earlier, longer])
