"""A request and its reply in no provider's format, and what passes between them."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, NamedTuple

from agent_framework import Content, FunctionTool, Message, UsageDetails

from fanfold.errors import Problem
from fanfold.policy.plan import Schema
from fanfold.specialists.catalog import Configuration
from fanfold.specialists.prompt import Prompt
from fanfold.specialists.turn import Turn
from fanfold.usage import BYTES_PER_TOKEN, Usage
from fanfold.values import as_text

Payload = dict[str, Any]
"""A reply's JSON, or that of one event in its stream."""

MEDIA_BYTES = 50_000
"""What an image counts as. No provider bills more tokens for one, whatever its size."""
TIER_OPTIONS = ("service_tier", "serviceTier", "speed")
_WORDS = ("text", "text_reasoning", "function_call", "function_result")


class Marks(NamedTuple):
    """Where the provider is to end an entry of its cache. Without either, it writes none."""

    shared: bool
    """After the prompt's shared words, or else after the instructions."""
    end: bool


@dataclass(eq=False)
class Packing:
    """How a specialist's items may share a request under one schema."""

    size: int
    room: int
    """The bytes of tasks that the model's window has room for."""
    schema: Schema | None
    problems: Callable[[Any], list[Problem]] | None
    """What is wrong with an answer's data."""
    answer_tokens: float = 0
    """What each answer of the latest pack took."""


@dataclass(frozen=True, slots=True)
class Request:
    """All that a model is shown and told."""

    messages: Sequence[Message]
    configuration: Configuration
    instructions: str | None = None
    tools: Sequence[FunctionTool] = ()
    may_call: bool = True
    """False when `tools` only explains the calls among the messages."""
    response_format: dict[str, Any] | None = None
    format_instruction: str = ""
    """Asks for the reply's shape in words, for a model that is not shown a `response_format`."""
    on_text: Callable[[str], None] | None = None
    """Asks for a stream, and receives its words."""
    prompt: Prompt | None = None
    """The parts of the first message, unless this is a chat."""
    packing: Packing | None = None
    marks: Marks | None = None
    economy: Literal["", "flex", "batch"] = ""
    without: frozenset[str] = frozenset()
    """The features that the server has refused."""
    budget_cap: int | None = None
    """The cap on the reply, if it is a budget's and not the author's."""
    is_probe: bool = False

    @property
    def tier(self) -> str:
        """The tier that it asks for, if any."""
        options = self.configuration.options
        return self.economy or str(next(filter(None, map(options.get, TIER_OPTIONS)), ""))

    @property
    def size(self) -> int:
        """The bytes that the model reads."""
        return self._told_size + sum(map(size_of, self.messages))

    @property
    def shared_size(self) -> int:
        """The first of those bytes, which every call of the same task has."""
        return self._told_size + _bytes(self.prompt and self.prompt.shared)

    @property
    def _told_size(self) -> int:
        tools = (tool.to_json_schema_spec() for tool in self.tools)
        return _bytes(self.instructions, self.format_instruction, *tools)

    @property
    def tokens(self) -> int:
        """An estimate of what the provider will count."""
        return tokens_in(self.size)


@dataclass(slots=True)
class Reply:
    message: Message
    finish: str = "stop"
    """Why it ended, in the provider's own word."""
    counts: UsageDetails | None = None
    """Its tokens, as the provider reported them."""
    tier: str = ""
    """The tier that served it, if the provider says."""
    usage: Usage = field(default_factory=Usage)
    payload: Payload = field(default_factory=dict)
    """The reply as the provider sent it, unless it was streamed."""
    may_cut_prompt: bool = False
    """Whether its server cuts a long prompt without saying so."""
    is_stored: bool = False

    @property
    def cache_writes(self) -> int:
        """The input tokens that the provider wrote to its cache."""
        count = (self.counts or {}).get("cache_creation_input_token_count")
        return max(count, 0) if isinstance(count, int) else 0


Send = Callable[[Request, Turn], Awaitable[Reply]]
"""It raises Failure if there is no reply."""
Wrapper = Callable[[Send, Request, Turn], Awaitable[Reply]]
"""It may change the request, send it any number of times, and change the reply."""


def wrap(send: Send, *wrappers: Wrapper) -> Send:
    """The first of the wrappers is the outermost."""
    for wrapper in reversed(wrappers):
        send = partial(wrapper, send)
    return send


def identity_of(part: Content) -> tuple[Any, ...]:
    """All of a part that a provider is sent. Its random id stays in this process."""
    call = part.call_id, part.name, part.arguments, part.result, bool(part.exception)
    media = (each.to_dict(exclude={"id"}) for each in _media(part))
    return part.type, part.text, part.protected_data, *call, *media


def size_of(message: Message) -> int:
    words = _bytes(*(part.text or part.arguments or part.result for part in message.contents))
    return words + sum(_media_size(each) for part in message.contents for each in _media(part))


def tokens_in(size: int) -> int:
    return -(-size // BYTES_PER_TOKEN)


def _media(part: Content) -> Iterator[Content]:
    """Whatever is not words: the part itself, or some of a tool's result."""
    return (each for each in (part, *(part.items or ())) if each.type not in _WORDS)


def _media_size(part: Content) -> int:
    if not (part.uri or part.file_id):
        return _bytes(repr(part.to_dict()))
    # A file that is only linked has no size here, so it counts as an image.
    is_image = (part.media_type or "").startswith("image/")
    return MEDIA_BYTES if is_image else max(MEDIA_BYTES, len(part.uri or ""))


def _bytes(*values: Any) -> int:
    return sum(len(as_text(value).encode(errors="replace")) for value in values if value)
