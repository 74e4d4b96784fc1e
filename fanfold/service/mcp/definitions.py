"""What a client is told about each tool."""

from dataclasses import dataclass
from functools import cached_property

from fanfold.policy.plan import AgentTask, Schema
from fanfold.policy.portable import ROOT_KEYS, portable, with_named_refs
from fanfold.policy.rounds import unroll
from fanfold.service.workflows import NamedWorkflow
from fanfold.specialists.catalog import Agent
from fanfold.values import as_text

SESSION_PATTERN = "^mcp-[0-9a-f]{32}$"
TRIAL = "trial_items"
_TRIAL = {
    "type": "integer",
    "minimum": 1,
    "description": "Only try so many items, change nothing, and project the whole run's cost.",
}


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    parameters: Schema
    """What the tool accepts, which is always an object."""

    @cached_property
    def input_schema(self) -> Schema:
        """The parameters as they are listed."""
        return portable(self.parameters)


def _arguments(required: Schema, **optional: Schema) -> Schema:
    return {
        "type": "object",
        "properties": required | optional,
        "required": list(required),
        "additionalProperties": False,
    }


def _text(description: str) -> Schema:
    return {"type": "string", "description": description}


def takes_object(workflow: NamedWorkflow) -> bool:
    """Whether the tool's arguments are the input. Otherwise the input is the argument `input`."""
    schema = workflow.input_schema or {}
    return bool(schema.get("type", "properties" in schema and "object") == "object")


def workflow_tool(workflow: NamedWorkflow) -> Tool:
    description = workflow.description or f"Run the {workflow.name} workflow"
    if not (schema := workflow.input_schema):
        schema = _arguments({"input": _text(_input_hint(workflow))})
    elif takes_object(workflow):
        schema = schema | {"type": "object"}
    else:
        schema = with_named_refs(schema)
        root = {key: schema[key] for key in ROOT_KEYS if key in schema}
        inner = {key: value for key, value in schema.items() if key not in root}
        schema = _arguments({"input": inner}) | root
    if offers_trial(workflow):
        schema = schema | {"properties": schema.get("properties", {}) | {TRIAL: _TRIAL}}
    return Tool(workflow.name, description, schema)


def offers_trial(workflow: NamedWorkflow) -> bool:
    """Only a plan that maps a specialist has anything to try. The input's own names come first."""
    tasks = unroll(workflow.plan).tasks
    maps = (t for t in tasks if isinstance(t, AgentTask) and (t.for_each or t.reduce))
    return any(maps) and TRIAL not in (workflow.input_schema or {}).get("properties", {})


def _input_hint(workflow: NamedWorkflow) -> str:
    if workflow.framework and str not in (kinds := workflow.framework.sample.input_types):
        from fanfold.orchestration.python_workflows.conversion import schema_of

        if schema := schema_of(kinds[0]):
            return f"The workflow's input, as JSON text that fits {as_text(schema)}"
    return "The workflow's input."


def agent_tool(agent: Agent) -> Tool:
    session = _text("From an earlier reply, to go on with that conversation.")
    arguments = _arguments(
        {"prompt": _text("What to ask.") | {"minLength": 1}},
        session_id=session | {"pattern": SESSION_PATTERN},
    )
    return Tool(agent.slug, agent.description, arguments)


_RUN = {"workflow_id": _text("From the reply of the tool that started the run.")}

STATUS = Tool(
    "get_workflow_status",
    "Get a run's result, or whether it is still running or waiting for an answer.",
    _arguments(
        _RUN,
        wait_seconds={
            "type": "number",
            "minimum": 0,
            "description": "Wait up to this long for the run to end or ask. The default is 0.",
        },
    ),
)
RESPOND = Tool(
    "respond_to_workflow",
    "Answer one of a waiting run's pending requests, if its workflow lets you. An answer is final.",
    _arguments(
        _RUN
        | {
            "request_id": _text("From the run's `pending`."),
            "response": {
                "description": (
                    "A value that fits the request's `response_schema`. At an approval, "
                    '"approved": true lets the run go on, and false refuses.'
                ),
                "anyOf": [
                    {"type": kind}
                    for kind in ("object", "string", "boolean", "number", "array", "null")
                ],
            },
        }
    ),
)
CANCEL = Tool("cancel_workflow", "Stop a run. What it has finished is kept.", _arguments(_RUN))
