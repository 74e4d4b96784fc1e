"""How a policy is told to the coordinator's model: in its prompt, and as a tool's schema."""

from functools import cache
from typing import Any

from fanfold.policy.owner import OwnerPolicy
from fanfold.policy.plan import KINDS, Schema
from fanfold.policy.portable import portable
from fanfold.values import as_text

_RULES = """\
# Workflows

For work that fans out, waits or must survive a restart, call start_workflow with a plan. It \
returns at once and the run goes on without you. If it reports problems, fix them all and call it \
again.

- A task starts as soon as the tasks that it refers to are done; depends_on adds order.
- ${input} is the run's input, and ${ID.result} a task's result. Follow fields and positions with \
dots: ${input.rows.0.name}, or ${item["a.b"]}. $${ writes a literal ${.
- A specialist sees only its task. Its answer is ${ID.result.text}, and under a response_schema \
also ${ID.result.data}. Give labels an enum.
- Never copy items into the plan. Map with "for_each": "${input}" and ${item.field}. The result \
has an entry for each item: a later task reads ${item.result.data.x}, and the row that it began \
as at ${item.source.id}. So never have a model repeat an id.
- Merge an array of any length with "reduce": "${ID.result}" and ${items} in the task. ${items} \
has only the answers, unless "each" says more: "${item.source.id}: ${item.result.text}". With \
"group_by": "${item.source.team}" there is one merge for each ${group}; a later reduce over those \
reads ${item.group} and ${item.result.text}.
- Cut long texts first: {"type": "split", "from": "${input}", "field": "text", "tokens": 4000} \
takes a text or an array of objects, and gives each object again for each piece, with part, parts \
and line (its first). To sum a text up, reduce its pieces directly.
- If rows have a file, "files": ["${item.file}"] shows the specialist that image or those pages.
- "when": {"ref": "${item.result.data.score}", "operator": "at_least", "value": 7} skips a task, \
or an item of a map.
- One failure fails the run. Where a partial result is useful, set \
"execution": {"continue_on_error": true}; later specialists are told what is missing.
- An approval task asks a person; make whatever needs their consent depend on it. It has a yes and \
a no already, so give it a response_schema only for data that a later task names.
- "votes": 3 asks until most agree on the schema's enums and booleans; result.votes.for < \
result.votes.asked where they differed. "review": {"agent": "A", "task": "Is it polite?"} \
redoes an answer until A passes it. The item fails without a majority or a pass. Each multiplies \
the calls, so use them only when asked for such care.
- To find labels and then count them, reduce to a list of names, and map with \
{"enum": "${ID.result.data.names}"} in the schema.
- {"type": "repeat", "max_rounds": 5, "until": {like when}, "tasks": [...]} runs its tasks in \
rounds. In them, ${rounds} lists the last task's result from each earlier round. Its result lists \
them all, and is all that later tasks can read of it.
- A map sees one item at a time. To compare items, score each and rank the scores, or reduce them.
- The user can download any task's result as Excel, CSV or a document, so add no task to \
format one."""
_QUERIES = """
- Label with a model; count, filter, rank, join and de-duplicate with a query, which is exact and \
free: {"type": "query", "from": {"r": "${ID.result}"}, "sql": "SELECT result.data.x AS x, \
count(*) AS n FROM r GROUP BY 1 ORDER BY 2 DESC"}. It is one DuckDB SELECT, with no references in \
it. A map's table has its completed entries as index, source and result; another array's \
has its objects' fields, or else value. \
Flatten with "FROM r, unnest(result.data.xs) AS t(x)". Cast text before \
you compare or add it as a number or date. The result is an array of plain rows, to map or reduce \
with ${item.x}."""

_SAMPLE = {
    "type": "integer",
    "minimum": 1,
    "description": "Makes it a trial on this many items, which projects the whole run's cost.",
}
IN_CHAT = """\
Once a run has started, tell the user and end your turn. Do not poll: a <workflow-notification> \
message will tell you when it stops. Only the operator can raise a budget, and only a person can \
answer an approval.
Asked what a job will cost, or to see some answers first, start its whole plan with "sample". If \
the user then agrees, start the plan in the trial's status unchanged, without it.
Never buy an earlier run's answers again. To build on them, call get_workflow_status, and use the \
task's ${runs.ID.TASK.result} as you would a task's result in the same plan."""


def guidance(policy: OwnerPolicy) -> str:
    budget = policy.budget
    agents = [
        f"- {slug}: {grant.hint}"
        + (f" Its data: {as_text(grant.response_schema)}" if grant.response_schema else "")
        for slug, grant in policy.agents.items()
    ]
    tools = [f"- {name}: {grant.description}" for name, grant in policy.tools.items()]
    return "\n\n".join(
        [
            _RULES + _QUERIES * policy.queries,
            "Specialists for sub_agent tasks:\n" + ("\n".join(agents) or "none"),
            "Tools for tool tasks:\n" + ("\n".join(tools) or "none"),
            f"A run has at most {budget.max_nodes} nodes, items included, runs "
            f"{budget.max_parallelism} at a time, and waits at most {budget.max_wait}.",
        ]
    )


def plan_schema(policy: OwnerPolicy, *, with_trials: bool = False) -> Schema:
    """The parameters of `start_workflow`: the grammar, narrowed to what is granted."""
    kinds = [_kind(name) for name in KINDS if name not in ("sub_agent", "tool", "query")]
    if policy.queries:
        kinds.insert(0, _kind("query"))
    for name, grant in policy.tools.items():
        tool = _kind("tool")
        tool["properties"]["tool"] = {"type": "string", "enum": [name]}
        tool["properties"]["args"] = _templated(_inline(grant.parameters or {"type": "object"}))
        kinds.insert(0, tool)
    if policy.agents:
        agent = _kind("sub_agent")
        slugs = {"type": "string", "enum": list(policy.agents)}
        agent["properties"]["agent"] = slugs
        for name in ("combine", "review"):
            agent["properties"][name]["properties"]["agent"] = slugs
        kinds.insert(0, agent)
    _describe_once(kinds)
    tasks = {
        "type": "array",
        "minItems": 1,
        "maxItems": policy.budget.max_nodes,
        "items": {"anyOf": kinds},
    }
    fields = {"tasks": tasks} | ({"sample": _SAMPLE} if with_trials else {})
    return portable({"type": "object", "properties": fields, "required": ["tasks"]})


def _describe_once(kinds: list[Schema]) -> None:
    """Every turn pays for the schema, so only the first kind spells out what others have too."""
    seen = set()
    for properties in (kind["properties"] for kind in kinds):
        for name in (each for each in ("when", "until", "execution") if each in properties):
            if properties[name].get("type") != "object":
                continue  # A wait's `until` is a time.
            if (part := "when" if name == "until" else name) in seen:
                properties[name] = {"type": "object"}
            seen.add(part)


def _kind(name: str) -> Schema:
    return _inline(_grammar(name))  # A copy, which the caller narrows.


@cache  # Pydantic takes milliseconds over it, and every turn of a chat needs it.
def _grammar(name: str) -> Schema:
    schema = KINDS[name].model_json_schema()
    if "tasks" in schema["properties"]:
        schema["properties"]["tasks"] = {"type": "array", "items": {"type": "object"}}
    return schema


def _templated(arguments: Schema) -> Schema:
    """Any argument may be a reference, which is a string whatever it stands for."""
    reference = {"type": "string", "description": "A reference."}
    properties = {
        name: schema if schema.get("type") == "string" else {"anyOf": [schema, reference]}
        for name, schema in arguments.get("properties", {}).items()
    }
    return arguments | {"properties": properties} if properties else arguments


def _inline(schema: Schema) -> Schema:
    """Without $defs, titles and nulls: each is paid for on every turn, or confuses a server."""
    definitions = schema.get("$defs", {})

    def visit(node: Any, inside: tuple[str, ...]) -> Any:
        if isinstance(node, list):
            return [visit(child, inside) for child in node]
        if not isinstance(node, dict):
            return node
        if isinstance(target := node.get("$ref"), str):
            name = target.rpartition("/")[2]
            return {} if name in inside else visit(definitions.get(name, {}), (*inside, name))
        match node.get("anyOf"):
            case [only, {"type": "null"}]:
                return visit({key: v for key, v in node.items() if key != "anyOf"} | only, inside)
        return {
            key: visit(value, inside)
            for key, value in node.items()
            # A field named `title` has a schema as its value, and stays.
            if key != "$defs" and value is not None and (key, type(value)) != ("title", str)
        }

    inlined: Schema = visit(schema, ())
    return inlined
