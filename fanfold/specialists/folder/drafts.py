"""Finding and reading the agent files and `agents.config.yaml`, each still on its own."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Generic, TypeVar

from fanfold.errors import Problem
from fanfold.specialists.catalog import ChatTool, Check
from fanfold.specialists.folder.environment import Unset, substitute
from fanfold.specialists.folder.keys import AgentFileKeys, ConfigKeys, SharedKeys
from fanfold.specialists.folder.report import Report
from fanfold.specialists.folder.source import Source

K = TypeVar("K", bound=SharedKeys)
_AGENT_FILE = re.compile(r"(?:(.*)\.)?(?:agent|claude)\.md", re.IGNORECASE)


@dataclass(frozen=True)
class Draft(Generic[K]):
    source: Source
    keys: K
    unset: Unset
    tools: tuple[ChatTool, ...] = ()
    """The tools that a program gave to this agent alone."""
    check: Check | None = None


def read_config(report: Report, env: Mapping[str, str]) -> Draft[ConfigKeys] | None:
    path = report.find(report.root, "agents.config.yaml", "agents.config.yml")
    if not path:
        return None
    draft = draft_of(Source(report, path), ConfigKeys, env)
    report.key_variables += filter(None, (each.api_key_env for each in draft.keys.models.values()))
    return draft


def read_agents(report: Report, env: Mapping[str, str]) -> dict[str, Draft[AgentFileKeys]]:
    drafts: dict[str, Draft[AgentFileKeys]] = {}
    in_folder = report.inside("agents")
    for path in (*report.entries(report.root), *in_folder):
        if not (match := _AGENT_FILE.fullmatch(path.name)) or path.is_dir():
            if path in in_folder:
                _notice_stray(report, path)
            continue
        if _is_for_claude_code(path):
            message = "not an agent: it has no frontmatter"
            report.notices.append(Problem("file_ignored", report.name(path), message))
            continue
        source = Source(report, path)
        nameless = source.data.get("name") is None and not source.damaged
        draft = draft_of(source, AgentFileKeys, env)
        if nameless:
            source.error("key_missing", ("name",), "this key is required")
        slug = _slug(match[1])
        if slug in drafts:
            message = f"{drafts[slug].source.name} is also the agent {slug!r}; rename one file"
            source.refuse(Problem("agent_duplicate", source.name, message))
        drafts.setdefault(slug, draft)
    return drafts


def _slug(stem: str | None) -> str:
    if stem is None:
        return "main"
    slug = re.sub(r"[^A-Za-z0-9_]", "_", stem).strip("_") or "agent_function"
    return f"fn_{slug}" if slug[0].isdigit() else slug


def _is_for_claude_code(path: Path) -> bool:
    if path.name.lower() != "claude.md" or not path.is_file():
        return False
    source = Source(Report(path.parent), path)
    return not source.has_frontmatter


def _notice_stray(report: Report, path: Path) -> None:
    nested = path.is_dir() and any(_AGENT_FILE.fullmatch(p.name) for p in report.entries(path))
    if nested or (path.suffix.lower() == ".md" and path.stem.lower() != "readme"):
        message = "not read: an agent is a NAME.agent.md file, directly in the app or in agents/"
        report.notices.append(Problem("file_ignored", report.name(path), message))


def draft_of(source: Source, model: type[K], env: Mapping[str, str]) -> Draft[K]:
    wanted = str(source.data.get("substitute_variables")).lower() not in ("false", "no", "off")
    unset = substitute(source, env) if wanted else {}
    problems = source.report.problems
    first = len(problems)
    keys = source.check(model) or model()
    # "Expected a number" would puzzle the author of `timeout: $LIMIT`.
    causes = {source.problem("", at, "").path: name for at, name in unset.items()}
    for index, problem in enumerate(problems[first:], first):
        if name := causes.get(problem.path):
            problems[index] = replace(problem, message=f"{problem.message} ({name} is not set)")
    if keys.agent_configuration.agent_framework is not None:
        at = ("agent_configuration", "agent_framework")
        source.notice("key_ignored", at, "has no effect; remove it")
    return Draft(source, keys, unset)
