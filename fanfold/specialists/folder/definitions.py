"""A program's specialists as drafts, which are then checked and composed as files are."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from fanfold.codes import Code
from fanfold.errors import Problem
from fanfold.policy.schemas import MOST_MISMATCHES, place
from fanfold.specialists.definition import Specialist
from fanfold.specialists.folder import signatures
from fanfold.specialists.folder.drafts import Draft, draft_of
from fanfold.specialists.folder.keys import AgentFileKeys
from fanfold.specialists.folder.report import Report
from fanfold.specialists.folder.source import Source
from fanfold.specialists.folder.tool_files import NAME, Tools
from fanfold.values import encode


def add_definitions(
    report: Report, drafts: dict[str, Draft[AgentFileKeys]], specialists: Iterable[Specialist[Any]]
) -> None:
    for specialist in specialists:
        draft, name = _draft(report, specialist), specialist.name
        if not NAME.fullmatch(name):
            draft.source.error(
                "value_invalid", ("name",), "use up to 64 ASCII letters, digits, _, -"
            )
        if name in drafts:
            message = f"{drafts[name].source.name} is also the agent {name!r}; rename one"
            draft.source.error("agent_duplicate", (), message)
        drafts.setdefault(name, draft)


def _draft(report: Report, specialist: Specialist[Any]) -> Draft[AgentFileKeys]:
    named = [each for each in specialist.tools if isinstance(each, str)]
    data: dict[str, Any] = {"skills": False, "mcp": False, **specialist.keys}
    data |= {"name": specialist.name, "tools": {"allow": named}, "substitute_variables": False}
    source = Source(report, report.root / repr(specialist), parsed=(data, specialist.instructions))
    check = None
    if specialist.output not in (None, str):
        if "response_schema" in data:
            source.error("value_invalid", ("output",), "give this or response_schema, not both")
        try:
            adapter: TypeAdapter[Any] = TypeAdapter(specialist.output)
            data["response_schema"] = signatures.schema_of(adapter.json_schema())
            check = partial(_mismatches, adapter)
        except PydanticUserError as error:
            source.error("value_invalid", ("output",), str(error).partition(". ")[0])
    tools = Tools(report)
    for function in specialist.tools:
        if not isinstance(function, str):
            tools.offer(source.path, function)
    return replace(
        draft_of(source, AgentFileKeys, {}), tools=tuple(tools.chat.values()), check=check
    )


def _mismatches(adapter: TypeAdapter[Any], data: Any) -> list[Problem]:
    """A type's own validators can ask for more than its JSON Schema says."""
    try:
        adapter.validate_json(encode(data))
    except ValidationError as error:
        found = error.errors()[:MOST_MISMATCHES]
        return [Problem(Code.OUTPUT_INVALID, place("reply", e["loc"]), e["msg"]) for e in found]
    return []
