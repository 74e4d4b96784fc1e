"""Tells a turn's node what its model was sent, and what came back."""

from dataclasses import fields
from typing import Any

from agent_framework import Content, Message

from fanfold.errors import Failure
from fanfold.logs import redact
from fanfold.specialists.catalog import Configuration
from fanfold.specialists.models.providers import Endpoint
from fanfold.specialists.models.request import Reply, Request, Send
from fanfold.specialists.turn import Turn
from fanfold.transcripts import Part, Said, Step
from fanfold.values import as_text, decode, encode

_SETTINGS = [each.name for each in fields(Configuration)]


class Transcriber:
    def __init__(self, model: str, endpoint: Endpoint) -> None:
        self._model = model
        self._shows_format = endpoint.shows_format

    async def reused(self, send: Send, request: Request, turn: Turn) -> Reply:
        """It stands outside the wrapper that reuses replies."""
        if (reply := await send(request, turn)).is_stored:
            self._record(request, turn, reply, None)
        return reply

    async def bought(self, send: Send, request: Request, turn: Turn) -> Reply:
        """It stands inside those that pack requests and judge replies."""
        reply, error = None, None
        try:
            return (reply := await send(request, turn))
        except BaseException as raised:
            error = str(raised) if isinstance(raised, Failure) else "It was interrupted."
            raise
        finally:
            self._record(request, turn, reply, error)

    def _record(self, request: Request, turn: Turn, reply: Reply | None, error: str | None) -> None:
        if not turn.supervisor:
            return
        format, told = request.response_format, [request.instructions]
        told += [] if format and self._shows_format else [request.format_instruction]
        settings = {name: getattr(request.configuration, name) for name in _SETTINGS}
        step = Step(
            model=self._model,
            settings=_redacted({name: v for name, v in settings.items() if v not in (None, {})}),
            instructions=redact("\n".join(filter(None, told))),
            tools=_redacted([each.to_json_schema_spec()["function"] for each in request.tools]),
            schema=format and format["json_schema"]["schema"],
            messages=[*map(_said, request.messages)],
            reply=_said(reply.message) if reply else None,
            finish=reply.finish if reply else None,
            reused=bool(reply and reply.is_stored),
            error=error and redact(error),
        )
        turn.supervisor.transcript.record(step)


def _said(message: Message) -> Said:
    return Said(role=str(message.role), parts=[*map(_part, message.contents)])


def _part(content: Content) -> Part:
    value = content.text or content.arguments or content.result or content.media_type or ""
    part = Part(type=content.type, text=redact(as_text(value)))
    if content.name:
        part["tool"] = content.name
    return part


def _redacted(value: Any) -> Any:
    return value and decode(redact(encode(value).decode()))
