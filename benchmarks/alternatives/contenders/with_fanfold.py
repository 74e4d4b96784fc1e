"""Fanfold from the command line, with its default settings. This is its app folder."""

import json

from .job import MAP, MODEL, REDUCE, Refund, Total

COMMAND = ["fanfold", "run", "plan.json", "--input", "tickets.json"]
COMMAND += ["--output", "refunds=refunds.json", "--output", "total=total.json"]
HOSTED = {"provider": "azure_openai", "api": "chat"}
"""On a server that it does not know, Fanfold would also write the schema into the instructions."""
TOOL = """
from fanfold import tool
from job import look_up

look_up = tool(look_up)
"""


def agent(name, **keys):
    return f"---\n{json.dumps({'name': name, 'description': name, **keys})}\n---\n"


def task(id, agent, text, schema, **over):
    keys = {"id": id, "type": "sub_agent", "agent": agent, "task": text}
    return keys | over | {"response_schema": schema.model_json_schema()}


def files(tools):
    review = MAP.format(id="${item.id}", text="${item.text}")
    tasks = [
        task("refunds", "reviewer", review, Refund, for_each="${input}"),
        task("total", "adder", REDUCE + "${items}", Total, reduce="${refunds.result}"),
    ]
    grant = {"enabled": True, "subagents": [{"agent": "reviewer"}, {"agent": "adder"}]}
    return {
        "agents.config.yaml": json.dumps({"model": MODEL, "models": {MODEL: HOSTED}}),
        "main.agent.md": agent("Owner", workflows=grant),
        "reviewer.agent.md": agent("Reviewer"),
        "adder.agent.md": agent("Adder", tools=False),
        "plan.json": json.dumps({"tasks": tasks}),
    } | ({"tools/orders.py": TOOL} if tools else {})
