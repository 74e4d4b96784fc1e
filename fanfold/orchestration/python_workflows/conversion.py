"""Between JSON and the Python types that a workflow's executors take and give."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from agent_framework import AgentResponse, Content, Message, WorkflowEvent
from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from fanfold.errors import Invalid, Problem
from fanfold.policy.approvals import APPROVED, YES_OR_NO
from fanfold.policy.plan import Schema
from fanfold.policy.schemas import MOST_MISMATCHES, place
from fanfold.values import as_text, encode


def plain(value: Any) -> Any:
    """As JSON data. Raises ValueError if there is none."""
    return to_jsonable_python(value, fallback=_framework_value)


def _framework_value(value: object) -> Any:
    if isinstance(value, AgentResponse | Message):
        return value.text
    if isinstance(value, Content):
        return value.text if value.type == "text" else value.to_dict()
    raise ValueError(f"{type(value).__name__} is not JSON data")


def _typed(kind: Any, body: bytes | str, root: str) -> Any:
    try:
        return TypeAdapter(kind).validate_json(body)
    except PydanticUserError:
        raise Invalid(Problem(f"{root}_invalid", root, f"JSON cannot give a {kind}")) from None
    except ValidationError as error:
        found = error.errors()[:MOST_MISMATCHES]
        raise Invalid(
            *(Problem(f"{root}_invalid", place(root, each["loc"]), each["msg"]) for each in found)
        ) from None


def message_of(input: Any, kinds: Sequence[Any]) -> Any:
    """A run's input as one of the types that the first executor takes. Raises Invalid."""
    if input is None:
        raise Invalid(Problem("input_invalid", "input", "this workflow needs an input"))
    if isinstance(input, str) and str in kinds:
        return input
    # An MCP tool's `input` is a string, whatever it holds.
    bodies: list[bytes | str] = [encode(input), *([input] if isinstance(input, str) else [])]
    refusal = Invalid()
    for body in bodies:
        for kind in kinds:
            try:
                return _typed(kind, body, "input")
            except Invalid as invalid:
                refusal = invalid
    if str in kinds:
        return as_text(input)
    raise refusal


def schema_of(kind: Any) -> Schema | None:
    with suppress(PydanticUserError):
        return TypeAdapter(kind).json_schema()
    return None


def _wants_approval(request: WorkflowEvent[Any]) -> bool:
    return isinstance(request.data, Content) and request.data.type == "function_approval_request"


def question_of(request: WorkflowEvent[Any]) -> tuple[str, Schema]:
    """What to show a person, and what they may answer. Raises ValueError."""
    if _wants_approval(request):
        call = request.data.function_call
        return f"Call {call.name} with {as_text(call.parse_arguments())}?", YES_OR_NO
    kind = str if request.response_type is Content else request.response_type
    if (schema := schema_of(kind)) is None:
        raise ValueError(f"JSON cannot give a {kind}")
    return as_text(plain(request.data)), _closed(schema)


def _closed(schema: Schema) -> Schema:
    """A type drops unknown fields, so a misspelled no would leave a default of yes in its place."""
    if "properties" in schema:
        schema = {"additionalProperties": False} | schema
    if "$defs" in schema:
        schema = schema | {"$defs": {name: _closed(each) for name, each in schema["$defs"].items()}}
    return schema


def response_of(request: WorkflowEvent[Any], answer: Any) -> Any:
    """Raises Invalid: a type's own validators may refuse what its schema allows."""
    if _wants_approval(request):
        return request.data.to_function_approval_response(answer[APPROVED] is True)
    if request.response_type is Content:
        return answer
    return _typed(request.response_type, encode(answer), "response")
