"""A specialist that a program defines, in place of an agent's file."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, Unpack

from typing_extensions import TypedDict, TypeVar

from fanfold.errors import Invalid, Problem

if TYPE_CHECKING:
    from typing_extensions import TypeForm

T = TypeVar("T", default=str)


class AgentKeys(TypedDict, total=False):
    """These mean what they do in an agent's file."""

    description: str
    model: str
    timeout: float
    reuse: bool
    pack: int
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
        output: "TypeForm[T]" = str,  # type: ignore[assignment]
        tools: Sequence[Callable[..., Any] | str] = (),
        **keys: Unpack[AgentKeys],
    ) -> None:
        self.name = name
        self.instructions = instructions
        if isinstance(output, Mapping):
            message = "must be a type; give a JSON Schema as response_schema"
            raise Invalid(Problem("value_invalid", f"{self!r}: output", message))
        self.output: Any = output
        self.tools = tuple(tools)
        self.keys = keys

    def __repr__(self) -> str:
        return f"Specialist({self.name!r})"
