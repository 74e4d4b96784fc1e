"""A specialist's result is an envelope: `{agent, text}`, with `data` under a schema."""

from typing import Any


def answer_of(task_type: str, result: Any) -> Any:
    """A specialist's data, or else its text. Any other result is its own answer."""
    if task_type != "sub_agent" or not isinstance(result, dict):
        return result
    return result["data"] if "data" in result else result.get("text", result)
