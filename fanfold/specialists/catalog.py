"""An app folder once it is loaded: merged, checked and frozen. Inside, trust these types."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from fanfold import owners
from fanfold.errors import Problem
from fanfold.policy.owner import OwnerPolicy, ToolGrant
from fanfold.policy.plan import Plan, Schema

DEFAULT_TIMEOUT = 900

Check = Callable[[Any], list[Problem]]


@dataclass(frozen=True, slots=True)
class Handler:
    """A user's function, behind one calling convention."""

    function: Callable[..., Any]
    """Synchronous or asynchronous."""
    bind: Callable[[dict[str, Any]], tuple[tuple[Any, ...], dict[str, Any]]]
    """JSON arguments to the function's own. Raises pydantic's ValidationError."""


@dataclass(frozen=True, slots=True)
class ChatTool:
    """A tool that an agent's model calls."""

    name: str
    description: str
    parameters: Schema
    handler: Handler
    needs_approval: bool = False
    read_only: bool = False


@dataclass(frozen=True, slots=True)
class WorkflowTool:
    """A tool that a plan calls."""

    name: str
    grant: ToolGrant
    handler: Handler


@dataclass(frozen=True, slots=True)
class Skill:
    name: str
    description: str
    folder: Path


@dataclass(frozen=True, slots=True)
class McpServer:
    """An MCP server: `url` for HTTP, or `command` for stdio."""

    name: str
    url: str | None = field(default=None, repr=False)
    """It may hold a key, as may `args`: show the name instead."""
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    scope: str | None = None
    client_id: str | None = None
    command: str | None = None
    args: tuple[str, ...] = field(default=(), repr=False)
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    tools: tuple[str, ...] | None = None
    """None allows all of the server's tools."""


@dataclass(frozen=True, slots=True)
class WebRequest:
    allowed_hosts: tuple[str, ...] | None = None
    require_https: bool = True
    timeout_seconds: float = 30
    max_response_bytes: int = 5_000_000
    max_request_bytes: int = 1_000_000


@dataclass(frozen=True, slots=True)
class Model:
    name: str
    """What the provider calls it."""
    alias: str
    """What agents call it: its key under `models:`, or else `name`. Each has its own limiter."""
    provider: str | None = None
    """None for the app's default provider, or for `openai` if there is a `base_url`."""
    api: str | None = None
    base_url: str | None = field(default=None, repr=False)
    api_key_env: str | None = None
    max_concurrency: int | None = None
    requests_per_minute: float | None = None
    tokens_per_minute: float | None = None
    max_input_tokens: int | None = None
    input_price: float | None = None
    output_price: float | None = None
    cached_input_price: float | None = None
    economy: str | None = None
    batch_deployment: str | None = None


@dataclass(frozen=True, slots=True)
class Configuration:
    """An agent's `agent_configuration`. None leaves a setting to the provider."""

    max_output_tokens: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    seed: int | None = None
    reasoning_effort: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    """More fields for each request's body, as they were written."""


@dataclass(frozen=True, slots=True)
class Auth:
    mode: Literal["function", "admin", "anonymous", "entra"] = "function"
    tenant_id: str | None = None
    allowed_audiences: tuple[str, ...] = ()
    allowed_client_ids: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Endpoints:
    chat_ui: bool = False
    chat_api: bool = False
    mcp: bool = False
    auth: Auth = Auth()


@dataclass(frozen=True, slots=True)
class Trigger:
    type: str
    """As written, such as `queue_trigger`."""
    args: Mapping[str, Any]
    auth: Auth = Auth()
    """Who may call an HTTP trigger."""
    workflow: str | None = None
    """The saved plan that each event starts. Without one, the agent takes a turn."""
    lacks: tuple[Problem, ...] = ()
    """The settings that `args` name and this machine does not have."""


@dataclass(frozen=True, slots=True)
class Agent:
    slug: str
    name: str
    description: str
    instructions: str
    file: Path
    model: Model
    timeout: float = DEFAULT_TIMEOUT
    configuration: Configuration = field(default_factory=Configuration)
    tools: tuple[ChatTool, ...] = ()
    skills: tuple[Skill, ...] = ()
    servers: tuple[McpServer, ...] = ()
    web_request: WebRequest | None = None
    delegates: Mapping[str, str] = field(default_factory=dict)
    """Chat-time `subagents`: slug to the hint for when to use it."""
    policy: OwnerPolicy | None = None
    """None unless `workflows.enabled`."""
    trigger: Trigger | None = None
    endpoints: Endpoints = Endpoints()
    input_schema: Schema | None = None
    response_schema: Schema | None = None
    check: Check | None = None
    """What else is wrong with data that fits `response_schema`."""
    response_example: str | None = None
    log_replies: bool = True
    reuse: bool = True
    pack: int = 1
    """How many items of a map may share a request."""
    lacks: tuple[Problem, ...] = ()
    """What this machine cannot give the agent. The folder is valid; using the agent is refused."""

    @property
    def offered(self) -> list[str]:
        """The keys of its file that offer its model any tool."""
        offers = {
            "tools": self.tools or self.web_request,
            "skills": self.skills,
            "mcp": self.servers,
        }
        return [key for key, offer in offers.items() if offer]

    @property
    def may_act(self) -> bool:
        """Whether any of its Python tools is not declared read-only."""
        return not all(tool.read_only for tool in self.tools)


@dataclass(frozen=True, slots=True)
class SavedPlan:
    """A file in `workflows/`, checked against its owner's policy."""

    name: str
    description: str
    owner: str
    plan: Plan
    input_schema: Schema | None = None
    mcp: bool = False
    respond: bool = False
    """Whether an MCP caller, which is a model, may answer the workflow's requests."""


@dataclass(frozen=True, slots=True)
class Catalog:
    root: Path
    env: Mapping[str, str] = field(repr=False)
    """The real environment over `.env` over `local.settings.json`."""
    agents: Mapping[str, Agent]
    workflow_tools: Mapping[str, WorkflowTool]
    saved_plans: Mapping[str, SavedPlan]
    program: OwnerPolicy
    models: tuple[Model, ...] = ()
    """The entries under `models:`."""
    workflow_files: tuple[Path, ...] = ()
    """The Python files in `workflows/` that register workflows. `App` imports them."""
    reuse: bool = True
    """False if `FANFOLD_REUSE` turns it off for every agent."""
    reads_source: bool = False
    """Whether the web pages of an input's folder stay as they are written."""
    route_prefix: str = "api"
    queue_encoding: str = "base64"
    """How messages in Azure Storage queues are encoded: `base64` or `none`."""
    notices: tuple[Problem, ...] = ()
    """What `check` should mention, though it stops nothing."""

    @property
    def base_path(self) -> str:
        """What every route starts with: `/api`, or nothing."""
        return f"/{self.route_prefix}".rstrip("/")

    def policy_of(self, owner: str) -> OwnerPolicy | None:
        if owners.kind_of(owner) == "program":
            return self.program
        return self.agents[owner].policy if owner in self.agents else None
