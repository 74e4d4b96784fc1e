"""Answers a request with the stored reply to the same one, and stores what it has to buy.

Both work on the framework's messages, so a reused reply passes through no provider's SDK.
"""

import re
from dataclasses import replace
from operator import attrgetter
from time import time
from typing import Any

from agent_framework import Content, Message

from fanfold.logs import log
from fanfold.specialists.catalog import Model
from fanfold.specialists.models.providers import Endpoint
from fanfold.specialists.models.request import Payload, Reply, Request, Send, identity_of
from fanfold.specialists.turn import Replies, StoredReply, Turn
from fanfold.values import decode, encode

_KEPT = (
    *("type", "id", "text", "protected_data", "call_id", "name", "arguments"),
    *("uri", "media_type", "additional_properties"),
)
"""The fields of a reply's parts that go back with the next request, in their stored order."""
_kept = attrgetter(*_KEPT)

_SEARCH = re.compile(r"(?<!re)search|deep-research|:online|sonar|^plugins$", re.IGNORECASE)
_SOURCES = {
    *("annotations", "citations", "search_results", "search_info", "executed_tools"),
    *("groundingMetadata", "urlContextMetadata", "grounding_metadata"),
}
"""The fields in which providers list what they looked up."""
_HOSTED_TOOL = re.compile(r"(?!function_call$).*_call|(server|mcp)_tool_use")
"""The types of the blocks in which they report a tool that they ran themselves."""
_APPS_OWN = ("input", "args", "arguments", "tools", "text")
"""A call's arguments, and the schemas that a reply may repeat, can have fields of any name."""


class Reuse:
    def __init__(self, model: Model, endpoint: Endpoint) -> None:
        self._model = model
        self._endpoint = endpoint

    async def __call__(self, send: Send, request: Request, turn: Turn) -> Reply:
        if not (stored := turn.replies) or not self.applies_to(request):
            return await send(request, turn)
        with turn.clock.stopped():
            found = await self.find(request, stored)
        if found:
            saved, age = found.usage.total_tokens, round(time() - found.bought)
            log.info("reply_reused", model=self._model.name, saved_tokens=saved, age=age)
            return Reply(_decoded(found.message), usage=found.usage, is_stored=True)
        reply = await send(request, turn)
        if message := as_stored(reply.message, reply.payload):
            stored.save(message, reply.usage)
        return reply

    def applies_to(self, request: Request) -> bool:
        """A search that found nothing leaves no trace in its reply, and may find more tomorrow."""
        return not any(map(_SEARCH.search, (self._model.name, *request.configuration.options)))

    async def find(self, request: Request, stored: Replies) -> StoredReply | None:
        """A tier changes no answer. Format version 2 had it in the key, so that is tried too."""
        settings = request.configuration
        if "service_tier" in settings.options:
            if found := await stored.find(self._identity(request)):
                return found
            options = {name: v for name, v in settings.options.items() if name != "service_tier"}
            request = replace(request, configuration=replace(settings, options=options))
        return await stored.find(self._identity(request))

    def _identity(self, request: Request) -> bytes:
        """All that the provider would be sent, and where. The credential is left out."""
        tools = [(tool.name, tool.description, tool.parameters()) for tool in request.tools]
        return encode(
            (
                (self._model.name, self._endpoint.provider, self._endpoint.apis),
                (request.configuration, request.response_format, request.may_call),
                (request.instructions, request.format_instruction, tools),
                [
                    (each.role, each.additional_properties, [*map(identity_of, each.contents)])
                    for each in request.messages
                ],
                # An answer that was given in a pack may differ from one that was given alone.
                *([request.packing.size] if request.packing else ()),
            )
        )


def as_stored(message: Message, payload: Payload) -> bytes | None:
    """None if the reply must not be reused."""
    if _is_grounded(payload):
        return None
    return encode((message.additional_properties, [*map(_kept, message.contents)]))


def _decoded(stored: bytes) -> Message:
    properties, parts = decode(stored)
    contents = [Content(**dict(zip(_KEPT, part, strict=True))) for part in parts]
    return Message("assistant", contents, additional_properties=properties)


def _is_grounded(reply: Payload) -> bool:
    """Whether a reply shows that the provider looked something up, which no request reveals."""
    objects: list[Any] = [reply]
    for each in objects:
        if type(each) is list:
            objects += each
        elif type(each) is dict:
            if "type" in each and _HOSTED_TOOL.fullmatch(str(each["type"])):
                return True
            for name, value in each.items():
                if value and type(value) in (dict, list) and name not in _APPS_OWN:
                    if name in _SOURCES:
                        return True
                    objects.append(value)
    return False
