"""What makes two requests the same, and how a reply is kept so that it can be given again.

Both work on the framework's messages, so a reused reply passes through no provider's SDK.
"""

import re
from operator import attrgetter
from typing import Any

from agent_framework import Content, Message

from fanfold.specialists.catalog import Model
from fanfold.specialists.models.exchange import Payload, Request
from fanfold.specialists.models.providers import Endpoint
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


def describe(request: Request, model: Model, endpoint: Endpoint) -> bytes:
    """All that the provider would be sent, and where. The credential is left out."""
    tools = [(tool.name, tool.description, tool.parameters()) for tool in request.tools]
    return encode(
        (
            (model.name, endpoint.provider, endpoint.apis),
            (request.configuration, request.response_format, request.may_call),
            (request.instructions, request.format_instruction, tools),
            [
                (message.role, message.additional_properties, [*map(sent, message.contents)])
                for message in request.messages
            ],
        )
    )


def sent(part: Content) -> tuple[Any, ...]:
    """The framework's other fields, such as a random id for each call, stay in this process."""
    call = part.call_id, part.name, part.arguments, part.result, bool(part.exception)
    return part.type, part.text, part.protected_data, *call


def pack(message: Message) -> bytes:
    return encode((message.additional_properties, [*map(_kept, message.contents)]))


def unpack(packed: bytes) -> Message:
    properties, parts = decode(packed)
    contents = [Content(**dict(zip(_KEPT, part, strict=True))) for part in parts]
    return Message("assistant", contents, additional_properties=properties)


def asks_for_search(request: Request, model: Model) -> bool:
    """A search that found nothing leaves no trace in the reply, and may find something tomorrow."""
    options = request.configuration.options
    return bool(_SEARCH.search(model.name) or any(map(_SEARCH.search, options)))


def is_grounded(reply: Payload) -> bool:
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
