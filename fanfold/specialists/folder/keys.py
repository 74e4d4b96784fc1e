"""The keys of agent files and `agents.config.yaml`, as authors write them."""

import json
import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictBool,
    StringConstraints,
    model_validator,
)

from fanfold import limits
from fanfold.policy.owner import WorkflowLimits
from fanfold.policy.plan import Schema
from fanfold.policy.schemas import schema_problem
from fanfold.specialists.catalog import Auth
from fanfold.specialists.models.providers import is_url

# Our YAML reader keeps these words as text. For a key that takes a boolean, they are booleans.
_SWITCHES = {"yes": True, "on": True, "no": False, "off": False}


def _switch(value: Any) -> Any:
    return _SWITCHES.get(value.lower(), value) if isinstance(value, str) else value


def shorthand(on: Any, off: Any) -> BeforeValidator:
    """Let `true` and `false` stand for whole values."""

    def expand(value: Any) -> Any:
        if isinstance(value, str):  # A `$NAME` placeholder gives text.
            value = {"true": True, "false": False}.get(value.lower(), _switch(value))
        if isinstance(value, bool):
            return on if value else off
        if not isinstance(value, dict):
            raise ValueError(f"expected true, false or keys such as `{next(iter(on or off))}:`")
        return value

    return BeforeValidator(expand)


def _no_switch(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("expected a number")
    return value


def _sound(schema: Schema) -> Schema:
    if problem := schema_problem(schema):
        raise ValueError(problem)
    return schema


def _as_text(example: Any) -> Any:
    # Unquoted JSON is YAML too, and arrives parsed.
    return json.dumps(example, ensure_ascii=False) if isinstance(example, dict | list) else example


def _host(host: str) -> str:
    if set(host) & set("/*@ "):
        raise ValueError("expected an exact host name, such as api.github.com")
    return host.lower().rstrip(".")


def _url(text: str) -> str:
    # A placeholder whose variable is not set is reported with what this machine lacks.
    if not is_url(text) and not set(text) & set("$%"):
        raise ValueError("expected a URL that starts with https:// or http://")
    return text


def _variable(name: str) -> str:
    # The message does not quote the value, which may be the key itself.
    if not re.fullmatch(r"[A-Z_][A-Z0-9_]*", name):
        raise ValueError("expected the name of a variable, in capitals and without $, not the key")
    return name


def _extra_fields(options: dict[str, Any]) -> dict[str, Any]:
    ours = ("model", "messages", "input", "contents", "instructions", "system", "tools", "stream")
    if taken := [name for name in ours if name in options]:
        raise ValueError(f"Fanfold sets {taken[0]!r} itself; remove it")
    return options


Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Count = Annotated[int, Field(gt=0), BeforeValidator(_no_switch)]
Amount = Annotated[float, Field(gt=0), BeforeValidator(_no_switch)]
Price = Annotated[float, Field(ge=0), BeforeValidator(_no_switch)]
JsonSchema = Annotated[Schema, AfterValidator(_sound)]


class Keys(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _blank_is_absent(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        # Commenting out the last name under `allow:` must not allow everything.
        blanks = {"allow": ()}
        return {
            key: blanks.get(key) if value is None else value
            for key, value in data.items()
            if value is not None or key in blanks or key not in cls.model_fields
        }


class Filter(Keys):
    allow: tuple[Text, ...] | None = None
    exclude: tuple[Text, ...] = ()

    def admits(self, *names: str) -> bool:
        """Whether the filter admits a thing that is known by any of these names."""
        known = set(names)
        allowed = self.allow is None or not known.isdisjoint(self.allow)
        return allowed and known.isdisjoint(self.exclude)


Selection = Annotated[Filter, shorthand({}, {"allow": ()})]


class EntraKeys(Keys):
    tenant_id: Text | None = None
    allowed_audiences: tuple[Text, ...] = ()
    allowed_client_ids: tuple[Text, ...] = ()


class AuthKeys(Keys):
    mode: Literal["function", "admin", "anonymous", "entra"] = "function"
    entra: EntraKeys | None = None

    @model_validator(mode="before")
    @classmethod
    def _mode_alone(cls, data: Any) -> Any:
        return {"mode": data.lower()} if isinstance(data, str) else data

    def auth(self) -> Auth:
        return Auth(self.mode, **dict(self.entra or ()))


class EndpointKeys(Keys):
    debug_chat_ui: bool = False
    chat_api: bool = False
    mcp: bool = False
    http_auth: AuthKeys | None = None


class TriggerKeys(Keys):
    type: Text
    args: dict[str, Any] = Field(default_factory=dict)
    workflow: Text | None = None


class GrantKeys(Keys):
    agent: Text
    when: Annotated[str, StringConstraints(strip_whitespace=True)] = ""

    @model_validator(mode="before")
    @classmethod
    def _not_a_name(cls, data: Any) -> Any:
        if isinstance(data, str):
            raise ValueError(f"write `- agent: {data[:80]}`")
        return data


class WorkflowKeys(Keys, WorkflowLimits):
    enabled: Annotated[StrictBool, BeforeValidator(_switch)] = False
    queries: Annotated[StrictBool, BeforeValidator(_switch)] = True
    exclude: tuple[Text, ...] = ()
    subagents: tuple[GrantKeys, ...] = ()

    def budget(self) -> WorkflowLimits:
        return WorkflowLimits(**self.model_dump(include=set(WorkflowLimits.model_fields)))


class ConfigurationKeys(Keys):
    max_output_tokens: Count | None = None
    temperature: Annotated[float, Field(ge=0, le=2), BeforeValidator(_no_switch)] | None = None
    top_p: Annotated[float, Field(ge=0, le=1), BeforeValidator(_no_switch)] | None = None
    seed: Annotated[int, BeforeValidator(_no_switch)] | None = None
    reasoning_effort: Text | None = None
    options: Annotated[dict[str, Any], AfterValidator(_extra_fields)] | None = None
    agent_framework: dict[str, Any] | None = None


class WebRequestKeys(Keys):
    allowed_hosts: tuple[Annotated[Text, AfterValidator(_host)], ...] | None = None
    require_https: bool = True
    timeout_seconds: Amount = Field(default=30, le=120)
    max_response_bytes: Count = Field(default=5_000_000, le=10_000_000)
    max_request_bytes: Count = Field(default=1_000_000, le=10_000_000)


class SandboxKeys(Keys):
    endpoint: str
    client_id: str | None = None


class SystemToolKeys(Keys):
    web_request: Annotated[WebRequestKeys | None, shorthand({"allowed_hosts": None}, off=None)] = (
        None
    )
    dynamic_sessions_code_interpreter: SandboxKeys | None = None


class SystemToolSwitches(Keys):
    web_request: bool | None = None
    dynamic_sessions_code_interpreter: bool = True


class ModelKeys(Keys):
    model: Text | None = None
    provider: Literal["openai", "azure_openai", "foundry", "anthropic", "gemini"] | None = None
    api: Literal["chat", "responses"] | None = None
    base_url: Annotated[Text, AfterValidator(_url)] | None = None
    api_key_env: Annotated[Text, AfterValidator(_variable)] | None = None
    max_concurrency: Count | None = None
    requests_per_minute: Amount | None = None
    tokens_per_minute: Amount | None = None
    max_input_tokens: Count | None = None
    input_price: Price | None = None
    output_price: Price | None = None
    cached_input_price: Price | None = None
    economy: Literal["flex", "batch"] | None = None
    batch_deployment: Text | None = None

    @model_validator(mode="after")
    def _api_is_openais(self) -> Self:
        if self.api and self.provider in ("anthropic", "gemini"):
            raise ValueError(f"`api` chooses between OpenAI's APIs; {self.provider} has only one")
        return self

    @model_validator(mode="after")
    def _economy_is_offered(self) -> Self:
        if (self.provider, self.economy) == ("anthropic", "flex"):
            raise ValueError("Anthropic has no flex tier; write `economy: batch`")
        if self.economy == "batch" and self.provider in ("gemini", "foundry"):
            raise ValueError(f"Fanfold sends no batches to {self.provider}; write `economy: flex`")
        return self


class SharedKeys(Keys):
    model: Annotated[str, StringConstraints(strip_whitespace=True)] = ""
    timeout: Amount | None = None
    agent_configuration: ConfigurationKeys = Field(default_factory=ConfigurationKeys)


class ConfigKeys(SharedKeys):
    tools: Filter = Field(default_factory=Filter)
    system_tools: SystemToolKeys = Field(default_factory=SystemToolKeys)
    http_auth: AuthKeys = Field(default_factory=AuthKeys)
    models: dict[str, ModelKeys] = Field(default_factory=dict)
    web_pages: Literal["text", "source"] = "text"


class AgentFileKeys(SharedKeys):
    # It is required, but checked separately, so that a file without it is still read.
    name: Text = ""
    description: Text = ""
    tools: Selection = Field(default_factory=Filter)
    skills: Selection = Field(default_factory=Filter)
    mcp: Selection = Field(default_factory=Filter)
    system_tools: SystemToolSwitches = Field(default_factory=SystemToolSwitches)
    builtin_endpoints: Annotated[
        EndpointKeys, shorthand({"debug_chat_ui": True, "chat_api": True, "mcp": True}, {})
    ] = Field(default_factory=EndpointKeys)
    trigger: TriggerKeys | None = None
    subagents: tuple[GrantKeys, ...] = ()
    workflows: WorkflowKeys = Field(default_factory=WorkflowKeys)
    input_schema: JsonSchema | None = None
    response_schema: JsonSchema | None = None
    response_example: Annotated[str | None, BeforeValidator(_as_text)] = None
    logger: bool = True
    reuse: bool = True
    pack: Count = Field(default=1, le=limits.PACK)
    substitute_variables: Annotated[StrictBool, BeforeValidator(_switch)] = True
    metadata: dict[str, Any] | None = None
