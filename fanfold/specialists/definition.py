"""A specialist that a program defines, in place of an agent's file."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, Unpack

from typing_extensions import TypedDict, TypeVar

T = TypeVar("T", default=str)


class AgentKeys(TypedDict, total=False):
    """These mean what they do in an agent's file."""

    description: str
    model: str
    timeout: float
    reuse: bool
    response_schema: Mapping[str, Any]
    agent_configuration: Mapping[str, Any]
    system_tools: Mapping[str, Any]
    skills: Mapping[str, Sequence[str]] | bool
    mcp: Mapping[str, Sequence[str]] | bool


class Specialist(Generic[T]):
    """An agent that answers one task at a time. Give it to `App(specialists=[...])`.

    `output` is a Pydantic model, or any other type that Pydantic can check. The answers are then
    of that type, and otherwise text. `tools` has functions, and names of tools in the app's folder.
    It has no tool, skill or MCP server that is not named here.
    """

    def __init__(
        self,
        name: str,
        *,
        instructions: str = "",
        output: type[T] | None = None,
        tools: Sequence[Callable[..., Any] | str] = (),
        **keys: Unpack[AgentKeys],
    ) -> None:
        self.name = name
        self.instructions = instructions
        self.output = output
        self.tools = tuple(tools)
        self.keys = keys

    def __repr__(self) -> str:
        return f"Specialist({self.name!r})"
