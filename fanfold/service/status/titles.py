"""The few words by which a list of runs tells one from another. They are stored with the run."""

from typing import Any

from fanfold.policy.plan import Plan
from fanfold.values import encode
from fanfold.wording import counted, one_line

TITLE_CHARACTERS = 100
INPUT_CHARACTERS = 160
TRIAL = "Trial: "


def for_plan(plan: Plan, title: str | None) -> str:
    """Without a title of its own, a run is called after its tasks."""
    steps = " → ".join(task.id for task in plan.tasks[:TITLE_CHARACTERS])
    return one_line(title or "", TITLE_CHARACTERS) or one_line(steps, TITLE_CHARACTERS)


def for_file(name: str | None) -> str | None:
    return one_line(name or "", INPUT_CHARACTERS) or None


def for_input(input: Any) -> str | None:
    """Such as `600 items: 17 · I cannot sign in`."""
    if input is None:
        return None
    if not isinstance(input, list):
        return one_line(_words(input), INPUT_CHARACTERS)
    count = counted(len(input), "item")
    return one_line(f"{count}: {_words(input[0])}", INPUT_CHARACTERS) if input else count


def _words(value: Any) -> str:
    match value:
        case str():
            return value[: 2 * INPUT_CHARACTERS]
        case dict() if value:
            return " · ".join(map(_words, list(value.values())[:10]))
        case list():
            return f"[{len(value):,} items]"
    return encode(value).decode()
