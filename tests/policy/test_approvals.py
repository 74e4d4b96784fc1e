"""Which answers an approval takes, and which plans with an approval are refused."""

import pytest
from jsonschema import Draft202012Validator

from fanfold.policy.approvals import Approval
from fanfold.policy.references import dependants
from fanfold.policy.validation import validate
from tests.policy.test_validation import POLICY, problems
from tests.support import ask, call, plan

TEXT, FLAG, CHOICE = {"type": "string"}, {"type": "boolean"}, {"enum": ["send", "do_not_send"]}
SEND = call("send", "echo", depends_on=["ok"])


def fields(**properties):
    closed = {"required": list(properties), "additionalProperties": False}
    return {"type": "object", "properties": properties, **closed}


def asking(schema):
    return {"id": "ok", "type": "approval", "prompt": "Send it?", "response_schema": schema}


def only_if(ref, id="send"):
    return call(id, "echo", when={"ref": ref, "operator": "equals", "value": "send"})


def approval(schema, *waiting):
    tasks = validate(plan(asking(schema), *waiting), POLICY).tasks
    return Approval.of(tasks[0], dependants(tasks))


NOTE = fields(note=TEXT)
ALSO_NESTED = NOTE | {"properties": {"note": TEXT, "reply": {"$ref": "#"}}}


@pytest.mark.parametrize(
    "schema",
    [
        NOTE,
        ALSO_NESTED,
        fields(note=TEXT, approved=FLAG | {"default": True}),
        {"$ref": "#/$defs/a", "$defs": {"a": {"$ref": "#/$defs/b"}, "b": NOTE}},
        {"$ref": "#anchor", "$defs": {"a": NOTE | {"$anchor": "anchor"}}},
        {"$ref": "#/$defs/a", "required": ["note"], "$defs": {"a": NOTE}},
        {"oneOf": [NOTE, fields(count={"type": "integer"})]},
        {"allOf": [{"properties": {"note": TEXT}}], "unevaluatedProperties": False},
        {"propertyNames": {"const": "note"}, "maxProperties": 1, "additionalProperties": TEXT},
    ],
)
def test_a_yes_is_said_beside_the_fields_and_the_shown_schema_agrees(schema):
    asked = approval(schema, SEND)
    shown = asked.response_schema
    assert (shown["required"][0], shown["properties"]["approved"]) == ("approved", FLAG)
    for answer, is_taken in [
        ({"approved": True, "note": "no"}, True),
        ({"note": "yes"}, False),
        ({"approved": "true", "note": ""}, False),
        ({"approved": 1, "note": ""}, False),
        ({"approved": True, "note": 1}, False),
        ({"approved": True, "note": "", "extra": ""}, False),
        (True, False),
    ]:
        assert (not asked.problems(answer)) == is_taken, answer
        assert Draft202012Validator(shown).is_valid(answer) == is_taken, answer
    assert asked.problems(False) == asked.problems({"approved": False, "note": 1}) == []


def test_a_value_nested_under_the_same_schema_needs_no_yes_of_its_own():
    asked = approval(ALSO_NESTED, SEND)
    answer = {"approved": True, "note": "", "reply": {"note": ""}}
    assert asked.problems(answer) == []
    assert Draft202012Validator(asked.response_schema).is_valid(answer)


def test_a_boolean_schema_is_the_yes_or_no_itself():
    asked = approval(FLAG, SEND)
    assert asked.response_schema["required"] == ["approved"]
    assert [not asked.problems(each) for each in (True, {"approved": True}, "true", {})] == [
        *(True, True),
        *(False, False),
    ]


DECIDED = only_if("${ok.result.decision}")


@pytest.mark.parametrize(
    ("waiting", "needs_yes"),
    [
        ([DECIDED], False),
        ([DECIDED, call("later", "echo", depends_on=["send"])], True),
        ([DECIDED, call("each", "echo", for_each="${send.result}")], False),
        ([DECIDED, ask("report", "Done.", depends_on=["send"])], True),
        ([DECIDED, call("other", "echo", depends_on=["ok"])], True),
        ([DECIDED, ask("tell", "${ok.result.decision}")], True),
        ([DECIDED, only_if("${input.mode}", "other") | {"depends_on": ["ok"]}], True),
        ([DECIDED, only_if("${ok.result.approved}", "other")], True),
    ],
)
def test_no_yes_is_needed_only_if_every_waiting_task_has_a_condition_on_the_answer(
    waiting, needs_yes
):
    asked = approval(fields(decision=CHOICE), *waiting)
    assert bool(asked.problems({"decision": "do_not_send"})) == needs_yes
    assert ("approved" in asked.response_schema["required"]) == needs_yes
    assert asked.problems({"decision": "send", "approved": True}) == []
    assert asked.problems({"decision": "send", "approved": "no"})


def test_an_approval_that_nothing_waits_for_needs_a_yes():
    assert approval(NOTE).problems({"note": "no"})


@pytest.mark.parametrize(
    ("schema", "ref", "way_out"),
    [
        (TEXT, "${ok.result}", "make it a field of an object"),
        (CHOICE, "${ok.result}", "make it a field of an object"),
        ({"anyOf": [NOTE, TEXT]}, "${ok.result}", "make it a field of an object"),
        (fields(approved=CHOICE), "${ok.result.approved}", "rename that field"),
    ],
)
def test_a_schema_with_no_room_for_a_yes_needs_conditions(schema, ref, way_out):
    [problem] = problems(asking(schema), SEND)
    assert (problem.code, problem.path) == ("workflow_schema_invalid", "tasks[0].response_schema")
    assert way_out in problem.message
    assert approval(schema, only_if(ref)).response_schema == schema


@pytest.mark.parametrize(
    ("schema", "place"),
    [
        (fields(decision=CHOICE), "decision"),
        (fields(approve=FLAG), "approve"),
        (fields(go={"type": ["boolean", "null"]}), "go"),
        (fields(go={"oneOf": [{"const": "yes"}, {"const": "no"}]}), "go"),
        (fields(go={"anyOf": [CHOICE, {"type": "null"}]}), "go"),
        (fields(go={"$ref": "#/$defs/go"}) | {"$defs": {"go": CHOICE}}, "go"),
        (fields(mail=fields(approved=FLAG)), "mail.approved"),
        (fields(mails={"type": "array", "items": fields(go=FLAG)}), "mails"),
        (fields(people={"additionalProperties": CHOICE}), "people"),
        ({"oneOf": [fields(act={"const": "send"}), fields(act={"const": "drop"})]}, "act"),
        ({"allOf": [NOTE, fields(go=FLAG)]}, "go"),
        (fields(tree={"anyOf": [FLAG, {"items": {"$ref": "#/properties/tree"}}]}), "tree"),
    ],
)
def test_a_choice_that_no_task_reads_is_refused_until_one_does(schema, place):
    reference = f"${{ok.result.{place}}}"
    problem = problems(asking(schema), SEND)[0]
    assert problem.code == "workflow_approval_choice_unread"
    assert reference in problem.message and "`when`" in problem.message
    assert approval(schema, SEND | {"args": {"value": reference}})


def test_an_approved_that_is_not_a_boolean_is_a_choice_like_any_other():
    [problem] = problems(asking(fields(approved=CHOICE, to=TEXT)), only_if("${ok.result.to}"))
    assert "${ok.result.approved}" in problem.message


def test_a_field_with_one_possible_value_is_no_choice():
    assert approval(fields(sure=FLAG | {"const": True}, to={"enum": ["ann"]}), SEND)


def test_the_whole_answer_counts_as_read_only_if_every_waiting_tool_is_given_it():
    gate, whole = asking(fields(decision=CHOICE)), {"value": "${ok.result}"}
    assert validate(plan(gate, call("send", "echo", whole)), POLICY).tasks
    for waiting in (
        [ask("draft", "They said ${ok.result}"), SEND],
        [ask("draft", "They said ${ok.result}"), call("send", "echo", depends_on=["draft"])],
        [call("log", "echo", whole), SEND],
    ):
        assert [each.code for each in problems(gate, *waiting)] == [
            "workflow_approval_choice_unread"
        ]


def test_a_schema_that_doubles_at_every_level_is_refused_and_not_searched_for_ever():
    levels = {
        f"d{n}": fields(**{key: {"$ref": f"#/$defs/d{n + 1}"} for key in "ab"}) for n in range(40)
    }
    schema = {"$ref": "#/$defs/d0", "$defs": levels | {"d40": TEXT}}
    [problem] = problems(asking(schema), SEND)
    assert "too many parts" in problem.message
