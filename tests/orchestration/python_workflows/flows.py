"""Apps with one agent-framework workflow, named `flow`."""

HEAD = """
import asyncio, pathlib
from dataclasses import dataclass
from typing import Never
from agent_framework import (
    Agent, Executor, WorkflowBuilder, WorkflowContext, WorkflowExecutor, executor, handler,
    response_handler, tool,
)
from pydantic import BaseModel, field_validator
from fanfold import WorkflowTerminalError, current_workflow_task_context

ROOT = pathlib.Path(__file__).parent.parent

def mark(step):
    with (ROOT / "steps").open("a") as file:
        file.write(step + "\\n")

def chain(*steps, name="flow"):
    builder = WorkflowBuilder(name=name, start_executor=steps[0])
    return (builder.add_chain(steps) if steps[1:] else builder).build()
"""


def flow(code, workflow, how=""):
    register = f"\ndef register(app):\n    app.add_workflow({workflow}, {how})\n"
    return {"workflows/flow.py": HEAD + code + register}


def steps(app):
    file = app.root / "steps"
    return file.read_text().split() if file.exists() else []


async def result(app, run):
    status = await app.wait(run)
    assert status["runtime_status"] == "Completed", status["error"]
    return status["output"]["results"]["flow"]


async def asked(app, run):
    await app.settle(run, asked=True)
    return await app.pending(run)


def agents(model):
    """Code in which `agent(name)` builds an agent on a client of its own."""
    return f"""
from agent_framework.openai import OpenAIChatCompletionClient

def client(model="m"):
    return OpenAIChatCompletionClient(model=model, api_key="scripted", base_url="{model.url}")

def agent(name, **how):
    return Agent(client=client(), name=name, instructions=name, **how)
"""
