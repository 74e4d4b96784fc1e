"""Checks a plan against its owner's policy. Every problem is reported at once, with a way out."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from graphlib import CycleError, TopologicalSorter
from itertools import chain
from typing import Any

from fanfold import limits
from fanfold.errors import Invalid, Problem, suggest
from fanfold.policy import schemas
from fanfold.policy.answer_checks import answer_problems
from fanfold.policy.approval_checks import approval_problems
from fanfold.policy.condition_checks import condition_problems
from fanfold.policy.durations import seconds
from fanfold.policy.expand import expand_task
from fanfold.policy.owner import OwnerPolicy
from fanfold.policy.parsing import PLACEHOLDER, ParsedPlan, read
from fanfold.policy.plan import (
    AgentTask,
    ApprovalTask,
    CallTask,
    EarlierTask,
    Plan,
    QueryTask,
    RepeatTask,
    Task,
    ToolTask,
    WaitTask,
    is_map,
)
from fanfold.policy.plan_shapes import UNSEEN, Describe, PlanShapes
from fanfold.policy.reference_checks import reference_problems, unknown
from fanfold.policy.references import dependencies, mapped, roots, templated_fields
from fanfold.policy.rounds import as_written, unrolled
from fanfold.policy.table_checks import table_problems
from fanfold.policy.templates import BUILT_IN, earlier_of, templates
from fanfold.values import admit


def validate(
    raw: object,
    policy: OwnerPolicy,
    input: Any = UNSEEN,
    now: datetime | None = None,
    describe: Describe | None = None,
    earlier: Collection[EarlierTask] = (),
) -> Plan:
    """Given the run's `input`, the time and a reader of SQL, also check what depends on them.

    `earlier` are the tasks that the plan's `earlier_references` lead to. They become part of it.
    """
    draft = read(raw)
    tasks = [(path, each) for path, t in _unrolled(draft) for each in expand_task(t, policy.tools)]
    firsts = [(path, t) for path, t in tasks if not t.in_round or t.in_round.number == 1]
    if reason := schemas.excess([getattr(task, "response_schema", None) for _, task in firsts]):
        raise Invalid(*draft.problems, Problem("workflow_schema_invalid", "tasks", reason))
    by_id = {task.id: task for task in (*(task for _, task in tasks), *earlier)}
    # Each query takes a process to read, so none is read for a plan that may not have them.
    queries = sum(isinstance(task, QueryTask) for _, task in firsts)
    if queries > limits.PLAN_QUERIES:
        message = f"has {queries:,} queries, over {limits.PLAN_QUERIES}; join some with WITH"
        raise Invalid(*draft.problems, Problem("workflow_plan_invalid", "tasks", message))
    shapes = PlanShapes(by_id, policy, input, describe if policy.queries else None)
    # A loop's own tasks are known outside it by no id, and inside it by those of their round.
    ids = {*by_id, *(name for name, path in draft.ids.items() if ".tasks[" not in path)}
    for path, task in firsts:
        found = chain(
            _order(task, ids),
            _chain(task, by_id),
            _grants(task, policy),
            _fields(task),
            answer_problems(task, policy),
            _execution(task),
            _wait(task, policy, now),
            condition_problems(task, shapes),
            reference_problems(task, ids, shapes),
            table_problems(task, policy, shapes),
        )
        draft.report(Problem(each.code, f"{path}.{each.path}", each.message) for each in found)
    draft.report(_cycle(tasks))
    if not draft.problems:
        # These checks follow references and schemas, so they wait until nothing else is wrong.
        copied = [("tasks", task) for task in earlier]
        draft.report(dict.fromkeys(approval_problems([*copied, *tasks])))
    if len(tasks) > policy.budget.max_nodes:
        message = f"{len(tasks)} tasks exceed workflows.max_nodes ({policy.budget.max_nodes})"
        draft.report([Problem("workflow_node_limit_exceeded", "tasks", message)])
    if draft.problems:
        has_loops = len(tasks) > len(draft.tasks)
        raise Invalid(*map(_as_written, draft.problems) if has_loops else draft.problems)
    return Plan.model_construct(tasks=(*earlier, *draft.tasks.values()))


def written_roots(raw: object) -> dict[str, str]:
    """What a plan that is not yet checked reads from outside itself, with a place where it does."""
    draft, found = read(raw), dict[str, str]()
    tasks = _unrolled(draft)
    own = {task.id for _, task in tasks}
    for path, task in tasks:
        for field, value in templated_fields(task):
            with suppress(ValueError):  # A malformed reference is reported where it stands.
                for root in sorted(roots(value) - own):
                    found.setdefault(root, f"{path}.{field}")
    return found


def earlier_references(raw: object) -> dict[tuple[str, str], str]:
    """Each earlier run and task that a plan reads, with a place where it does."""
    if b"runs" not in admit(raw, "plan", limits.PLAN_BYTES):
        return {}
    return {named: at for root, at in written_roots(raw).items() if (named := earlier_of(root))}


def _unrolled(draft: ParsedPlan) -> list[tuple[str, Task]]:
    """Each task that may run, with the path of the one that was written for it."""
    loops = {path: task for path, task in draft.tasks.items() if isinstance(task, RepeatTask)}
    count = len(draft.tasks) + sum(each.max_rounds * len(each.tasks) for each in loops.values())
    if loops and count > limits.PLAN_TASKS:
        message = f"all their rounds make {count:,} tasks, over {limits.PLAN_TASKS:,}; use fewer"
        raise Invalid(*draft.problems, Problem("workflow_node_limit_exceeded", "tasks", message))
    tasks = [(path, task) for path, task in draft.tasks.items() if path not in loops]
    for path, loop in loops.items():
        for task in unrolled(loop) if loop.tasks else ():
            if task.id in draft.ids and task.id != loop.id:
                message = f"a loop names one of its own nodes {task.id!r}; choose another id"
                draft.report([Problem("workflow_task_id_reserved", draft.ids[task.id], message)])
            tasks.append((draft.ids.get(as_written(task.id), path), task))
    return tasks


def _as_written(problem: Problem) -> Problem:
    is_about_an_id = problem.code == "workflow_task_id_reserved"
    return problem if is_about_an_id else replace(problem, message=as_written(problem.message))


def _order(task: Task, ids: set[str]) -> Iterator[Problem]:
    if (own := as_written(task.id) if task.in_round else task.id) in BUILT_IN:
        message = f"{own!r} is reserved for ${{{own}}}; choose another id"
        yield Problem("workflow_task_id_reserved", "id", message)
    for position, name in enumerate(task.depends_on):
        if name not in ids:
            yield Problem(
                "workflow_dependency_unknown", f"depends_on[{position}]", unknown(name, ids)
            )
    if len(set(task.depends_on)) < len(task.depends_on):
        yield Problem("workflow_task_invalid", "depends_on", "names a task twice; name each once")


def _cycle(tasks: list[tuple[str, Task]]) -> Iterator[Problem]:
    needs, paths = {}, {task.id: path for path, task in tasks}
    for _, task in tasks:
        needs[task.id] = sorted(task.depends_on)
        with suppress(ValueError):  # A malformed reference is reported where it stands.
            needs[task.id] = sorted(dependencies(task))
    try:
        TopologicalSorter(needs).prepare()
    except CycleError as error:
        loop = error.args[1]
        # A cycle through a loop passes each of its rounds.
        *names, _ = map(as_written, loop) if any(task.in_round for _, task in tasks) else loop
        shown = " -> ".join([*dict.fromkeys(names), names[0]])
        message = f"these tasks wait for each other: {shown}; remove one dependency"
        yield Problem("workflow_dependency_cycle", paths.get(loop[0], "tasks"), message)


def _chain(task: Task, tasks: dict[str, Task]) -> Iterator[Problem]:
    seen = {task.id}
    with suppress(ValueError):
        while (source := mapped(getattr(task, "for_each", None), tasks)) and source not in seen:
            seen.add(source)
            task = tasks[source]
            if len(seen) > limits.CHAIN:
                message = f"more than {limits.CHAIN} maps follow one another; merge some stages"
                yield Problem("workflow_task_invalid", "for_each", message)
                return


def _grants(task: Task, policy: OwnerPolicy) -> Iterator[Problem]:
    if isinstance(task, AgentTask):
        asking = {"agent": task, "combine.agent": task.combine, "review.agent": task.review}
        for path, slug in ((path, each.agent) for path, each in asking.items() if each):
            if slug not in policy.agents and slug != PLACEHOLDER:
                message = f"{slug!r} is not granted in {policy.owner}'s workflows.subagents"
                way_out = suggest(slug, policy.agents)
                yield Problem("workflow_agent_not_granted", path, f"{message}; {way_out}")
    if isinstance(task, ToolTask) and task.tool != PLACEHOLDER:
        if grant := policy.tools.get(task.tool):
            yield from _arguments(task, grant.parameters)
        else:
            message = f"{task.tool!r} is not one of {policy.owner}'s workflow tools"
            way_out = suggest(task.tool, policy.tools)
            if not policy.tools:
                way_out += ", since a plan can call only a @workflow_tool"
            yield Problem("workflow_tool_not_granted", "tool", f"{message}; {way_out}")


def _arguments(task: ToolTask, parameters: dict[str, Any] | None) -> Iterator[Problem]:
    if not parameters:
        return
    from fanfold.policy.validators import plain

    for error in plain(parameters).iter_errors(task.args):
        # A reference's value is known only when the task runs, and is checked then.
        pending = any(templates(error.instance))
        if not pending or error.validator in ("required", "additionalProperties"):
            yield schemas.as_problem(error, "workflow_task_arguments_invalid", "args")


def _fields(task: Task) -> Iterator[Problem]:
    if isinstance(task, AgentTask):
        if task.reduce and task.for_each is not None:
            message = "cannot stand beside for_each; for one reduce for each group, use group_by"
            yield Problem("workflow_task_invalid", "reduce", message)
        if task.files and task.reduce:
            yield Problem("workflow_task_invalid", "files", "cannot stand beside reduce; map first")
        if task.distinct and task.for_each is None:
            yield Problem(
                "workflow_task_invalid", "distinct", "needs for_each; add it or remove this"
            )
        for name in ("combine", "each", "group_by"):
            if getattr(task, name) and not task.reduce:
                yield Problem("workflow_task_invalid", name, "needs reduce; add it or remove this")


def _execution(task: Task) -> Iterator[Problem]:
    if not isinstance(task, CallTask):
        return
    execution, code = task.execution, "workflow_execution_policy_invalid"
    timeout = seconds(execution.timeout) if execution.timeout else 0
    if timeout > limits.ATTEMPT_SECONDS:
        yield Problem(code, "execution.timeout", "is at most PT10M; shorten it")
    if execution.min_success is not None and not (execution.continue_on_error and is_map(task)):
        message = "needs continue_on_error, and for_each or group_by; add them or remove this"
        yield Problem(code, "execution.min_success", message)
    if execution.max_parallelism and not (is_map(task) or getattr(task, "reduce", None)):
        yield Problem(code, "execution.max_parallelism", "needs for_each or reduce; or remove this")
    retry = execution.retry
    if retry and timeout * retry.max_attempts + sum(retry.delays) > limits.SCHEDULE_SECONDS:
        message = "timeouts and delays add up to more than PT1H; use fewer or shorter attempts"
        yield Problem("workflow_retry_schedule_exceeded", "execution.retry", message)


def _wait(task: Task, policy: OwnerPolicy, now: datetime | None) -> Iterator[Problem]:
    longest = seconds(policy.budget.max_wait)
    match task:
        case WaitTask(duration=str(duration)) if seconds(duration) > longest:
            path = "duration"
        case WaitTask(until=datetime() as until) if now and until - now > timedelta(0, longest):
            path = "until"
        case ApprovalTask(timeout=str(timeout)) if seconds(timeout) > longest:
            path = "timeout"
        case _:
            return
    message = f"waits longer than workflows.max_wait ({policy.budget.max_wait}); shorten it"
    yield Problem("workflow_wait_too_long", path, message)
