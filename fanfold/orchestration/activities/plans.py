"""A stored run's plan, as its tasks are to run today, and its specialists, as they ran."""

from collections.abc import Iterable
from typing import Any

from msgspec import to_builtins
from msgspec.structs import astuple

from fanfold.logs import redact
from fanfold.orchestration.records import Run, Setting
from fanfold.orchestration.stores.protocols import Store, read_document
from fanfold.policy.expand import ExpandedPlan, expand
from fanfold.policy.plan import Plan
from fanfold.specialists.catalog import Agent, Catalog
from fanfold.specialists.runner import Runner
from fanfold.values import encode


async def read_plan(store: Store, run: Run, catalog: Catalog) -> ExpandedPlan:
    written = Plan.model_validate(await read_document(store.documents, run.id, "plan"))
    # An owner that has lost its policy is refused at each call, and not here.
    policy = catalog.policy_of(run.agent)
    return expand(written, policy.tools if policy else {})


def with_setting(runner: Runner, setting: Setting | None) -> Runner:
    is_usable = setting and setting.agent in runner.catalog.agents
    return runner.variant(*astuple(setting)) if setting and is_usable else runner


def specialists_document(catalog: Catalog, slugs: Iterable[str]) -> bytes:
    """All in them that can change an answer, so that two runs can be compared after an edit."""
    found = {slug: _outline(catalog.agents[slug]) for slug in slugs if slug in catalog.agents}
    return redact(encode(found).decode()).encode()


def _outline(agent: Agent) -> dict[str, Any]:
    return {
        "model": agent.model.name,
        **to_builtins(agent.configuration),
        "pack": agent.pack,
        "instructions": agent.instructions,
        "response_schema": agent.response_schema,
        "tools": {tool.name: [tool.description, tool.parameters] for tool in agent.tools},
        "skills": [skill.name for skill in agent.skills],
        "mcp": [server.name for server in agent.servers],
    }
