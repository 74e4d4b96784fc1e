"""Which answers to an approval with a schema of its own mean no."""

import pytest

from fanfold.policy.approvals import chooses_no

CHOICE = {"enum": ["go", "Rejected", "no"]}
FORM = {"properties": {"decision": CHOICE, "note": {"type": "string"}}}


@pytest.mark.parametrize(
    ("answer", "schema", "read", "refused"),
    [
        ("Rejected", CHOICE, [], True),
        ("go", CHOICE, [], False),
        ("no", CHOICE, [()], False),
        ({"decision": "no", "note": "Why?"}, FORM, [("note",)], True),
        ({"decision": "no"}, FORM, [("decision",)], False),
        ({"decision": "no"}, FORM, [()], False),
        ({"decision": "go", "note": "no"}, FORM, [], False),
        ({"decision": "no", "approved": True}, FORM, [], False),
    ],
)
def test_a_choice_that_says_no_refuses_unless_the_plan_reads_it(answer, schema, read, refused):
    assert chooses_no(answer, schema, read) is refused
