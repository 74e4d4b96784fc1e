"""Slips that would cost a paid stage, or give a wrong result with no failure to show for it."""

import pytest

from fanfold.policy.validation import validate
from tests.policy.test_validation import POLICY, problems
from tests.support import ask, call, plan

FIELDS = {
    "urgent": {"type": "boolean"},
    "team": {"enum": ["billing", "login"]},
    "tags": {"type": "array", "items": {"properties": {"name": {"type": "string"}}}},
}
SCHEMA = {"type": "object", "properties": FIELDS}
SORT = ask("sort", "x", for_each="${input}", response_schema=SCHEMA)
ONE = ask("one", "x", response_schema=SCHEMA)
APPROVAL = {"id": "ok", "type": "approval", "prompt": "Go?"}


def only(ref, value, over="${sort.result}", operator="equals"):
    return call("t", "echo", for_each=over, when={"ref": ref, "operator": operator, "value": value})


def merge(task="${items}", **more):
    return ask("t", task, reduce="${sort.result}", **more)


@pytest.mark.parametrize(
    ("task", "way_out"),
    [
        (only("${item.result.data.urgnt}", True), "did you mean 'urgent'"),
        (ask("t", "${one.result.data.tags.0.nme}"), "did you mean 'name'"),
        (ask("t", "${item.nme}", for_each="${one.result.data.tags}"), "did you mean 'name'"),
        (only("${item.result.data.urgent}", "yes"), "boolean"),
        (only("${item.result.data.team}", "Billing"), '"billing"'),
        (only("${item.vip}", True, "${input}"), 'write "TRUE"'),
        (only("${item.level}", 1, "${input}"), 'write "1"'),
        (ask("t", "${item.vip} ${index}", foreach="${input}"), "did you mean 'for_each'"),
        (ask("t", "x", when="${one.result.data.urgent}"), "ref, operator, value"),
        (ask("t", "x", execution={"timeout": 30}), "PT30S"),
        ({"id": "t", "agent": "analyst", "task": "x"}, "is required"),
        (only("${item.source.level}", 1), 'write "1"'),
        (only("${item.result.data.team}", ["login", "sales"], operator="in"), "never 'sales'"),
        (only("${item.result.data.team}", "login", operator="in"), "must be an array"),
        (only("${item.result.data.urgent}", 1, operator="at_least"), "has no order"),
        (only("${item.level}", "high", "${input}", "at_least"), "must be a number"),
        (only("${item.vip}", 1, "${input}", "at_least"), "in item 0"),
        (merge(each="${item.vip}"), "write ${item.source.vip}"),
        (merge(group_by="${item.data.team}"), "write ${item.result.data.team}"),
        (merge(group_by="team"), "must refer to the item"),
        (merge("${group} ${items}"), "group_by"),
        (merge("${item} ${items}"), "only in each and group_by"),
        (merge(for_each="${input}"), "use group_by"),
        (ask("t", "x", each="${item}"), "needs reduce"),
        (ask("t", "${item.user.name}", for_each="${input}"), 'write ${item["user.name"]}'),
        ({"id": "t", "type": "split", "from": "${input}", "field": "vp"}, "did you mean 'vip'"),
        ({"id": "t", "type": "split", "from": "${input}", "field": "line"}, "overwritten"),
        ({"id": "t", "type": "split", "from": "notes.txt"}, "one whole reference"),
        ({"id": "t", "type": "query", "from": "${input}", "sql": "FROM r"}, '{"r": '),
        ({"id": "t", "type": "query", "from": {"r": "a.csv"}, "sql": "FROM r"}, "names no file"),
        ({"id": "t", "from": {}, "sql": "SELECT 1"}, '"type": "query"'),
    ],
)
def test_a_slip_is_one_problem_with_its_way_out(task, way_out):
    [problem] = problems(
        SORT, ONE, task, input=[{"vip": "TRUE", "level": "1", "user.name": "a", "line": "x"}]
    )
    assert way_out in problem.message


@pytest.mark.parametrize(
    "wider",
    [
        {"additionalProperties": True},
        {"required": ["other"]},
        {"allOf": [{"properties": {"other": {}}}]},
        {"properties": {}},
    ],
    ids=str,
)
def test_a_schema_that_leaves_room_admits_other_fields(wider):
    first = SORT | {"response_schema": SCHEMA | wider}
    assert validate(plan(first, only("${item.result.data.other}", 1)), POLICY).tasks


def test_a_tool_that_would_not_wait_for_the_approval_is_refused():
    draft, approval = call("draft", "echo"), APPROVAL | {"prompt": "Send ${draft.result}?"}
    publish = call("publish", "echo", {"text": "${draft.result}"})
    [problem] = problems(draft, approval, publish)
    assert (problem.code, problem.path) == ("workflow_approval_unused", "tasks[1]")
    assert validate(plan(draft, approval, publish | {"depends_on": ["ok"]}), POLICY).tasks
    assert validate(plan(draft, approval, call("elsewhere", "echo")), POLICY).tasks
