"""Fanfold from the command line. This is its app folder, where all else is left at its default."""

import json

from benchmarks.alternatives.contenders.with_fanfold import agent

from .job import MODEL, PACK, SCHEMA

COMMAND = ["fanfold", "run", "plan.json", "--input", "messages.csv", "--output", "labels.json"]
MAX_NODES = 10_000
"""The default. Every other default budget allows these jobs."""


def command(settings):
    return [*COMMAND, "--json", *(["--economy"] if "economy" in settings else [])]


def files(prompt, rows, settings):
    task = {"id": "labels", "type": "sub_agent", "agent": "clerk", "for_each": "${input}"}
    task |= {"task": "${item.text}", "response_schema": SCHEMA}
    grant = {"enabled": True, "subagents": [{"agent": "clerk"}]}
    if rows >= MAX_NODES:
        grant["max_nodes"] = 2 * rows
    config = {"model": MODEL}
    if "batch" in settings:
        config["models"] = {MODEL: {"economy": "batch"}}
    return {
        "agents.config.yaml": json.dumps(config),
        "main.agent.md": agent("Owner", workflows=grant),
        "clerk.agent.md": agent("Clerk", **{"pack": PACK} if "pack" in settings else {}) + prompt,
        "plan.json": json.dumps({"tasks": [task]}),
    }
