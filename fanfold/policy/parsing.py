"""From JSON to tasks, keeping as much of a faulty task as can still be checked."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from fanfold import limits
from fanfold.errors import Invalid, Problem, suggest
from fanfold.policy import plan as grammar
from fanfold.policy.plan import KINDS, Task
from fanfold.policy.schemas import place
from fanfold.values import admit, decode

_PARTS: dict[object, type[grammar.Frozen]] = {
    "when": grammar.Condition,
    "until": grammar.Condition,
    "combine": grammar.Combine,
    "review": grammar.Review,
    "execution": grammar.Execution,
    "retry": grammar.Retry,
    "backoff": grammar.Backoff,
}
_CODES: dict[object, str] = {
    "retry": "workflow_retry_policy_invalid",
    "execution": "workflow_execution_policy_invalid",
    "when": "workflow_condition_invalid",
}
_TELLING = {"agent": "sub_agent", "sql": "query"}
"""Fields that show which type a task was meant to have."""
_DURATIONS = ("timeout", "duration", "initial", "max")
# These stand in for absent or broken required fields, so that the rest is still checked.
PLACEHOLDER = "(unknown)"
_STAND_INS = {"id": "_", "max_rounds": 1} | dict.fromkeys(
    ("agent", "tool", "task", "prompt", "from", "sql"), PLACEHOLDER
)


@dataclass(slots=True)
class ParsedPlan:
    tasks: dict[str, Task] = field(default_factory=dict)
    """The tasks by their paths, such as `tasks[2]`."""
    ids: dict[str, str] = field(default_factory=dict)
    """Each id written, even by a task too broken to read, with its path."""
    problems: list[Problem] = field(default_factory=list)

    def report(self, problems: Iterable[Problem]) -> None:
        """Raises `Invalid` once there are too many to look for more."""
        for problem in problems:
            if len(self.problems) >= limits.PLAN_PROBLEMS:
                more = Problem("workflow_plan_invalid", "tasks", "has more problems than these")
                raise Invalid(*self.problems, more)
            self.problems.append(problem)


def read(raw: object) -> ParsedPlan:
    raw = decode(admit(raw, "plan", limits.PLAN_BYTES))
    if not (isinstance(raw, dict) and isinstance(raw.get("tasks"), list) and raw["tasks"]):
        message = 'a plan is {"tasks": [...]} with at least one task'
        raise Invalid(Problem("workflow_plan_invalid", "tasks", message))
    if len(raw["tasks"]) > limits.PLAN_TASKS:
        message = f"has {len(raw['tasks']):,} tasks, over {limits.PLAN_TASKS:,}; use for_each"
        raise Invalid(Problem("workflow_node_limit_exceeded", "tasks", message))

    draft = ParsedPlan()
    strays = sorted(raw.keys() - {"tasks"})
    draft.report(Problem("workflow_plan_invalid", key, "a plan has only 'tasks'") for key in strays)
    for position, entry in enumerate(raw["tasks"]):
        _read_task(entry, f"tasks[{position}]", draft)
    return draft


def _read_task(entry: Any, path: str, draft: ParsedPlan) -> None:
    if not isinstance(entry, dict):
        draft.report([Problem("workflow_task_invalid", path, "a task is an object")])
        return
    # Models write null for what they mean to leave out.
    fields = {key: value for key, value in entry.items() if value is not None}
    if isinstance(name := fields.get("id"), str) and draft.ids.setdefault(name, path) != path:
        message = f"{name!r} is already the id of {draft.ids[name]}; choose another"
        draft.report([Problem("workflow_task_id_duplicate", f"{path}.id", message)])

    written = str(fields.get("type", "tool"))
    telling = next((key for key in _TELLING if key in fields), None)
    if written not in KINDS or ("type" not in fields and telling):
        likely = telling and _TELLING[telling]
        message = f'write "type": "{likely}"' if likely else suggest(written, KINDS)
        fault = "is not valid here" if "type" in fields else f"is required beside {telling}"
        problem = Problem("workflow_task_invalid", f"{path}.type", f"{fault}; {message}")
        draft.report([problem])
        if not likely:
            return
        written = fields["type"] = likely

    if fields.pop("in_round", None):
        draft.report([Problem("workflow_task_invalid", f"{path}.in_round", "is not a field here")])
    if written == "repeat":
        fields["tasks"] = _read_round(fields.get("tasks"), f"{path}.tasks", draft)
    kind = KINDS[written]
    try:
        draft.tasks[path] = kind.model_validate(fields)
    except ValidationError as error:
        details = error.errors(include_url=False)
        draft.report(_problems(details, kind, path))
        broken = {detail["loc"][0] for detail in details if detail["loc"]}
        sound = {key: value for key, value in fields.items() if key not in broken}
        if "for_each" in kind.model_fields and "foreach" in map(_letters, broken):
            # Without a stand-in, every ${item} would be reported too.
            sound.setdefault("for_each", [])
        stand_ins = {key: _STAND_INS[key] for key in _STAND_INS.keys() & _names(kind)}
        # Each remaining field has just passed validation, so it is not validated again.
        parts = {k: _PARTS[k](**v) for k, v in sound.items() if k in _PARTS and isinstance(v, dict)}
        draft.tasks[path] = kind.model_construct(None, **(stand_ins | sound | parts))


def _read_round(entries: Any, path: str, draft: ParsedPlan) -> tuple[Task, ...]:
    """A loop's own tasks. Their ids are the plan's too, but they are not among its tasks."""
    if not (isinstance(entries, list) and 0 < len(entries) <= limits.PLAN_TASKS):
        draft.report([Problem("workflow_task_invalid", path, "must list the tasks of one round")])
        return ()
    tasks = []
    for position, entry in enumerate(entries):
        place = f"{path}[{position}]"
        if isinstance(entry, dict) and entry.get("type") == "repeat":
            draft.report([Problem("workflow_task_invalid", place, "a loop cannot hold a loop")])
            continue
        _read_task(entry, place, draft)
        tasks += [draft.tasks.pop(place)] if place in draft.tasks else []
    return tuple(tasks)


def _names(holder: type[grammar.Frozen]) -> set[str]:
    return {each.alias or name for name, each in holder.model_fields.items()} - {"in_round"}


def _letters(key: object) -> str:
    return "".join(filter(str.isalpha, str(key))).lower()


def _problems(errors: list[ErrorDetails], kind: type[Task], path: str) -> Iterator[Problem]:
    seen = set()
    for error in errors:
        steps = error["loc"]
        # Below these fields, pydantic reports one error for each member of a union.
        steps = (
            steps[: {"args": 1, "when": 2, "until": 2}.get(str(steps[0]), len(steps))]
            if steps
            else ()
        )
        message = error["msg"].removeprefix("Value error, ")
        if error["type"] == "extra_forbidden":
            holder = _PARTS[steps[-2]] if len(steps) > 1 else kind
            message = f"is not a field here; {suggest(str(steps[-1]), _names(holder))}"
        elif error["type"] == "missing":
            message = "is required; add it"
        elif error["type"] == "model_type":
            message = (
                f"must be an object; its fields are {', '.join(_PARTS[steps[-1]].model_fields)}"
            )
        elif error["type"] == "string_type" and steps[-1] in _DURATIONS:
            message = "must be a duration; write PT30S, PT5M, PT2H or P1D"
        elif steps == ("id",):
            message = "must be 1 to 64 ASCII letters, digits, _ and -"
        elif steps in (("when", "value"), ("until", "value")):
            message = "must be a string, a number, a boolean or null; for `in`, an array of them"
        elif steps == ("from",) and kind is grammar.QueryTask:
            message = 'must name each table, as in {"r": "${review.result}"}'
        code = next((_CODES[part] for part in _CODES if part in steps), "workflow_task_invalid")
        if steps not in seen:
            seen.add(steps)
            yield Problem(code, place(path, steps), message)


def sends_files(raw: object) -> bool:
    """Whether any task has `files`. It decides what the input holds, so it precedes the checks."""
    tasks = [each for each in _tasks_of(raw) if isinstance(each, dict)]
    inner = [each for task in tasks for each in _tasks_of(task) if isinstance(each, dict)]
    return any(task.get("files") for task in (*tasks, *inner))


def _tasks_of(raw: object) -> list[object]:
    tasks = raw.get("tasks") if isinstance(raw, Mapping) else None
    return list(tasks) if isinstance(tasks, list | tuple) else []
