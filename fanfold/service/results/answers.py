"""A map's rows, with what it takes to find each again in another run."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from msgspec import to_builtins

from fanfold.errors import Invalid, NotFound, Problem
from fanfold.orchestration.records import Graph, Run
from fanfold.orchestration.stores.protocols import read_document
from fanfold.policy import labels
from fanfold.policy.plan import AgentTask, CallTask, EarlierTask, Schema
from fanfold.policy.references import INPUT
from fanfold.policy.row_keys import chain_to, key_fields
from fanfold.policy.schemas import with_labels
from fanfold.policy.templates import ABSENT, Reference, Template
from fanfold.service.results import rows
from fanfold.service.results.candidates import answering_maps, stored_graph
from fanfold.service.results.row import Row
from fanfold.service.runs import Runs
from fanfold.service.status.types import Usage
from fanfold.values import as_text, canonical, decode, digest


@dataclass
class Answers:
    run: Run
    chain: list[CallTask]
    """The maps that a row passes through. The last is the one that answered."""
    specialist: dict[str, Any]
    """What it was when it ran. It is empty for a tool, and for a run of format version 2."""
    rows: list[Row]
    usage: Usage
    closed_fields: dict[str, list[Any]]

    @property
    def task(self) -> CallTask:
        return self.chain[-1]

    @cached_property
    def given(self) -> list[Any]:
        """The answers of the rows that completed."""
        return [row.result for row in self.rows if row.status == "completed"]

    @cached_property
    def keys(self) -> list[str]:
        return keys_of([row.source for row in self.rows], key_fields(self.chain))

    def checked_fields(self, fields: Sequence[str]) -> list[str]:
        if isinstance(fields, str):
            raise TypeError(f"fields must be a list, such as [{fields!r}]")
        for name in fields:
            labels.require_field(self.given, name, "field", "answer")
        return list(fields)


def keys_of(sources: Sequence[Any], fields: Sequence[Reference]) -> list[str]:
    """Without `fields`, a row's content names it. A name that comes again is numbered."""

    def name(source: Any) -> str:
        if not fields:
            return digest(canonical(source))[:16]
        found = (each.find(source) for each in fields)
        return " ".join("" if each is ABSENT else as_text(each) for each in found)

    seen, keys = Counter[str](), []
    for each in map(name, sources):
        seen[each] += 1
        keys.append(each if seen[each] == 1 else f"{each}\n({seen[each]})")
    return keys


def chosen_task(graph: Graph, task: str | None) -> str:
    """By default, the last map of a specialist."""
    names = [task] if task else answering_maps(graph)
    if len(names) == 1:
        return names[0]
    message = f"it could be {' or '.join(names)}; name one" if names else "the plan has no map"
    raise Invalid(Problem("value_invalid", "task", message))


async def read_answers(runs: Runs, run: Run, task: str | None) -> Answers:
    progress = await runs.latest(run, chosen_task(await stored_graph(runs, run.id), task))
    name, tasks = progress.vertex.id, await runs.tasks_of(run.id)
    if progress.vertex.shape != "map" or not isinstance(own := tasks[name], CallTask):
        raise Invalid(Problem("value_invalid", "task", f"{name!r} is not a map"))
    if isinstance(own, EarlierTask):
        raise Invalid(
            Problem("value_invalid", "task", f"{name!r} is a copy; judge it in {own.run}")
        )
    if progress.width is None:
        raise NotFound(f"{name!r} is {progress.state}, and has no rows yet")
    specialists = await read_document(runs.store.documents, run.id, "specialists", default={})
    specialist = specialists.get(own.agent, {}) if isinstance(own, AgentTask) else {}
    schema = await _schema(runs, run, own) or specialist.get("response_schema")
    return Answers(
        run,
        chain_to(own, tasks),
        specialist,
        [row async for page in rows.rows(runs, run, progress) for row in page],
        to_builtins(progress.usage),
        labels.closed_fields(schema),
    )


async def _schema(runs: Runs, run: Run, task: CallTask) -> Schema | None:
    """The task's own, with the labels that it had."""
    if not (isinstance(task, AgentTask) and task.response_schema):
        return None
    found, results = {}, await runs.results_of(run)
    for text in task.labels or ():
        [each] = Template(text).references
        value = (
            decode(await runs.input(run)) if each.root == INPUT else await results.whole(each.root)
        )
        found[text] = listed if isinstance(listed := each.find(value), list) else None
    return with_labels(task.response_schema, found.get)
