"""What an answer to an approval means. A yes or a no is said; a schema's fields are only data."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

from fanfold.errors import Problem
from fanfold.policy.plan import ApprovalTask, CallTask, Schema, Task
from fanfold.policy.portable import ROOT_KEYS, with_named_refs
from fanfold.policy.references import reachable
from fanfold.policy.schema_parts import Parts, with_boolean
from fanfold.policy.schemas import mismatches
from fanfold.policy.templates import whole

APPROVED = "approved"
YES_OR_NO: Schema = {
    "type": "object",
    "properties": {APPROVED: {"type": "boolean"}, "comment": {"type": "string"}},
    "required": [APPROVED],
    "additionalProperties": False,
}

_CODE = "response_invalid"
_UNSAID = Problem(
    _CODE,
    f"response.{APPROVED}",
    'must be true or false; to approve, answer an object with "approved": true, and to refuse, '
    "answer false",
)

Dependants = Mapping[str, list[Task]]
"""For each task of a plan, those that wait directly for it."""

Form = Literal["fields", "conditions", "boolean", "value"]
"""How a yes is given.

- `fields`: as `"approved": true`, beside the schema's fields.
- `conditions`: it need not be, since each task that waits, and each later call, has a `when` that
  reads the answer.
- `boolean`: as `true`, since the schema asks for nothing else.
- `value`: as `{"approved": true, "value": ...}`, since the schema has no room for `approved`. Such
  a plan is refused, but a stored run may have one, and a trial may cut the conditions off.
"""


def approves(answer: Any) -> bool:
    return answer is True or (isinstance(answer, dict) and answer.get(APPROVED) is True)


def refuses(answer: Any) -> bool:
    return answer is False or (isinstance(answer, dict) and answer.get(APPROVED) is False)


@dataclass(frozen=True, slots=True)
class Approval:
    """An approval task, as the rest of its plan makes it."""

    own_schema: Schema
    form: Form

    @classmethod
    def of(cls, task: ApprovalTask, dependants: Dependants) -> Self:
        if not (schema := task.response_schema):
            return cls(YES_OR_NO, "fields")
        parts = Parts(schema)
        if _conditions_decide(task, dependants, parts):
            return cls(schema, "conditions")
        if parts.kinds == {"boolean"}:
            return cls(schema, "boolean")
        has_room = parts.kinds <= {"object"} and parts.field(APPROVED).kinds <= {"boolean"}
        return cls(schema, "fields" if has_room else "value")

    @property
    def response_schema(self) -> Schema:
        """What the person is asked for."""
        match self.form:
            case "conditions":
                return self.own_schema
            case "fields":
                return with_boolean(self.own_schema, APPROVED)
            case "boolean":
                return with_boolean({"additionalProperties": False}, APPROVED)
            case "value":
                return with_boolean(_as_field(self.own_schema, "value"), APPROVED)

    @property
    def to_refuse(self) -> str:
        """The default schema needs no explaining."""
        if self.form == "conditions":
            return "To refuse, answer false. After any other answer, the plan's conditions decide."
        if self.own_schema is YES_OR_NO:
            return ""
        return 'To refuse, answer false. With "approved": true, the run goes on.'

    def problems(self, answer: Any) -> list[Problem]:
        """Why the answer cannot be taken. A refusal always can."""
        if refuses(answer) or (self.form == "boolean" and answer is True):
            return []
        is_said = isinstance(answer, dict) and answer.get(APPROVED) is True
        if self.form != "conditions" and not is_said:
            return [_UNSAID]
        if self.form in ("boolean", "value"):
            return mismatches(answer, self.response_schema, _CODE, "response")
        if isinstance(answer, dict) and APPROVED not in Parts(self.own_schema).names:
            if APPROVED in answer and not is_said:
                return [_UNSAID]
            answer = {name: value for name, value in answer.items() if name != APPROVED}
        return mismatches(answer, self.own_schema, _CODE, "response")

    def result(self, answer: Any) -> Any:
        """The task's result, from an answer that has no problems and does not refuse."""
        if self.form == "boolean":
            return True
        return answer["value"] if self.form == "value" else answer


def _conditions_decide(approval: ApprovalTask, dependants: Dependants, parts: Parts) -> bool:
    """A task after a skipped one still runs, so a later call needs a condition of its own.

    A specialist counts, because its tools may act.
    """
    if not (waiting := dependants[approval.id]):
        return False
    reached = reachable({approval.id}, lambda name: {task.id for task in dependants[name]})
    later = {task.id: task for name in reached for task in dependants[name]}

    def is_held_back(task: Task) -> bool:
        items = whole(getattr(task, "for_each", None))
        has_no_items = items and items.root in later and is_held_back(later[items.root])
        return bool(has_no_items) or _decides_by(task, approval, parts)

    calls = (task for task in later.values() if isinstance(task, CallTask))
    return all(map(is_held_back, (*waiting, *calls)))


def _decides_by(task: Task, approval: ApprovalTask, parts: Parts) -> bool:
    when = getattr(task, "when", None)
    if not (when and (reference := whole(when.ref)) and reference.root == approval.id):
        return False
    # A condition on an `approved` that the schema lacks needs the person to say it.
    return reference.path != (APPROVED,) or APPROVED in parts.names


def _as_field(schema: Schema, name: str) -> Schema:
    schema = with_named_refs(schema)
    root = {key: schema[key] for key in ROOT_KEYS if key in schema}
    inner = {key: value for key, value in schema.items() if key not in root}
    return root | {"properties": {name: inner}, "required": [name], "additionalProperties": False}
