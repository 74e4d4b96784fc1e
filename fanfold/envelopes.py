"""A specialist's result is an envelope: `{agent, text}`, with `data` under a schema."""

from typing import Any

ENVELOPED = ("sub_agent", "earlier_answers")
"""The types of the tasks whose results are envelopes."""


def answer_of(task_type: str, result: Any) -> Any:
    """A specialist's data, or else its text. Any other result is its own answer."""
    if task_type not in ENVELOPED or not isinstance(result, dict):
        return result
    return result["data"] if "data" in result else result.get("text", result)
