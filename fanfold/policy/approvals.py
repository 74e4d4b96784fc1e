"""What an answer to an approval means. A schema shapes a yes; it cannot rule out a no."""

from typing import Any

YES_OR_NO: dict[str, Any] = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "comment": {"type": "string"}},
    "required": ["approved"],
    "additionalProperties": False,
}

HOW_TO_REFUSE = "To refuse, answer false. Any other answer lets the run go on."


def refuses(answer: Any) -> bool:
    return answer is False or (isinstance(answer, dict) and answer.get("approved") is False)
