"""A `repeat`, written out: its tasks once for each round, with a gate before and after each.

A gate that completes lets the next round run, and its result is that round's `${rounds}`. One that
is skipped ends the loop, and the tasks of every later round are skipped in turn.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pydantic import BaseModel

from fanfold.policy.plan import EarlierTask, Gate, Plan, RepeatEnd, RepeatTask, Round, Task, is_map
from fanfold.policy.references import referenced
from fanfold.policy.schemas import with_labels
from fanfold.policy.templates import ROUNDS, Reference, with_leaves, with_references

_SUFFIX = re.compile(r"-(?:round|gate)-\d+\b")
_GATE_RESULT = re.compile(r"\$\{[\w-]+-gate-\d+\.result\b")


def unroll(plan: Plan) -> Plan:
    tasks = ([*unrolled(t)] if isinstance(t, RepeatTask) else [t] for t in plan.tasks)
    return Plan.model_construct(tasks=tuple(task for each in tasks for task in each))


def as_written(text: str) -> str:
    """A text about the tasks of a round, with the ids that their author knows."""
    return _SUFFIX.sub("", _GATE_RESULT.sub("${rounds", text))


def written_paths(tasks: Iterable[Task]) -> Iterator[tuple[str, str]]:
    """Each task's id, with the place in the written plan of the task that it comes from."""
    outer = inner = 0
    for task in tasks:
        if isinstance(task, EarlierTask):
            yield task.id, "tasks"
            continue
        is_inside = bool(task.in_round) and not isinstance(task, Gate)
        yield task.id, f"tasks[{outer}]" + f".tasks[{inner}]" * is_inside
        inner = inner + 1 if is_inside else 0
        outer += not (is_inside or isinstance(task, Gate))


def type_of_values(task: Task | None, tasks: Mapping[str, Task]) -> str:
    """The type of the task whose own results a loop's result lists. A map's are its entries."""
    last = tasks[task.like] if isinstance(task, RepeatEnd) else None
    return last.type if last and not is_map(last) else ""


def unrolled(loop: RepeatTask) -> Iterator[Task]:
    gates = [f"{loop.id}-gate-{number}" for number in range(loop.max_rounds + 1)]
    lasts = [f"{loop.tasks[-1].id}-round-{n}" for n in range(1, loop.max_rounds + 1)]
    values = [str(Reference(name, ())) for name in lasts]
    common: dict[str, Any] = {"type": "gate", "like": lasts[0]}
    yield Gate.model_construct(id=gates[0], depends_on=loop.depends_on, when=loop.when, **common)
    for number, gate in enumerate(gates[:-1], 1):
        round = Round(loop=loop.id, number=number, gate=gate)
        names = {task.id: f"{task.id}-round-{number}" for task in loop.tasks} | {ROUNDS: gate}
        yield from (_in_round(task, round, names) for task in loop.tasks)
        yield Gate.model_construct(
            id=gates[number],
            in_round=round,
            depends_on=tuple(names.values()),
            until=loop.until and _renamed(loop.until, "ref", names),
            earlier=str(Reference(gate, ())),
            value=values[number - 1],
            is_last=number == loop.max_rounds,
            **common,
        )
    yield RepeatEnd.model_construct(
        id=loop.id, type="repeat_end", depends_on=tuple(gates), values=values, like=lasts[0]
    )


def _in_round(task: Task, round: Round, names: dict[str, str]) -> Task:
    waits = [*(names.get(each, each) for each in task.depends_on), round.gate]
    # A map outside the loop must not send its items into a round that may never run.
    with suppress(ValueError):
        waits += referenced(getattr(task, "for_each", None)) - {*names, *waits}
    for path in task.templated:
        task = _renamed(task, path, names)
    return task.model_copy(
        update={"id": names[task.id], "depends_on": (*waits,), "in_round": round}
    )


def _renamed(holder: Any, path: str, names: dict[str, str]) -> Any:
    """A copy whose field at this path refers to the round's own tasks."""

    def text(value: Any) -> Any:
        with suppress(ValueError):  # A malformed reference is reported where it stands.
            if isinstance(value, str):
                return with_references(value, lambda r: replace(r, root=names.get(r.root, r.root)))
        return value

    name, _, rest = path.partition(".")
    if name == "labels":
        schema = holder.response_schema
        return holder.model_copy(update={"response_schema": schema and with_labels(schema, text)})
    if (value := getattr(holder, name := "from_" if name == "from" else name)) is None:
        return holder
    changed = (
        _renamed(value, rest, names) if isinstance(value, BaseModel) else with_leaves(value, text)
    )
    return holder.model_copy(update={name: changed})
