from datetime import UTC, datetime

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fanfold import Invalid
from fanfold.policy.expand import expand
from fanfold.policy.guidance import guidance, plan_schema
from fanfold.policy.owner import AgentGrant, OwnerPolicy, ToolGrant, WorkflowLimits
from fanfold.policy.plan import Retry
from fanfold.policy.validation import validate
from tests.support import ask, call, plan

SAVE = {
    "type": "object",
    "properties": {"title": {"type": "string"}, "copies": {"type": "integer"}},
    "required": ["title"],
}
POLICY = OwnerPolicy(
    "main",
    {"analyst": AgentGrant("Reviews one pull request.")},
    {
        "echo": ToolGrant("Echoes."),
        "save": ToolGrant("Saves.", SAVE, "PT5S", Retry(max_attempts=2)),
    },
    WorkflowLimits(max_nodes=100),
)
INPUT = {"rows": [{"url": "a"}], "name": "n"}
EACH = ask("each", "${item.url}", for_each="${input.rows}")


def problems(*tasks, input=INPUT):
    with pytest.raises(Invalid) as refusal:
        validate(plan(*tasks), POLICY, input, datetime(2027, 1, 1, tzinfo=UTC))
    return refusal.value.problems


@pytest.mark.parametrize(
    ("task", "code", "path", "way_out"),
    [
        (ask("t", "x", "analist"), "agent_not_granted", "agent", "'analyst'"),
        (call("t", "ehco"), "tool_not_granted", "tool", "'echo'"),
        (call("t", "save"), "task_arguments_invalid", "args", "'title'"),
        (
            call("t", "save", {"title": "${input.name}", "copies": "two"}),
            "task_arguments_invalid",
            "args.copies",
            "integer",
        ),
        (call("item", "echo"), "task_id_reserved", "id", "another"),
        (call("each", "echo"), "task_id_duplicate", "id", "tasks[0]"),
        (call("t\n", "echo"), "task_invalid", "id", "letters"),
        (call("t", "echo", depends_on=["eahc"]), "dependency_unknown", "depends_on[0]", "'each'"),
        (call("t", "echo", depend_on=[]), "task_invalid", "depend_on", "'depends_on'"),
        ({"id": "t", "agent": "analyst", "task": "x"}, "task_invalid", "type", "sub_agent"),
        ({"id": "t", "type": "graph", "workflow": "w"}, "task_invalid", "type", "available"),
        (ask("t", "${each}"), "reference_invalid", "task", "${TASK.result"),
        (ask("t", "${input.nmae}"), "reference_unresolved", "task", "'name'"),
        (ask("t", "${item}"), "reference_unresolved", "task", "for_each"),
        (ask("t", "${each.result.text}"), "reference_unresolved", "task", "is an array"),
        (
            ask("t", "${each.result.0.result.data}"),
            "reference_unresolved",
            "task",
            "response_schema",
        ),
        (
            ask("t", "${item.uri}", for_each="${input.rows}"),
            "reference_unresolved",
            "task",
            "'url'",
        ),
        (
            ask("t", "${item.text}", for_each="${each.result}"),
            "reference_unresolved",
            "task",
            "write ${item.result.text}",
        ),
        (ask("t", "x", for_each="${input.name}"), "iteration_not_array", "for_each", "a string"),
        (ask("t", "x", reduce="${each.result}"), "task_invalid", "task", "${items}"),
        (
            ask("t", "x", response_schema={"type": "objet"}),
            "schema_invalid",
            "response_schema",
            "schema.type",
        ),
        (
            ask("t", "x", response_schema={"$ref": "http://example.invalid/s"}),
            "schema_invalid",
            "response_schema",
            "own $defs",
        ),
        (
            ask("t", "x", when={"ref": "x", "operator": "equals", "value": 1}),
            "condition_invalid",
            "when.ref",
            "whole reference",
        ),
        (
            ask("t", "x", execution={"timeout": "PT11M"}),
            "execution_policy_invalid",
            "execution.timeout",
            "PT10M",
        ),
        (
            ask("t", "x", execution={"min_success": 0.5}),
            "execution_policy_invalid",
            "execution.min_success",
            "continue_on_error",
        ),
        (
            ask("t", "x", execution={"retry": {"max_attempts": 6}}),
            "retry_policy_invalid",
            "execution.retry.max_attempts",
            "5",
        ),
        ({"id": "t", "type": "wait", "duration": "P1M"}, "task_invalid", "duration", "PT5M"),
        ({"id": "t", "type": "wait", "duration": "P2D"}, "wait_too_long", "duration", "max_wait"),
        (
            {"id": "t", "type": "wait", "until": "2028-01-01T00:00:00Z"},
            "wait_too_long",
            "until",
            "max_wait",
        ),
        (
            {"id": "t", "type": "wait", "until": "2027-01-01T01:00:00"},
            "task_invalid",
            "until",
            "timezone",
        ),
        (
            {"id": "t", "type": "approval", "prompt": "?", "for_each": []},
            "task_invalid",
            "for_each",
            "not a field",
        ),
    ],
)
def test_a_problem_has_a_code_a_path_and_a_way_out(task, code, path, way_out):
    [problem] = problems(EACH, task)
    assert (problem.code, problem.path) == (f"workflow_{code}", f"tasks[1].{path}")
    assert way_out in problem.message


def test_all_problems_come_at_once_even_within_one_task():
    found = problems(
        ask("a", "${b.result} ${nowhere.result}", "stranger", timout=3),
        call("b", "echo", {"x": "${a.result}"}),
    )
    assert [problem.code.removeprefix("workflow_") for problem in found] == [
        "task_invalid",
        "agent_not_granted",
        "reference_unresolved",
        "dependency_cycle",
    ]


def test_a_plan_that_needs_an_input_says_so():
    assert "this run has none" in problems(EACH, input=None)[0].message


def test_a_tools_own_policy_beats_the_plans():
    task = call(
        "t", "save", {"title": "x"}, execution={"timeout": "PT1S", "continue_on_error": True}
    )
    execution = expand(validate(plan(task), POLICY), POLICY.tools).tasks[0].execution
    assert (execution.timeout, execution.retry.max_attempts) == ("PT5S", 2)
    assert execution.continue_on_error


def test_a_written_plan_reads_back_the_same():
    null = {"ref": "${input.name}", "operator": "equals", "value": None}
    checked = validate(
        plan(EACH, {"id": "t", "tool": "echo", "args": {"a": None}, "when": null}), POLICY
    )
    assert validate(checked.written(), POLICY) == checked


def test_oversized_plans_are_refused():
    nested = []
    for _ in range(5000):
        nested = [nested]
    assert problems(call("t", "echo", {"a": nested}))[0].code == "plan_too_deep"
    assert problems(ask("t", "x" * 9_000_000))[0].code == "plan_too_large"
    assert "max_nodes" in problems(*(call(f"t{i}", "echo") for i in range(101)))[0].message
    chain = (
        call(f"m{i}", "echo", for_each=f"${{m{i - 1}.result}}" if i else []) for i in range(51)
    )
    assert "50 maps" in problems(*chain)[0].message


def test_guidance_and_schema_offer_what_validation_accepts():
    assert "analyst: Reviews one pull request." in guidance(POLICY)
    schema = jsonschema.Draft202012Validator(plan_schema(POLICY))
    assert schema.is_valid(plan(EACH, call("t", "save", {"title": "x", "copies": "${input.n}"})))
    assert not schema.is_valid(plan(ask("t", "x", "stranger")))
    assert not schema.is_valid(plan(call("t", "save", {})))


def test_a_policy_cannot_be_changed():
    with pytest.raises(TypeError):
        POLICY.agents["stranger"] = AgentGrant("")


WORDS = (
    "id type agent task tool args for_each reduce combine when ref operator value execution retry "
    "timeout backoff max_attempts depends_on duration until prompt response_schema $ref sub_agent "
    "wait approval analyst save equals t PT1S ${ ${t.result} ${item.a} ${input.rows} ${items} "
    "query split from sql field tokens each group_by in at_least ${group} ${item.source.url}"
)
words = st.sampled_from(WORDS.split())
values = st.recursive(
    words | st.none() | st.booleans() | st.integers(-1, 9),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(words, inner, max_size=3),
    max_leaves=5,
)
sound = st.sampled_from(
    [EACH, call("t", "save"), ask("t", "${items}", reduce="${each.result}")]
    + [{"id": "t", "type": type} for type in ("wait", "approval", "query", "split")]
)


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.builds(dict.__or__, sound, st.dictionaries(words, values, max_size=3)), max_size=3)
)
def test_any_json_is_a_plan_or_is_refused_with_reasons(tasks):
    try:
        checked = validate(plan(*tasks), POLICY, INPUT, datetime.now(UTC))
    except Invalid as refusal:
        assert refusal.problems
    else:
        assert validate(checked.written(), POLICY) == checked
