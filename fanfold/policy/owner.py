"""What one owner's plans may use. Guidance, schema and validation all derive from this value."""

from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType

from pydantic import Field

from fanfold import limits
from fanfold.policy.durations import Duration
from fanfold.policy.plan import Frozen, Retry, Schema


class WorkflowLimits(Frozen):
    """The limits under an agent's `workflows:` key."""

    max_nodes: int = Field(default=10_000, ge=1, le=limits.NODES)
    max_parallelism: int = Field(default=32, ge=1, le=10_000)
    max_tokens: int = Field(default=20_000_000, ge=1)
    max_cost: float | None = Field(default=None, gt=0, le=limits.COST)
    max_wait: Duration = "P1D"
    economy: bool = False


@dataclass(frozen=True, slots=True)
class AgentGrant:
    hint: str
    """When to use the specialist: the grant's `when`, else the specialist's description."""
    response_schema: Schema | None = None


@dataclass(frozen=True, slots=True)
class ToolGrant:
    description: str
    parameters: Schema | None = None
    """The JSON Schema of typed arguments; None for a handler that takes a plain dict."""
    timeout: str | None = None
    retry: Retry | None = None
    read_only: bool = False


@dataclass(frozen=True, slots=True)
class OwnerPolicy:
    owner: str
    agents: Mapping[str, AgentGrant]
    tools: Mapping[str, ToolGrant]
    budget: WorkflowLimits
    queries: bool = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "agents", MappingProxyType(dict(self.agents)))
        object.__setattr__(self, "tools", MappingProxyType(dict(self.tools)))
