"""Saved plans: `workflows/NAME.json` or `.yaml`, each checked against its owner's policy."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Any

from fanfold import limits
from fanfold.errors import Invalid, Problem, suggest
from fanfold.policy.owner import OwnerPolicy
from fanfold.policy.validation import validate
from fanfold.specialists.catalog import Agent, SavedPlan
from fanfold.specialists.folder.keys import JsonSchema, Keys, Text, shorthand
from fanfold.specialists.folder.report import Report
from fanfold.specialists.folder.source import Source
from fanfold.specialists.folder.tool_files import NAME

_MCP_TOOLS = ("get_workflow_status", "respond_to_workflow", "cancel_workflow")


class _McpKeys(Keys):
    respond: bool = False


class _PlanKeys(Keys):
    description: str = ""
    agent: Text = "main"
    input_schema: JsonSchema | None = None
    mcp: Annotated[_McpKeys | None, shorthand({"respond": False}, off=None)] = None
    tasks: Any


def tool_names(agents: Mapping[str, Agent]) -> set[str]:
    """The MCP tools that are not workflows."""
    return {*_MCP_TOOLS, *(slug for slug, agent in agents.items() if agent.endpoints.mcp)}


def workflow_files(report: Report) -> tuple[Path, ...]:
    """The Python files that register workflows. Others there may be anything, and are not run."""
    files = (path for path in report.inside("workflows") if path.suffix == ".py" and path.is_file())
    return tuple(
        path for path in files if path.name[0] != "_" and b"add_workflow" in path.read_bytes()
    )


def plan_files(report: Report) -> list[Path]:
    files = report.inside("workflows")
    return [path for path in files if path.suffix.lower() in (".json", ".yaml", ".yml")]


def load_plans(
    report: Report, agents: Mapping[str, Agent], incomplete: Collection[str]
) -> dict[str, SavedPlan]:
    """`incomplete` names owners whose policy lacks something because of another mistake."""
    plans: dict[str, SavedPlan] = {}
    files: dict[str, str] = {}
    taken = tool_names(agents)
    for path in plan_files(report):
        source, name = Source(report, path, limits.PLAN_BYTES), path.stem
        source.data.pop("$schema", None)
        keys = source.check(_PlanKeys)
        if not NAME.fullmatch(name):
            message = "name the file with up to 64 ASCII letters, digits, _ and -"
            source.refuse(Problem("workflow_name_invalid", source.name, message))
        if (other := files.setdefault(name.lower(), source.name)) != source.name:
            source.refuse(Problem("file_duplicate", source.name, f"{other} exists too; keep one"))
        if not keys or keys.agent in incomplete:
            continue
        if keys.mcp and name in taken:
            source.error(
                "name_reserved", ("mcp",), f"{name!r} is an MCP tool already; rename the file"
            )
        if plan := _saved(source, name, keys, agents):
            plans[name] = plan
    return plans


def _saved(
    source: Source, name: str, keys: _PlanKeys, agents: Mapping[str, Agent]
) -> SavedPlan | None:
    if not (owner := agents.get(keys.agent)):
        way_out = suggest(keys.agent, [slug for slug, agent in agents.items() if agent.policy])
        source.error("owner_unknown", ("agent",), f"there is no agent {keys.agent!r}; {way_out}")
        return None
    if not owner.policy:
        message = f"set `workflows.enabled: true` in {owner.file.name}, or name another owner"
        source.error("workflows_disabled", ("agent",), message)
        return None
    try:
        plan = validate({"tasks": keys.tasks}, owner.policy)
    except Invalid as invalid:
        for problem in invalid.problems:
            parts = re.findall(r"\[(\d+)\]|([^.\[\]]+)", problem.path)
            at = tuple(int(index) if index else key for index, key in parts)
            source.error(problem.code, at, problem.message)
        return None
    if keys.mcp and not keys.input_schema and not _takes_text(keys.tasks, owner.policy):
        message = (
            "without a schema the MCP tool takes one string, and this plan needs an object or an "
            "array; describe its input, as in `input_schema: {type: array}`"
        )
        source.error("key_missing", ("input_schema",), message)
    respond = bool(keys.mcp and keys.mcp.respond)
    description = keys.description.strip()
    return SavedPlan(
        name, description, owner.slug, plan, keys.input_schema, bool(keys.mcp), respond
    )


def _takes_text(tasks: Any, policy: OwnerPolicy) -> bool:
    try:
        validate({"tasks": tasks}, policy, "")
    except Invalid:
        return False
    return True
