"""What makes two requests the same, and how a reply is kept so that it can be given again.

Both work on the framework's messages, so a reused reply passes through no provider's SDK.
"""

import re
from typing import Any

from agent_framework import Content, Message

from fanfold.specialists.catalog import Model
from fanfold.specialists.models.exchange import Payload, Request
from fanfold.specialists.models.providers import Endpoint
from fanfold.values import decode, encode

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
            (request.instructions, tools),
            [
                (message.role, message.additional_properties, [*map(_sent, message.contents)])
                for message in request.messages
            ],
        )
    )


def _sent(part: Content) -> tuple[Any, ...]:
    """The framework's other fields, such as a random id for each call, stay in this process."""
    call = part.call_id, part.name, part.arguments, part.result, bool(part.exception)
    return part.type, part.text, part.protected_data, *call


def pack(message: Message) -> bytes:
    """It keeps the call ids, the thinking and the signatures that go back with the next request."""
    return encode((message.additional_properties, [each.to_dict() for each in message.contents]))


def unpack(packed: bytes) -> Message:
    properties, contents = decode(packed)
    return Message(
        "assistant", [*map(Content.from_dict, contents)], additional_properties=properties
    )


def asks_for_search(request: Request, model: Model) -> bool:
    """A search that found nothing leaves no trace in the reply, and may find something tomorrow."""
    options = request.configuration.options
    return bool(_SEARCH.search(model.name) or any(map(_SEARCH.search, options)))


def is_grounded(value: Payload | list[Any]) -> bool:
    """Whether a reply shows that the provider looked something up, which no request reveals."""
    if isinstance(value, dict):
        if any(value[name] for name in value.keys() & _SOURCES):
            return True
        if _HOSTED_TOOL.fullmatch(str(value.get("type"))):
            return True
        value = [part for name, part in value.items() if name not in _APPS_OWN]
    return any(is_grounded(part) for part in value if isinstance(part, dict | list))
