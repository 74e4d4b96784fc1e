"""What an answer to an approval means. A schema shapes a yes; it cannot rule out a no."""

import re
from collections.abc import Iterable
from typing import Any

from fanfold import shapes

YES_OR_NO: dict[str, Any] = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "comment": {"type": "string"}},
    "required": ["approved"],
    "additionalProperties": False,
}

HOW_TO_REFUSE = "To refuse, answer false. Any other answer may let the run go on."

_NO = re.compile(r"no|(reject|refus|declin|den[iy]|disapprov|cancel|abort|stop)\w{0,3}", re.I)


def refuses(answer: Any) -> bool:
    return answer is False or (isinstance(answer, dict) and answer.get("approved") is False)


def chooses_no(answer: Any, schema: dict[str, Any], read: Iterable[tuple[str, ...]]) -> bool:
    """Whether it picks a choice such as "reject" that is not among the paths that tasks `read`.

    A plan that reads the choice decides for itself what follows.
    """
    shape, seen = shapes.of_schema(schema), {path[:1] for path in read}
    if not isinstance(answer, dict):
        return not seen and _is_no(answer, shape)
    if () in seen or answer.get("approved") is True:
        return False
    unread = (name for name in answer.keys() & shape.fields.keys() if (name,) not in seen)
    return any(_is_no(answer[name], shape.fields[name]) for name in unread)


def _is_no(value: Any, shape: shapes.Shape) -> bool:
    return isinstance(value, str) and value in shape.choices and bool(_NO.fullmatch(value))
