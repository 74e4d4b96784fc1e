"""From an agent's file, the app's configuration and what the folder holds, to a frozen `Agent`."""

import math
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from fanfold.data.syntax import Location
from fanfold.errors import Problem, suggest
from fanfold.policy.owner import AgentGrant, OwnerPolicy
from fanfold.specialists.catalog import (
    DEFAULT_TIMEOUT,
    Agent,
    Configuration,
    Endpoints,
    Model,
    Skill,
    WebRequest,
)
from fanfold.specialists.folder.drafts import Draft
from fanfold.specialists.folder.environment import absent
from fanfold.specialists.folder.keys import (
    AgentFileKeys,
    ConfigKeys,
    Filter,
    GrantKeys,
    ModelKeys,
    WebRequestKeys,
)
from fanfold.specialists.folder.mcp_file import ServerEntry
from fanfold.specialists.folder.report import Report
from fanfold.specialists.folder.source import Source
from fanfold.specialists.folder.tool_files import WORKFLOW_TOOLS, Tools
from fanfold.specialists.folder.trigger_keys import load_trigger
from fanfold.specialists.models.providers import default_model, ignores_seed

_SANDBOX = ("system_tools", "dynamic_sessions_code_interpreter")
_SKILL_TOOLS = ("load_skill", "read_skill_resource", "run_skill_script")
_EFFORT = "AZURE_FUNCTIONS_AGENTS_REASONING_EFFORT"
_TIMEOUT = "AZURE_FUNCTIONS_AGENTS_TIMEOUT_SECONDS"


@dataclass
class Composer:
    report: Report
    env: Mapping[str, str]
    config: Draft[ConfigKeys] | None
    drafts: Mapping[str, Draft[AgentFileKeys]]
    tools: Tools
    skills: Mapping[str, Skill | None]
    servers: Mapping[str, ServerEntry] | None

    @cached_property
    def shared(self) -> ConfigKeys:
        return self.config.keys if self.config else ConfigKeys()

    def agents(self) -> dict[str, Agent]:
        agents = {slug: self._agent(slug, draft) for slug, draft in self.drafts.items()}
        if self.config:
            self._check_tool_names(self.config.source, self.shared.tools)
            used = {agent.model.alias for agent in agents.values()}
            for name in sorted(self.shared.models.keys() - used):
                message = f"no agent uses this model, so these do not apply; {suggest(name, used)}"
                self.config.source.notice("model_unused", ("models", name), message)
        return agents

    def _agent(self, slug: str, draft: Draft[AgentFileKeys]) -> Agent:
        source, keys, shared = draft.source, draft.keys, self.shared
        self._check_tool_names(source, keys.tools)
        skills = {folder: skill for folder, skill in self.skills.items() if skill}
        _check_names(
            source, "skills", keys.skills, {*self.skills, *(s.name for s in skills.values())}
        )
        if self.servers is not None:
            _check_names(source, "mcp", keys.mcp, self.servers, strict=True)
        entries = [each for name, each in (self.servers or {}).items() if keys.mcp.admits(name)]
        tools = [each for name, each in self.tools.chat.items() if self._admits(keys, name)]
        endpoints, model = keys.builtin_endpoints, self._model(keys)
        agent = Agent(
            slug=slug,
            name=keys.name,
            description=keys.description or keys.name,
            instructions=source.body,
            file=source.path,
            model=model,
            timeout=keys.timeout or shared.timeout or self._default_timeout,
            configuration=self._configuration(draft, model),
            tools=tuple({tool.name: tool for tool in (*tools, *draft.tools)}.values()),
            skills=tuple(s for folder, s in skills.items() if keys.skills.admits(folder, s.name)),
            servers=tuple(entry.server for entry in entries),
            web_request=self._web_request(draft),
            delegates=self._grants(slug, ("subagents",), keys.subagents),
            policy=self._policy(slug, draft),
            trigger=load_trigger(draft),
            endpoints=Endpoints(
                chat_ui=endpoints.debug_chat_ui,
                chat_api=endpoints.chat_api or endpoints.debug_chat_ui,
                mcp=endpoints.mcp,
                auth=(endpoints.http_auth or shared.http_auth).auth(),
            ),
            input_schema=keys.input_schema,
            response_schema=keys.response_schema,
            check=draft.check,
            response_example=keys.response_example,
            log_replies=keys.logger,
            reuse=keys.reuse,
            pack=keys.pack,
            lacks=(
                *self._lacks(slug, draft, model),
                *(lack for each in entries for lack in each.lacks),
            ),
        )
        self._check_clashes(source, agent)
        if agent.pack > 1 and agent.offered:
            remedy = ", ".join(f"`{key}: false`" for key in agent.offered)
            message = (
                f"a specialist with tools cannot share a request; add {remedy}, or remove this"
            )
            source.error("pack_with_tools", ("pack",), message)
        return agent

    def _model(self, keys: AgentFileKeys) -> Model:
        return self.model_named(keys.model or self.shared.model or default_model(self.env))

    def model_named(self, alias: str) -> Model:
        entry = dict(self.shared.models.get(alias) or ModelKeys())
        return Model(entry.pop("model") or alias, alias, **entry)

    def _configuration(self, draft: Draft[AgentFileKeys], model: Model) -> Configuration:
        """The agent's keys over the app's. A `null` clears the app's value, or all of them."""
        values = self.shared.agent_configuration.model_dump(exclude_none=True)
        written = draft.source.data.get("agent_configuration", {})
        own = written if isinstance(written, dict) else {}
        values = {key: v for key, v in values.items() if written is not None and key not in own}
        values |= draft.keys.agent_configuration.model_dump(exclude_none=True)
        values.pop("agent_framework", None)
        # The variable is meant for the app's default provider, and another may refuse its value.
        if not (model.provider or model.base_url or "reasoning_effort" in own):
            values.setdefault("reasoning_effort", self.env.get(_EFFORT, "").strip().lower() or None)
        if "seed" in values and ignores_seed(model, self.env):
            message = f"the API of {model.alias!r} takes no seed; Chat Completions and Gemini do"
            draft.source.notice("key_ignored", ("agent_configuration", "seed"), message)
        return Configuration(**values)

    def _admits(self, keys: AgentFileKeys, tool: str) -> bool:
        return keys.tools.admits(tool) and self.shared.tools.admits(tool)

    def _check_tool_names(self, source: Source, selection: Filter) -> None:
        # A name may be unknown only because its file is broken, which is reported already.
        if self.tools.damaged:
            return
        known = [*self.tools.chat, "web_request"]
        for index, name in enumerate(selection.allow or ()):
            if name in self.tools.workflow and name not in known:
                message = f"{name!r} is for plans only; add @tool to offer it to a model"
                source.error("name_unknown", ("tools", "allow", index), message)
                known.append(name)
        _check_names(source, "tools", selection, known)

    @cached_property
    def _default_timeout(self) -> float:
        setting = self.env.get(_TIMEOUT, "").strip() or DEFAULT_TIMEOUT
        with suppress(ValueError):
            if 0 < (timeout := float(setting)) < math.inf:
                return timeout
        self.report.problems.append(Problem("value_invalid", _TIMEOUT, "expected seconds, above 0"))
        return DEFAULT_TIMEOUT

    def _web_request(self, draft: Draft[AgentFileKeys]) -> WebRequest | None:
        keys, app = draft.keys, self.shared.system_tools
        wanted, forbidden = keys.system_tools.web_request, "web_request" in app.model_fields_set
        settings = app.web_request or (WebRequestKeys() if wanted and not forbidden else None)
        # An `allow` list is the whole list, unless the same file asks for this tool by its switch.
        listed = keys.tools.admits("web_request") or (
            wanted and keys.tools.allow and "web_request" not in keys.tools.exclude
        )
        if settings and listed and wanted is not False and self.shared.tools.admits("web_request"):
            return WebRequest(**dict(settings))
        named = "web_request" in (keys.tools.allow or ())
        if wanted or (wanted is None and (named or "web_request" in draft.source.body)):
            message = (
                "web_request is off for this agent; it needs `system_tools: {web_request: true}`, "
                "and no `tools` or `system_tools` key here or in agents.config.yaml that bars it"
            )
            draft.source.notice("web_request_off", ("system_tools", "web_request"), message)
        return None

    def _grants(self, slug: str, at: Location, grants: tuple[GrantKeys, ...]) -> dict[str, str]:
        source, hints = self.drafts[slug].source, dict[str, str]()
        for index, grant in enumerate(grants):
            place, name = (*at, index, "agent"), grant.agent
            if name == slug:
                source.error(
                    "grant_self", place, "an agent cannot be its own specialist; remove it"
                )
            elif name in hints:
                source.error("grant_duplicate", place, f"{name!r} is listed twice; keep one")
            elif name not in self.drafts:
                way_out = suggest(name, self.drafts.keys() - {slug})
                source.error("grant_unknown", place, f"there is no agent {name!r}; {way_out}")
            else:
                keys = self.drafts[name].keys
                hints[name] = grant.when or keys.description or keys.name
        return hints

    def _policy(self, slug: str, draft: Draft[AgentFileKeys]) -> OwnerPolicy | None:
        keys = draft.keys.workflows
        hints = self._grants(slug, ("workflows", "subagents"), keys.subagents)
        if not keys.enabled:
            if keys.subagents and "enabled" not in keys.model_fields_set:
                message = "these grants have no effect without `enabled: true`"
                draft.source.notice("key_ignored", ("workflows", "subagents"), message)
            return None
        selection = Filter(exclude=keys.exclude)
        if not self.tools.damaged:
            _check_names(draft.source, "workflows", selection, self.tools.workflow)
        specialists = {
            name: AgentGrant(hint, self.drafts[name].keys.response_schema)
            for name, hint in hints.items()
        }
        tools = {name: grant for name, grant in self.tools.public.items() if selection.admits(name)}
        return OwnerPolicy(slug, specialists, tools, keys.budget(), keys.queries)

    @cached_property
    def _specialists(self) -> set[str]:
        return {
            grant.agent
            for draft in self.drafts.values()
            for grant in (*draft.keys.subagents, *draft.keys.workflows.subagents)
        }

    def _lacks(self, slug: str, draft: Draft[AgentFileKeys], model: Model) -> Iterator[Problem]:
        source, keys, config = draft.source, draft.keys, self.config
        for key in ("model", "trigger", "builtin_endpoints"):
            yield from absent(source, draft.unset, key)
        if config and not keys.model:
            yield from absent(config.source, config.unset, "model")
        if config:
            yield from absent(config.source, config.unset, "models", model.alias)
        is_specialist = slug in self._specialists
        served = keys.builtin_endpoints
        has_front = keys.trigger or served.chat_api or served.debug_chat_ui or served.mcp
        sandbox = self.shared.system_tools.dynamic_sessions_code_interpreter
        # Azure's runtime also gives no sandbox to a specialist, or without an endpoint.
        if (
            config
            and sandbox
            and sandbox.endpoint.strip()
            and keys.system_tools.dynamic_sessions_code_interpreter
            and keys.tools.allow != ()
            and (has_front or not is_specialist)
        ):
            message = (
                f"Fanfold has no code sandbox for {slug!r}; remove this key, "
                f"or set `{'.'.join(_SANDBOX)}` to false in {source.name}"
            )
            yield config.source.problem("sandbox_unsupported", _SANDBOX, message)
        if is_specialist or keys.trigger:
            for name, tool in self.tools.chat.items():
                if tool.needs_approval and self._admits(keys, name):
                    message = (
                        f"{name!r} has approval_mode always_require, and nobody can approve it "
                        "in the background; add it to `tools.exclude`, or use an approval task"
                    )
                    yield source.problem("approval_unsupported", ("tools",), message)

    def _check_clashes(self, source: Source, agent: Agent) -> None:
        built_in = {
            *(WORKFLOW_TOOLS if agent.policy else ()),
            *(_SKILL_TOOLS if agent.skills else ()),
            *(["web_request"] if agent.web_request else ()),
            *(f"delegate_{slug}" for slug in agent.delegates),
        }
        for name in sorted(built_in.intersection(tool.name for tool in agent.tools)):
            message = f"{source.name} has a built-in tool of this name; rename yours"
            source.refuse(
                Problem("name_reserved", self.tools.places.get(name, source.name), message)
            )
        for slug in agent.delegates:
            if len(f"delegate_{slug}") > 64:
                message = f"delegate_{slug} is over the 64 characters of a tool's name; shorten it"
                source.error("tool_name_invalid", ("subagents",), message)


def _check_names(
    source: Source, key: str, selection: Filter, known: Collection[str], *, strict: bool = False
) -> None:
    for part, names in (("allow", selection.allow or ()), ("exclude", selection.exclude)):
        tell = source.error if strict or part == "allow" else source.notice
        for index, name in enumerate(names):
            if name not in known:
                tell(
                    "name_unknown",
                    (key, part, index),
                    f"{name!r} is unknown; {suggest(name, known)}",
                )
