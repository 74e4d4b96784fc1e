"""Makes one request of several items' own, and a reply for each of them of its reply."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from agent_framework import Message

from fanfold.errors import Problem
from fanfold.specialists import packs, structured
from fanfold.specialists.models.request import Request
from fanfold.values import encode

LINE_BYTES = 20
"""What a line has beside its task."""
ANSWER_TOKENS = 20
"""The least that an answer is taken to need, with its id."""


def request_for(items: Sequence[Request]) -> Request:
    first = items[0]
    assert first.packing
    prompt = packs.prompt([each.prompt for each in items if each.prompt])
    schema = packs.schema(first.packing.schema)
    return replace(
        first,
        messages=[Message("user", [prompt.text])],
        prompt=prompt,
        instructions=f"{first.instructions}\n\n{packs.RULES}".lstrip(),
        response_format=structured.response_format(schema),
        format_instruction=structured.instruction(schema),
        packing=None,
    )


def fitting(items: Sequence[Request], answer_tokens: float = 0) -> int:
    """How many of the first items fit one request. Each answer is expected to take so much."""
    first = items[0]
    assert first.packing and first.prompt
    most, room = first.packing.size, first.packing.room - len(first.prompt.shared.encode())
    if cap := first.configuration.max_output_tokens:
        most = min(most, int(cap / max(answer_tokens, ANSWER_TOKENS)))
    for count, item in enumerate(items[:most]):
        if (room := room - _own_size(item)) < 0:
            return count or 1
    return min(len(items), most) or 1


def answers(
    count: int, reply: Message, problems: Callable[[Any], list[Problem]] | None
) -> list[Message | None]:
    """None for each that is missing, doubled or invalid. Without `problems`, an answer is text."""

    def message(answer: Any) -> Message | None:
        if problems:
            return None if problems(answer) else Message("assistant", [encode(answer).decode()])
        is_text = isinstance(answer, str) and answer.strip()
        return Message("assistant", [answer]) if is_text else None

    found = packs.answers(reply.text)
    return [message(found[id]) if id in found else None for id in range(1, count + 1)]


def weights(items: Sequence[Request]) -> list[float]:
    """An item pays for its own length, and for an equal part of what they all share."""
    common = items[0].shared_size / len(items)
    return [_own_size(item) + common for item in items]


def _own_size(item: Request) -> int:
    return len(encode(item.prompt.own)) + LINE_BYTES if item.prompt else 0
