"""What `check` finds: as data, and as lines for a person."""

from collections.abc import Iterator
from dataclasses import asdict
from graphlib import TopologicalSorter
from typing import Any

from fanfold.errors import Invalid, Problem
from fanfold.inputs import Omissions
from fanfold.orchestration.graph import graph_of
from fanfold.policy.expand import expand
from fanfold.policy.plan import AgentTask
from fanfold.policy.plan_shapes import UNSEEN
from fanfold.policy.rounds import as_written
from fanfold.service import backend
from fanfold.service.app import BaseApp
from fanfold.service.cli import views
from fanfold.service.cli.terminal import Part, Styled, columns
from fanfold.service.estimates.forecast import Calls, forecast, in_all
from fanfold.service.estimates.savings import advice
from fanfold.specialists.catalog import Agent
from fanfold.specialists.models import stand_in
from fanfold.values import decode
from fanfold.wording import counted, one_line

Survey = dict[str, Any]

_LISTED = ("tools", "skills", "servers", "delegates")
_TRIGGER_ARGS = ("route", "queue_name", "schedule", "path", "topic_name")
"""These identify a trigger. Its other arguments are not shown, since they may hold secrets."""


def of_app(app: BaseApp) -> Survey:
    backend.store_name(app.env)  # It refuses a mistake in the choice of store or engine.
    agents = app.catalog.agents
    lacks = [lack for agent in agents.values() for lack in agent.lacks]
    provider = None
    for model in {agent.model.alias: agent.model for agent in agents.values()}.values():
        try:
            name = stand_in.endpoint(model, app.env).provider
            provider = provider or name
        except Invalid as invalid:
            lacks[:0] = invalid.problems
    return {
        "app": str(app.root),
        "provider": provider,
        "agents": {slug: _agent(app, agent) for slug, agent in agents.items()},
        "workflows": {
            name: {"agent": each.owner, "mcp": each.metadata.mcp_tool_enabled}
            for name, each in app.workflows.items()
        },
        "notices": [asdict(notice) for notice in app.catalog.notices],
        "lacks": [asdict(lack) for lack in dict.fromkeys(lacks)],
    }


def _agent(app: BaseApp, agent: Agent) -> Survey:
    policy, trigger = agent.policy, agent.trigger
    return {
        "file": agent.file.relative_to(app.root).as_posix(),
        "model": agent.model.name,
        "timeout": agent.timeout,
        "pack": agent.pack,
        "tools": [tool.name for tool in agent.tools] + ["web_request"] * bool(agent.web_request),
        "skills": [skill.name for skill in agent.skills],
        "servers": [server.name for server in agent.servers],
        "delegates": list(agent.delegates),
        "grants": policy
        and {"agents": list(policy.agents), "tools": list(policy.tools), **dict(policy.budget)},
        "trigger": trigger
        and {"type": trigger.type}
        | {k: v for k, v in trigger.args.items() if k in _TRIGGER_ARGS}
        | ({"workflow": trigger.workflow} if trigger.workflow else {}),
        "endpoints": [
            name for name in ("chat_ui", "chat_api", "mcp") if getattr(agent.endpoints, name)
        ],
    }


async def of_plan(app: BaseApp, plan: Any, input: Any, agent: str | None) -> list[Survey]:
    """Its tasks, each after those that it waits for. Raises Invalid as `run` would."""
    omissions = Omissions()
    if input is not UNSEEN:
        body, omissions, _ = app.admitted(plan, input)
        input = decode(body)
    checked, policy = app.checked(plan, input, agent, await app.earlier_runs(plan, agent))
    expanded = expand(checked, policy.tools)
    found = {} if input is UNSEEN else await forecast(expanded, policy, input, omissions)
    savings = {
        task.id: list(advice(task, app.catalog.agents[task.agent], found[task.id].prompts))
        for task in expanded.tasks
        if isinstance(task, AgentTask) and task.id in found
    }
    graph = {vertex.id: vertex for vertex in graph_of(expanded, {})}
    order = TopologicalSorter({name: vertex.inputs for name, vertex in graph.items()})
    names = {task.id: as_written(task.id) if task.in_round else task.id for task in expanded.tasks}
    listed: dict[str, Survey] = {}
    for each in (graph[name] for name in order.static_order() if graph[name].type != "gate"):
        calls = found[each.id].calls if each.id in found else None
        if first_round := listed.get(names[each.id]):
            first_round["calls"] = calls and in_all([first_round["calls"], calls])
            continue
        listed[names[each.id]] = {
            "id": names[each.id],
            "does": views.role(each.shape, each.grouped, each.target or each.type),
            "after": [names[name] for name in each.needs if graph[name].type != "gate"],
            "items_of": each.source and names[each.source],
            "in_a_loop": bool(each.gate),
            "calls": calls,
            "savings": savings.get(each.id, []),
        }
    return list(listed.values())


def lines(found: Survey) -> views.Lines:
    """Whoever names a plan asks about that, so the agents and workflows are then left out."""
    agents, workflows = ({}, {}) if "plan" in found else (found["agents"], found["workflows"])
    for slug, agent in agents.items():
        yield [Styled(slug, "bold"), Styled(f"  {agent['file']}", "dim")]
        yield from columns([[Styled(name, "dim"), text] for name, text in _facts(agent)], "  ")
        yield []
    flows: list[list[Part]] = [
        [name, f"of {each['agent']}", "an MCP tool" if each["mcp"] else ""]
        for name, each in workflows.items()
    ]
    steps: list[list[Part]] = [
        [task["id"], task["does"], _calls(task["calls"]), Styled(_edges(task), "dim")]
        for task in found.get("plan", ())
    ]
    if calls := [task["calls"] for task in found.get("plan", ()) if task["calls"]]:
        steps.append([Styled("in all", "bold"), "", _calls(in_all(calls)), ""])
    savings: list[list[Part]] = [
        [task["id"], each] for task in found.get("plan", ()) for each in task["savings"]
    ]
    for title, rows in (
        (Styled("Workflows", "bold"), flows),
        (Styled("Notices", "bold"), _problems(found["notices"])),
        (Styled("This machine lacks", "yellow"), _problems(found["lacks"])),
        (Styled("Plan", "bold"), steps),
        (Styled("To pay less", "bold"), savings),
        (Styled("Models", "bold"), [_live(each) for each in found.get("live", ())]),
    ):
        if rows:
            yield [title]
            yield from columns(rows, "  ")
            yield []
    yield [Styled("The app and the plan are valid." if steps else "The app is valid.", "green")]
    if usage := found.get("live_usage"):
        yield [f"Trying the models took {views.spending(usage)}."]


def _live(check: Survey) -> list[Part]:
    colour = {"works": "green", "note": "yellow", "fails": "red"}[check["verdict"]]
    return [check["model"], check["check"], Styled(check["verdict"], colour), check["detail"]]


def _facts(agent: Survey) -> Iterator[tuple[str, str]]:
    yield "model", f"{agent['model']}, timeout {agent['timeout']:g} s"
    if agent["pack"] > 1:
        yield "pack", f"up to {agent['pack']} items a request"
    for name in _LISTED:
        yield name, ", ".join(agent[name]) or "none"
    if grants := agent["grants"]:
        yield "plans may ask", ", ".join(grants["agents"]) or "no specialist"
        yield "plans may call", ", ".join(grants["tools"]) or "no tool"
        budget = "{max_nodes:,} nodes, {max_parallelism:,} at a time, {max_tokens:,} tokens"
        budget += ", ${max_cost:g}" if grants["max_cost"] else ""
        yield "a run may use", budget.format_map(grants)
    if agent["trigger"]:
        yield "trigger", one_line(" ".join(map(str, agent["trigger"].values())))
    if agent["endpoints"]:
        yield "endpoints", ", ".join(agent["endpoints"])


def _calls(calls: Calls | None) -> str:
    if not calls:
        return ""
    least, most = calls["least"], calls["most"]
    if least == most:
        return counted(least, "call")
    if most is None:
        return f"{least:,} or more calls" if least else "calls not known beforehand"
    return f"{least:,} to {most:,} calls"


def _edges(task: Survey) -> str:
    flow = [f"each item of {task['items_of']}"] if task["items_of"] else []
    edges = f"<- {', '.join(inputs)}" if (inputs := [*flow, *task["after"]]) else ""
    return f"in each round {edges}" if task["in_a_loop"] else edges


def _problems(found: list[Survey]) -> list[list[Part]]:
    return [[str(Problem(**each))] for each in found]
