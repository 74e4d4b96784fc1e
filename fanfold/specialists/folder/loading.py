"""An app folder to a `Catalog`, or to every mistake in it at once."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any

from pydantic import TypeAdapter

from fanfold.errors import Invalid, Problem
from fanfold.owners import PROGRAM
from fanfold.policy.owner import AgentGrant, OwnerPolicy, ToolGrant, WorkflowLimits
from fanfold.specialists.catalog import Agent, Catalog
from fanfold.specialists.definition import Specialist
from fanfold.specialists.folder.agents import Composer
from fanfold.specialists.folder.definitions import add_definitions
from fanfold.specialists.folder.drafts import read_agents, read_config
from fanfold.specialists.folder.environment import conceal_keys
from fanfold.specialists.folder.mcp_file import load_servers
from fanfold.specialists.folder.plans import load_plans, workflow_files
from fanfold.specialists.folder.report import Report
from fanfold.specialists.folder.settings import export, read_settings, real_environment
from fanfold.specialists.folder.skill_files import load_skills
from fanfold.specialists.folder.source import Source
from fanfold.specialists.folder.tool_files import load_tools
from fanfold.specialists.folder.trigger_keys import check_clashes, check_workflows


def load(
    root: Path | str | None = None,
    env: Mapping[str, str] | None = None,
    *,
    bare: bool = False,
    specialists: Sequence[Specialist[Any]] = (),
) -> Catalog:
    """Load an app without a model, a key or the network. This imports the files in `tools/`.

    `env` stands in for `os.environ`. Without it, the folder's settings are added to `os.environ`.
    With `bare`, the folder may hold nothing: the caller brings workflows of its own.
    """
    real = real_environment() if env is None else env
    root = root or real.get("AZURE_FUNCTIONS_AGENTS_APP_ROOT") or real.get("AzureWebJobsScriptRoot")
    folder = Path(root or ".").expanduser().resolve()
    if not folder.is_dir():
        raise Invalid(Problem("app_not_found", str(folder), "there is no such folder"))
    report = Report(folder)
    settings = read_settings(report, real)
    config = read_config(report, settings)
    conceal_keys(settings, report.key_variables)
    drafts = read_agents(report, settings)
    python_workflows = workflow_files(report)
    # Nothing is imported yet: this may be another project, whose tools/ holds scripts.
    is_app = drafts or python_workflows or bare or (folder / "function_app.py").exists()
    if not (is_app or specialists or (folder / ".fanfold").is_dir()):
        message = (
            "no NAME.agent.md here or in agents/; name the app's folder, or run `fanfold init`"
        )
        raise Invalid(*report.problems, Problem("app_not_found", str(folder), message))
    if env is None:
        export(settings, real)

    # A script may run in any folder. Unless it names one, only the settings there are its own.
    report.is_app = bool(is_app or (root and specialists))
    tools = load_tools(report)
    skills, servers = load_skills(report), load_servers(report, settings)
    add_definitions(report, drafts, specialists)
    composer = Composer(report, settings, config, drafts, tools, skills, servers)
    agents = composer.agents()
    route_prefix, queue_encoding = _host_settings(report)
    reuse = _reuse(report, settings)
    check_clashes(((drafts[slug].source, agent) for slug, agent in agents.items()), route_prefix)
    incomplete = [slug for slug, draft in drafts.items() if draft.source.damaged or tools.damaged]
    plans = load_plans(report, agents, incomplete)
    check_workflows(drafts.values(), report)
    if any(problem.code == "workflow_tool_not_granted" for problem in report.problems):
        # A folder that does not load shows no notices, and one of these may be the cause.
        report.problems += (each for each in report.notices if each.code == "workflow_tool_skipped")
    if report.problems:
        raise Invalid(*_in_order(report.problems))
    return Catalog(
        root=folder,
        env=MappingProxyType(settings),
        agents=MappingProxyType(agents),
        workflow_tools=MappingProxyType(tools.workflow),
        saved_plans=MappingProxyType(plans),
        program=_program(agents, tools.public),
        models=tuple(map(composer.model_named, composer.shared.models)),
        workflow_files=python_workflows,
        reuse=reuse,
        reads_source=composer.shared.web_pages == "source",
        route_prefix=route_prefix,
        queue_encoding=queue_encoding,
        notices=_in_order([*report.notices, *_differences(report, agents, settings)]),
    )


def _program(agents: Mapping[str, Agent], tools: Mapping[str, ToolGrant]) -> OwnerPolicy:
    """A program holds the keys, and so needs no grant. It keeps to any budget of `main`'s."""
    grants = {slug: AgentGrant(a.description, a.response_schema) for slug, a in agents.items()}
    main = agents["main"].policy if "main" in agents else None
    return OwnerPolicy(
        PROGRAM, grants, tools, main.budget if main else WorkflowLimits(max_nodes=1_000_000)
    )


def _in_order(problems: list[Problem]) -> tuple[Problem, ...]:
    def position(problem: Problem) -> tuple[str, int]:
        line = re.search(r":(\d+)", problem.path)
        return problem.path.partition(":")[0], int(line[1]) if line else 0

    return tuple(sorted(dict.fromkeys(problems), key=position))


def _reuse(report: Report, env: Mapping[str, str]) -> bool:
    try:
        return TypeAdapter(bool).validate_python(env.get("FANFOLD_REUSE", "").strip() or True)
    except ValueError:
        report.problems.append(Problem("value_invalid", "FANFOLD_REUSE", "expected true or false"))
        return False


def _host_settings(report: Report) -> tuple[str, str]:
    """The route prefix and the queues' message encoding."""
    path = report.find(report.root, "host.json")
    source = path and Source(report, path)

    def setting(at: tuple[str, ...], default: str, pattern: str, expected: str) -> str:
        value: object = source and source.data
        for key in at:  # The host ignores letter case.
            section = value if isinstance(value, dict) else {}
            value = {name.lower(): each for name, each in section.items()}.get(key.lower())
        if not source or value is None:
            return default
        if not isinstance(value, str) or not re.fullmatch(pattern, value, re.IGNORECASE):
            source.error("value_invalid", at, f"expected {expected}")
        return str(value)

    at = ("extensions", "http", "routePrefix")
    prefix = setting(at, "api", r"[\w./~-]*", 'a path such as "api", or ""')
    at = ("extensions", "queues", "messageEncoding")
    return prefix.strip("/"), setting(at, "base64", "base64|none", "base64 or none").lower()


def _differences(
    report: Report, agents: Mapping[str, Agent], env: Mapping[str, str]
) -> Iterator[Problem]:
    """Where a folder written for the Azure Functions Agents runtime behaves differently here."""
    for agent in agents.values():
        if old := re.search(r"\bfhs_(\w*workflow\w*)", agent.instructions):
            message = f"the instructions name {old[0]}, which is {old[1]} here"
            yield Problem("tool_renamed", report.name(agent.file), message)
    for name in ("ENABLE_COPILOT", "SESSION_DIR", "SESSION_CONTAINER"):
        if env.get(variable := f"AZURE_FUNCTIONS_AGENTS_{name}"):
            yield Problem("setting_ignored", variable, "has no effect in Fanfold")
    files = [*report.entries(report.root, "function_app.py"), *report.inside("tools")]
    moved = (
        file
        for file in files
        if file.suffix == ".py"
        and file.is_file()
        and b"azure_functions_agents" in file.read_bytes()
    )
    if not (first := next(moved, None)):
        return
    differences = {
        "web_request_off": "web_request is off here until `system_tools.web_request` turns it on",
        "tool_renamed": "the workflow tools have no fhs_ prefix here",
        "broken_files_stop": "a broken agent, tool, skill or MCP entry stops the start here",
    }
    if first.parent == report.root:
        differences["import_to_change"] = "to deploy, import create_function_app from fanfold"
    if any(server.command for agent in agents.values() for server in agent.servers):
        differences["stdio_started"] = "a `command` in mcp.json is run here, not skipped"
    for code, message in differences.items():
        yield Problem(code, report.name(first), message)
